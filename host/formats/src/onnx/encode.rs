//! Turns a graph in general form into ONNX's messages.

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{
    Attr, Body, DType, Def, Graph, Node, PackedTensor, Table, Tensor, Type, ValueId, text,
};
use tenon_ops::definition;
use tenon_plugin_api::{Result, ensure, error};

use super::proto::{self, Attribute};
use super::types;
use super::upgrade::BLOCKS_OPSET;

/// The model's graph. Its inputs and outputs keep their names, and all else gives way to them.
pub(super) fn model_graph(graph: &Graph) -> Result<proto::Graph> {
    let (mut values, mut nodes) = (Names::default(), Names::default());
    let mut owners = FxHashMap::default();
    let inputs = graph.inputs.iter().map(|&input| (&graph[input].name, input));
    let mut ports = Vec::new();
    for (name, value) in inputs.chain(graph.output_names.iter().zip(graph.outputs.iter().copied()))
    {
        let is_own = name.is_empty() || *owners.entry(name).or_insert(value) == value;
        ensure!(is_own, "two inputs or outputs are named `{name}`");
        ensure!(graph[value].ty != Type::Unknown, "ONNX needs the type of `{name}`: declare it");
        values.taken.insert(name.to_string());
        ports.push(name.to_string());
    }
    ports.iter_mut().filter(|name| name.is_empty()).for_each(|name| *name = values.fresh("value"));
    let (inputs, outputs) = ports.split_at(graph.inputs.len());
    Encoder::new(graph, &mut values, &mut nodes).graph("main", inputs, &[], outputs)
}

/// Hands out names that are unique across a model and all its bodies.
#[derive(Default)]
struct Names {
    taken: FxHashSet<String>,
}

impl Names {
    fn fresh(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = self.taken.len();
        while !self.taken.insert(name.clone()) {
            name = format!("{wanted}_{number}");
            number += 1;
        }
        name
    }
}

struct Encoder<'a> {
    graph: &'a Graph,
    values: &'a mut Names,
    nodes: &'a mut Names,
    names: Table<ValueId, Option<String>>,
    /// Whether constants of 4 bits are written so, and not as bytes.
    keeps_nibbles: bool,
    encoded: proto::Graph,
}

impl<'a> Encoder<'a> {
    fn new(graph: &'a Graph, values: &'a mut Names, nodes: &'a mut Names) -> Self {
        let (names, encoded) = Default::default();
        Self { graph, values, nodes, names, keeps_nibbles: keeps_nibbles(graph), encoded }
    }

    /// Encodes the graph under these names for its own inputs, its captures and its outputs.
    fn graph(
        mut self,
        name: &str,
        inputs: &[String],
        captures: &[String],
        outputs: &[String],
    ) -> Result<proto::Graph> {
        let graph = self.graph;
        for (&input, name) in graph.inputs.iter().zip(inputs.iter().chain(captures)) {
            self.names[input] = Some(name.clone());
        }
        for (&output, name) in graph.outputs.iter().zip(outputs) {
            if graph.producer(output).is_some() {
                self.names[output].get_or_insert_with(|| name.clone());
            }
        }
        for node in graph.nodes() {
            self.node(node).map_err(|error| error.context(&node.origin))?;
        }
        let mut written = FxHashSet::default();
        for (&output, name) in graph.outputs.iter().zip(outputs) {
            let source = self.name(output);
            if source != *name && written.insert(name) {
                self.identity(source, name.clone());
            }
        }
        let ports = |values: &[ValueId], names: &[String]| {
            let port = |(&id, name): (&ValueId, &String)| types::value_info(name, &graph[id].ty);
            values.iter().zip(names).map(port).collect()
        };
        let (inputs, outputs) = (ports(&graph.inputs, inputs), ports(&graph.outputs, outputs));
        Ok(proto::Graph { name: name.into(), inputs, outputs, ..self.encoded })
    }

    fn identity(&mut self, input: String, output: String) {
        let (name, op) = (self.nodes.fresh(&output), "Identity".into());
        let (inputs, outputs) = (vec![input], vec![output]);
        self.encoded.nodes.push(proto::Node { name, op, inputs, outputs, ..Default::default() });
    }

