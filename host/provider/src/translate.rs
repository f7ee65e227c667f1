//! Writes part of ONNX Runtime's graph as an ONNX model, for Tenon's importer.

use bytes::Bytes;
use rustc_hash::FxHashSet;
use tenon_formats::onnx::proto::{self, Attribute};
use tenon_formats::onnx::{Catalog, import_decoded};
use tenon_plugin_api::Result;

use crate::ort::{AttributeValue, Graph, Node, TensorInfo, Value, ValueInfo};

/// Imports parts of one graph.
pub struct Translator<'a> {
    opsets: Vec<proto::Opset>,
    catalog: &'a dyn Catalog,
    /// Gives the bytes of an initialiser.
    weights: &'a dyn Fn(&Value) -> Result<Bytes>,
}

impl<'a> Translator<'a> {
    pub fn new(
        graph: Graph,
        catalog: &'a dyn Catalog,
        weights: &'a dyn Fn(&Value) -> Result<Bytes>,
    ) -> Result<Self> {
        let opsets =
            graph.opsets()?.into_iter().map(|(domain, version)| proto::Opset { domain, version });
        Ok(Self { opsets: opsets.collect(), catalog, weights })
    }

    /// A graph of these nodes. Its inputs are the values that they read from elsewhere, but for
    /// constants. Its outputs have an element type and no shape, since ONNX Runtime's may be stale.
    pub fn import(&self, nodes: &[Node], outputs: &[ValueInfo]) -> Result<tenon_ir::Graph> {
        let (mut graph, mut defined) = (proto::Graph::default(), FxHashSet::default());
        for value in nodes.iter().map(|node| node.writes()).collect::<Result<Vec<_>>>()?.concat() {
            defined.insert(value.name()?);
        }
        for &node in nodes {
            for value in node.reads()? {
                if !defined.insert(value.name()?) {
                    continue;
                }
                match value.is_constant()? {
                    true => graph.initializers.push(self.initializer(value)?),
                    false => graph.inputs.push(declaration(value, Detail::Shape)?),
                }
            }
            graph.nodes.push(self.node(node)?);
        }
        graph.outputs = declarations(outputs, Detail::ElementType)?;
        let model =
            proto::Model { opsets: self.opsets.clone(), graph: Some(graph), ..Default::default() };
        import_decoded(&model, self.catalog)
    }

    fn node(&self, node: Node) -> Result<proto::Node> {
        let names = |values: Vec<Option<ValueInfo>>| {
            values
                .into_iter()
                .map(|it| it.map_or(Ok(String::new()), ValueInfo::name))
                .collect::<Result<_>>()
        };
        let plain = node.attributes()?.into_iter().map(|(name, value)| attribute(name, value));
        let bodies = node.bodies()?.into_iter().map(|(name, body)| {
            let graph = Some(Box::new(self.body(body)?));
            Ok(Attribute { name, kind: Attribute::GRAPH, graph, ..Default::default() })
        });
        Ok(proto::Node {
            name: node.name()?,
            op: node.op()?,
            domain: node.domain()?,
            inputs: names(node.inputs()?)?,
            outputs: names(node.outputs()?)?,
            attributes: plain.chain(bodies).collect::<Result<_>>()?,
            ..Default::default()
        })
    }

    fn body(&self, body: Graph) -> Result<proto::Graph> {
        let initializers = body.initializers()?.into_iter().map(|it| self.initializer(it));
        Ok(proto::Graph {
            nodes: body.nodes()?.into_iter().map(|node| self.node(node)).collect::<Result<_>>()?,
            initializers: initializers.collect::<Result<_>>()?,
            inputs: declarations(&body.inputs()?, Detail::Shape)?,
            outputs: declarations(&body.outputs()?, Detail::Shape)?,
            ..Default::default()
        })
    }

    fn initializer(&self, value: ValueInfo) -> Result<proto::Tensor> {
        let contents = value.contents()?;
        Ok(proto::Tensor { name: value.name()?, ..tensor(&contents, (self.weights)(&contents)?)? })
    }
}

fn tensor(value: &Value, raw_data: Bytes) -> Result<proto::Tensor> {
    let (data_type, dims) = value.type_and_shape()?;
    Ok(proto::Tensor { data_type, dims, raw_data, ..Default::default() })
}

fn attribute(name: String, value: AttributeValue) -> Result<Attribute> {
    let named = Attribute { name, ..Default::default() };
    Ok(match value {
        AttributeValue::Int(int) => Attribute { kind: Attribute::INT, int: Some(int), ..named },
        AttributeValue::Ints(ints) => Attribute { kind: Attribute::INTS, ints, ..named },
        AttributeValue::Float(it) => Attribute { kind: Attribute::FLOAT, float: Some(it), ..named },
        AttributeValue::Floats(floats) => Attribute { kind: Attribute::FLOATS, floats, ..named },
        AttributeValue::Text(it) => Attribute { kind: Attribute::TEXT, text: Some(it), ..named },
        AttributeValue::Texts(texts) => Attribute { kind: Attribute::TEXTS, texts, ..named },
        AttributeValue::Tensor(value) => {
            let tensor = tensor(&value, Bytes::copy_from_slice(value.bytes()?))?;
            Attribute { kind: Attribute::TENSOR, tensor: Some(Box::new(tensor)), ..named }
        }
    })
}

/// How much of a tensor's type is declared.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    ElementType,
    Shape,
}

fn declarations(values: &[ValueInfo], detail: Detail) -> Result<Vec<proto::ValueInfo>> {
    values.iter().map(|&value| declaration(value, detail)).collect()
}

fn declaration(value: ValueInfo, detail: Detail) -> Result<proto::ValueInfo> {
    let dim = |(size, symbol)| proto::Dim { size: Some(size).filter(|&size| size >= 0), symbol };
    let ty = value.tensor()?.map(|TensorInfo { element_type, dims }| {
        let dims = dims.filter(|_| detail == Detail::Shape);
        let shape = dims.map(|dims| proto::Shape { dims: dims.into_iter().map(dim).collect() });
        let tensor = proto::TensorType { data_type: element_type, shape };
        proto::Type { tensor: Some(tensor), ..Default::default() }
    });
    Ok(proto::ValueInfo { name: value.name()?, ty, ..Default::default() })
}
