//! A custom operator's decomposition: a text graph of ONNX's operators, lowered for each node.

use tenon_formats::onnx::{NoPlugins, check_support};
use tenon_ir::{Attr, Attrs, DType, Graph, Node, Origin, Table, Tensor, TensorType, ValueId, text};
use tenon_ops::{Builder, Item, Lowering, Values};
use tenon_passes::specialize::runs_alone;
use tenon_plugin_api::kernel::{AttrType, Declaration, Scalar};
use tenon_plugin_api::{Result, bail, ensure, error};

/// A graph in general form. Its inputs are the operator's, and then any of its attributes as
/// constants. An attribute `"$name"` of a node stands for the operator's attribute `name`.
pub(super) struct Decomposition {
    graph: Graph,
    opset: u32,
}

impl Decomposition {
    pub fn parse(text: &str, operator: &Declaration) -> Result<Self> {
        let graph = text::parse(text)?;
        let opset = graph.opset.ok_or_else(|| error!("its graph must give an `opset`"))?;
        check_support(&graph, &NoPlugins)?;
        tenon_ir::verify(&graph)?;
        let mut names = graph.inputs.iter().map(|&input| &*graph[input].name);
        let ports: Vec<_> = operator.inputs.iter().map(|port| port.name.as_str()).collect();
        let starts_right = ports.iter().all(|&port| names.next() == Some(port));
        ensure!(starts_right, "its inputs must start with `{}`", ports.join("`, `"));
        for name in names {
            let (_, ty) = operator.attributes[position(operator, name)?];
            ensure!(ty.scalar != Scalar::String, "`{name}` is text, which no tensor holds");
        }
        let (given, wanted) = (graph.outputs.len(), operator.outputs.len());
        ensure!(given == wanted, "it returns {given} values, not {wanted}");
        for node in graph.nodes() {
            let is_static = node.bodies.is_empty() && !runs_alone(node, || false);
            ensure!(is_static, "{} cannot be in a decomposition", node.origin);
            let mut references = node.attrs.iter().filter_map(|(_, value)| reference(value));
            references.try_for_each(|name| position(operator, name).map(drop))?;
        }
        Ok(Self { graph, opset })
    }

    /// Appends core operators that compute the operator with these attribute `values`, and whose
    /// results have the types `wanted`.
    pub fn build(
        &self,
        b: &mut Builder,
        operator: &Declaration,
        values: &[Attr],
        operands: &[ValueId],
        wanted: &[TensorType],
    ) -> Result<Vec<ValueId>> {
        let graph = &self.graph;
        let mut items = Table::<ValueId, Item>::default();
        for (id, tensor) in graph.value_ids().filter_map(|id| Some((id, graph.constant(id)?))) {
            items[id] = Item::Tensor(b.graph.add_constant(graph[id].name.clone(), tensor.clone()));
        }
        for (index, &input) in graph.inputs.iter().enumerate() {
            let name = &graph[input].name;
            items[input] = Item::Tensor(match operands.get(index) {
                Some(&operand) => operand,
                None => {
                    let at = position(operator, name)?;
                    b.graph
                        .add_constant(name.clone(), tensor(operator.attributes[at].1, &values[at])?)
                }
            });
        }
        let (mut known, origin) = (Values::default(), b.origin().clone());
        for part in graph.nodes() {
            let node = resolve(part, &origin, operator, values)?;
            let inputs: Vec<_> = node.inputs.iter().map(|&input| items[input].clone()).collect();
            let results = Lowering::lower(b.graph, &mut known, &node, self.opset, &inputs);
            let results = results.map_err(|error| error.context(&part.origin))?;
            let results =
                results.ok_or_else(|| error!("{}: a shape depends on data", part.origin))?;
            node.outputs.iter().zip(results).for_each(|(&output, item)| items[output] = item);
        }
        let result = |(&output, wanted): (&ValueId, &TensorType)| match items[output] {
            Item::Tensor(value) if b.hint(value) == wanted => Ok(value),
            Item::Tensor(value) => {
                bail!("`{}` is {}, not {wanted}", graph[output].name, b.ty(value))
            }
            _ => bail!("`{}` is not a tensor", graph[output].name),
        };
        graph.outputs.iter().zip(wanted).map(result).collect()
    }
}

/// A part as it stands for the node `origin`, with its references to attributes filled in.
fn resolve(part: &Node, origin: &Origin, operator: &Declaration, values: &[Attr]) -> Result<Node> {
    let mut attrs = Attrs::new();
    for (name, value) in part.attrs.iter() {
        let at = reference(value).map(|name| position(operator, name)).transpose()?;
        attrs.insert(name, at.map_or(value, |at| &values[at]).clone());
    }
    Ok(Node { attrs, origin: origin.clone(), ..part.clone() })
}

fn reference(value: &Attr) -> Option<&str> {
    if let Attr::Text(text) = value { text.strip_prefix('$') } else { None }
}

fn position(operator: &Declaration, name: &str) -> Result<usize> {
    let position = operator.attributes.iter().position(|(declared, _)| declared == name);
    position.ok_or_else(|| error!("the operator has no attribute `{name}`"))
}

/// An attribute as a scalar or a vector. Both widths of integer give i64, as ONNX's shapes are.
fn tensor(ty: AttrType, value: &Attr) -> Result<Tensor> {
    let shape = |len| if ty.is_list { vec![len] } else { Vec::new() };
    let integers = |items: &[i64]| {
        if ty.scalar != Scalar::Bool {
            return Tensor::new(shape(items.len()), items);
        }
        let mut flags = Tensor::zeros(TensorType::new(DType::BOOL, shape(items.len())))?;
        let bytes = flags.bytes_mut().expect("a new tensor is not shared");
        bytes.iter_mut().zip(items).for_each(|(byte, &item)| *byte = item as u8);
        Ok(flags)
    };
    match value {
        Attr::Int(item) => integers(&[*item]),
        Attr::Ints(items) => integers(items),
        Attr::Float(item) => Ok(Tensor::scalar(*item)),
        Attr::Floats(items) => Tensor::new(shape(items.len()), items),
        Attr::Text(_) | Attr::Texts(_) => bail!("no tensor holds text"),
    }
}