    /// A value's name. A constant becomes an initialiser when it is first named.
    fn name(&mut self, id: ValueId) -> String {
        let value = &self.graph[id];
        let name = self.names[id].get_or_insert_with(|| {
            if matches!(value.def, Def::Absent) {
                return String::new();
            }
            let name = self.values.fresh(or(&value.name, "value"));
            let encode = |data: &Tensor| match nibbles(data).filter(|_| self.keeps_nibbles) {
                Some(packed) => proto::Tensor {
                    dims: dims(data),
                    data_type: if data.dtype() == DType::I8 { INT4 } else { UINT4 },
                    ..tensor(&name, packed)
                },
                None => tensor(&name, data),
            };
            self.encoded.initializers.extend(self.graph.constant(id).map(encode));
            name
        });
        name.clone()
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let encode = |(name, attr): (&str, &Attr)| match attr {
            Attr::Text(text) if definition(node).is_some_and(|it| it.is_tensor(name)) => {
                let tensor = Some(Box::new(tensor("", &text::parse_tensor(text)?)));
                Ok(Attribute { tensor, ..named(name, Attribute::TENSOR) })
            }
            _ => Ok(attribute(name, attr)),
        };
        let mut attributes = node.attrs.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let (mut operands, captures) = node.inputs.split_at(node.inputs.len() - node.captures());
        if let ("ConstantOfShape", [shape @ .., value]) = (&*node.op, operands)
            && !shape.is_empty()
        {
            let value =
                self.graph.constant(*value).ok_or_else(|| error!("its value is not a constant"))?;
            let tensor = Some(Box::new(tensor("", &value.reshaped([1])?)));
            attributes.push(Attribute { tensor, ..named("value", Attribute::TENSOR) });
            operands = shape;
        }
        let is_empty = operands.iter().all(|&operand| self.graph.is_absent(operand));
        ensure!(
            &*node.op != "Optional" || !is_empty,
            "ONNX needs an empty optional's type, which import drops"
        );
        let inputs = operands.iter().map(|&input| self.name(input)).collect();
        let captures: Vec<_> = captures.iter().map(|&input| self.name(input)).collect();
        for body in &node.bodies {
            let graph = Some(Box::new(self.body(body, &captures)?));
            attributes.push(Attribute { graph, ..named(&body.name, Attribute::GRAPH) });
        }
        let outputs = node.outputs.iter().map(|&output| self.name(output)).collect();
        let (domain, op) = node.op.split_once("::").unwrap_or(("", &node.op));
        self.encoded.nodes.push(proto::Node {
            name: self.nodes.fresh(or(node.name(), op)),
            domain: domain.into(),
            op: op.into(),
            inputs,
            outputs,
            attributes,
            ..Default::default()
        });
        Ok(())
    }

    fn body(&mut self, body: &Body, captures: &[String]) -> Result<proto::Graph> {
        let graph = &body.graph;
        let own = &graph.inputs[..graph.inputs.len() - body.captures];
        let inputs: Vec<_> =
            own.iter().map(|&id| self.values.fresh(or(&graph[id].name, "input"))).collect();
        // An input that is passed on keeps its name: old opsets have no `Identity` for a sequence.
        let mut passed: FxHashMap<_, _> = own.iter().zip(inputs.clone()).collect();
        let output = |(id, name): (_, &tenon_ir::Name)| {
            passed.remove(id).unwrap_or_else(|| self.values.fresh(or(name, "output")))
        };
        let outputs: Vec<_> = graph.outputs.iter().zip(&graph.output_names).map(output).collect();
        Encoder::new(graph, self.values, self.nodes).graph(&body.name, &inputs, captures, &outputs)
    }
}

/// ONNX's codes for integers of 4 bits.
const UINT4: i32 = 21;
const INT4: i32 = 22;

/// The bytes of a tensor that has two elements in each.
fn nibbles(tensor: &Tensor) -> Option<&Tensor> {
    tensor.packed().filter(|&(_, bits)| bits == 4).map(|(packed, _)| packed)
}

/// Whether ONNX allows every use of the graph's 4-bit constants: each is dequantised, and its zero
/// point has 4 bits too.
fn keeps_nibbles(graph: &Graph) -> bool {
    let is_narrow = |&value: &ValueId| graph.constant(value).and_then(nibbles).is_some();
    let allows = |node: &Node| match (&*node.op, &node.inputs[..]) {
        ("DequantizeLinear", [data, _, zero_point]) if !graph.is_absent(*zero_point) => {
            is_narrow(data) == is_narrow(zero_point)
        }
        ("DequantizeLinear", _) => true,
        _ => !node.inputs.iter().any(is_narrow),
    };
    graph.opset >= Some(BLOCKS_OPSET)
        && graph.nodes().iter().all(allows)
        && !graph.outputs.iter().any(is_narrow)
}

fn dims(tensor: &Tensor) -> Vec<i64> {
    tensor.shape().iter().map(|&size| size as i64).collect()
}

fn or<'a>(name: &'a str, default: &'a str) -> &'a str {
    if name.is_empty() { default } else { name }
}

fn named(name: &str, kind: i32) -> Attribute {
    Attribute { name: name.into(), kind, ..Attribute::default() }
}

fn attribute(name: &str, attr: &Attr) -> Attribute {
    match attr.clone() {
        Attr::Int(int) => Attribute { int: Some(int), ..named(name, Attribute::INT) },
        Attr::Float(float) => Attribute { float: Some(float), ..named(name, Attribute::FLOAT) },
        Attr::Text(text) => Attribute { text: Some(text.into()), ..named(name, Attribute::TEXT) },
        Attr::Ints(ints) => Attribute { ints, ..named(name, Attribute::INTS) },
        Attr::Floats(floats) => Attribute { floats, ..named(name, Attribute::FLOATS) },
        Attr::Texts(texts) => {
            let texts = texts.into_iter().map(Vec::from).collect();
            Attribute { texts, ..named(name, Attribute::TEXTS) }
        }
    }
}

fn tensor(name: &str, tensor: &Tensor) -> proto::Tensor {
    struct Data(Tensor);

    impl AsRef<[u8]> for Data {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }

    proto::Tensor {
        name: name.into(),
        dims: dims(tensor),
        data_type: tensor.dtype().code() as i32,
        raw_data: Bytes::from_owner(Data(tensor.clone())),
        ..Default::default()
    }
}
