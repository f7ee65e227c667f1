//! Elementwise functions of one 8-bit tensor.
//!
//! `fake-quant-to-integer` gathers each into a composite that dequantises, computes and quantises.
//! `qnn-legalize` evaluates its body on all 256 inputs, and puts a `Lookup` in its place.

use rustc_hash::FxHashMap;
use tenon_ir::{Attrs, Body, DType, Graph, Id, Node, Origin, Table, Tensor, TensorType, ValueId};
use tenon_ops::{AffineType, Builder, Quantized, elements, is_elementwise};
use tenon_plugin_api::ops::{DequantizeLinear, Lookup, QuantizeLinear};
use tenon_plugin_api::{Result, ensure, error};

use super::canonicalize::evaluate_constant;
use crate::PassContext;
use crate::rewrite::Replacement;

/// The name of the composite.
const FUNCTION: &str = "quantized-function";

/// The most operators in one table. A long chain that is read at every link would take quadratic time.
const MAX_OPERATORS: usize = 64;

/// Whether a node can be part of such a function.
pub fn may_be_tabled(graph: &Graph, node: &Node) -> bool {
    node.inputs.iter().chain(&node.outputs).all(|&value| graph.hint(value).dtype == DType::F32)
        && node.outputs.len() == 1
        && is_elementwise(node)
}

/// The real number in a constant of one element, which may be dequantised.
pub fn number(
    graph: &Graph,
    held: &Table<ValueId, Option<Quantized>>,
    value: ValueId,
) -> Option<f32> {
    graph.is_single(value).then_some(())?;
    match &held[value] {
        Some(x) => Some(x.ty.channels[0].real(elements(graph.constant(x.value)?)[0])),
        None => Some(elements(graph.constant(value)?)[0]),
    }
}

/// Float nodes that depend on one stored tensor.
pub struct Chain<'a> {
    /// The 8-bit tensor.
    pub source: ValueId,
    /// What the chain's other operands stand for.
    pub held: &'a Table<ValueId, Option<Quantized>>,
    /// Which values are links.
    pub chained: &'a Table<ValueId, Option<ValueId>>,
}

impl Chain<'_> {
    /// Appends the composite that computes the link `last`, rounded to `closing` if there is one.
    pub fn append(
        &self,
        graph: &mut Graph,
        last: ValueId,
        closing: Option<&AffineType>,
    ) -> Result<Quantized> {
        let links = self.links(graph, last)?;
        let names = links.iter().flat_map(|link| link.origin.names.iter().cloned()).collect();
        let origin = Origin { op: links[0].origin.op.clone(), names };
        let mut body = Graph::normal();
        let stored = body.add_input("", graph[self.source].ty.clone());
        let mut b = Builder::new(&mut body, origin.clone());
        let mut inside = FxHashMap::default();
        for link in links {
            let operand = |input: &ValueId| match (inside.get(input), &self.held[*input]) {
                (Some(&copy), _) => Ok(copy),
                (_, Some(x)) if x.value == self.source => {
                    Quantized { value: stored, ty: x.ty.clone() }.dequantize(&mut b)
                }
                _ => {
                    let number =
                        number(graph, self.held, *input).expect("a link reads nothing else");
                    Ok(b.constant(Tensor::scalar(number)))
                }
            };
            let operands = link.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
            inside.insert(link.outputs[0], b.apply_like(link, &operands)?[0]);
        }
        let real = Quantized::plain(&b, inside[&last]);
        let Quantized { value, ty } =
            closing.map_or(Ok(real.clone()), |ty| real.convert(&mut b, ty))?;
        body.add_output("", value);

        let value = graph.add_value("", body[value].ty.clone());
        let bodies = vec![Body { name: "body".into(), captures: 1, graph: body }];
        let attrs = Attrs::new().with("name", FUNCTION.to_owned());
        graph.push(Node {
            attrs,
            bodies,
            origin,
            ..Node::new(Node::COMPOSITE, [self.source], [value])
        });
        Ok(Quantized { value, ty })
    }

    /// The nodes that lead to `last`, producers first.
    fn links<'g>(&self, graph: &'g Graph, last: ValueId) -> Result<Vec<&'g Node>> {
        let (mut ids, mut pending) = (Vec::new(), vec![last]);
        while let Some(value) = pending.pop() {
            let link = graph.producer(value).filter(|_| self.chained[value].is_some());
            if let Some(id) = link.filter(|id| !ids.contains(id)) {
                ensure!(ids.len() < MAX_OPERATORS, "its table has over {MAX_OPERATORS} operators");
                ids.push(id);
                pending.extend(&graph[id].inputs);
            }
        }
        ids.sort_unstable_by_key(|id| id.index());
        Ok(ids.into_iter().map(|id| &graph[id]).collect())
    }
}

/// The `Lookup` that replaces a node, if it is such a composite.
pub fn tabulate(graph: &mut Graph, node: &Node, cx: &PassContext) -> crate::Result<Replacement> {
    let (&[x], [body]) = (&node.inputs[..], &node.bodies[..]) else { return Ok(None) };
    if node.composite_name().as_deref() != Some(FUNCTION)
        || !is_function(&body.graph)
        || !cx.allow_rewrite("lookup-table", &node.origin)
    {
        return Ok(None);
    }
    let table = evaluate_constant(on_all_bytes(&body.graph)?, cx)?.remove(0);
    let mut b = Builder::new(graph, node.origin.clone());
    let table = b.constant(table);
    Ok(Some(vec![b.apply(Lookup, &[x, table])?]))
}

/// Whether a body is what its name says. One from a text graph may be anything.
fn is_function(body: &Graph) -> bool {
    let is_link = |node: &Node| {
        let is_number =
            |&input: &ValueId| body.constant(input).is_none() || body.shape(input).is_empty();
        let converts = node.is::<QuantizeLinear>() || node.is::<DequantizeLinear>();
        node.inputs.iter().all(is_number) && (converts || may_be_tabled(body, node))
    };
    matches!(body.hint(body.inputs[0]).dtype, DType::U8 | DType::I8)
        && body.outputs.len() == 1
        && body.sizes(body.outputs[0]) == body.sizes(body.inputs[0])
        && body.nodes().iter().all(is_link)
}

/// The constant expression that applies `body` to each bit pattern in turn.
fn on_all_bytes(body: &Graph) -> Result<Graph> {
    let ty = TensorType::new(body.hint(body.inputs[0]).dtype, [256]);
    let mut expression = Graph::normal();
    let all = expression.add_constant("", Tensor::from_bytes(ty, &Vec::from_iter(0..=u8::MAX))?);
    let mut copies = FxHashMap::from_iter([(body.inputs[0], all)]);
    for node in body.nodes() {
        let mut b = Builder::new(&mut expression, node.origin.clone());
        let operand = |input: &ValueId| match body.constant(*input) {
            Some(tensor) => b.constant(tensor.clone()),
            None => copies[input],
        };
        let operands: Vec<_> = node.inputs.iter().map(operand).collect();
        copies.insert(node.outputs[0], b.apply_like(node, &operands)?[0]);
    }
    let result = copies.get(&body.outputs[0]);
    expression.add_output("table", *result.ok_or_else(|| error!("`{FUNCTION}` gives a constant"))?);
    Ok(expression)
}
