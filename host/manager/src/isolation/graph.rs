//! Graphs on their way to a child. A constant is sent once, however many questions are about it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tenon_plugin_api::abi::{self, Blob, Key};
use tenon_plugin_api::{Attr, DType, Layout, Result, error};

use super::strings;

/// A child that holds more constants than this is told to forget them.
const MAX_KEPT_BYTES: usize = 512 << 20;

/// An [`abi::Graph`].
#[derive(Deserialize, Serialize)]
pub struct Parcel {
    values: Vec<Value>,
    nodes: Vec<Node>,
    groups: Vec<(String, Vec<u32>)>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
    /// The keys of the message's blobs.
    fresh: Vec<Key>,
    /// Whether the child goes on holding all the constants that it has.
    keep: bool,
}

#[derive(Deserialize, Serialize)]
struct Value {
    name: String,
    dtype: i64,
    shape: Vec<usize>,
    /// Each has an axis, a name and a factor.
    symbols: Vec<(usize, String, usize)>,
    layout: Vec<usize>,
    constant: Option<Key>,
}

#[derive(Deserialize, Serialize)]
struct Node {
    op: String,
    attributes: Vec<(String, Attribute)>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
    origins: Vec<String>,
}

/// An [`Attr`]. Floats travel as their bits, since JSON has no infinity.
#[derive(Deserialize, Serialize)]
pub enum Attribute {
    Float(u32),
    Int(i64),
    Text(String),
    Floats(Vec<u32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

impl From<Attr> for Attribute {
    fn from(attr: Attr) -> Self {
        match attr {
            Attr::Float(value) => Self::Float(value.to_bits()),
            Attr::Int(value) => Self::Int(value),
            Attr::Text(text) => Self::Text(text),
            Attr::Floats(values) => Self::Floats(values.into_iter().map(f32::to_bits).collect()),
            Attr::Ints(values) => Self::Ints(values),
            Attr::Texts(texts) => Self::Texts(texts),
        }
    }
}

impl From<Attribute> for Attr {
    fn from(attribute: Attribute) -> Self {
        match attribute {
            Attribute::Float(bits) => Self::Float(f32::from_bits(bits)),
            Attribute::Int(value) => Self::Int(value),
            Attribute::Text(text) => Self::Text(text),
            Attribute::Floats(bits) => Self::Floats(bits.into_iter().map(f32::from_bits).collect()),
            Attribute::Ints(values) => Self::Ints(values),
            Attribute::Texts(texts) => Self::Texts(texts),
        }
    }
}

/// A graph of one group alone, and the index in `graph` of each of its values. Sending the whole
/// graph with every question would take quadratic time.
pub fn excerpt(graph: &abi::Graph, group: &abi::Group) -> (abi::Graph, Vec<u32>) {
    let mut nodes: abi::RVec<_> =
        group.nodes.iter().map(|&node| graph.nodes[node as usize].clone()).collect();
    let (mut originals, mut renumbered) = (Vec::new(), FxHashMap::default());
    for node in nodes.iter_mut() {
        for value in node.inputs.iter_mut().chain(node.outputs.iter_mut()) {
            *value = *renumbered.entry(*value).or_insert_with(|| {
                originals.push(*value);
                originals.len() as u32 - 1
            });
        }
    }
    let group = abi::Group { nodes: (0..nodes.len() as u32).collect(), ..group.clone() };
    let values = originals.iter().map(|&value| graph.values[value as usize].clone()).collect();
    (abi::Graph { values, nodes, groups: vec![group].into(), ..Default::default() }, originals)
}

/// The host's record of the constants that a child holds.
#[derive(Default)]
pub struct Sent {
    keys: FxHashSet<Key>,
    bytes: usize,
}

impl Sent {
    /// A graph, and those of its constants that the child lacks. `keep` says whether more questions
    /// about them are likely.
    pub fn pack(&mut self, graph: &abi::Graph, keep: bool) -> (Parcel, Vec<Blob>) {
        let constants = graph.values.iter().filter_map(|it| it.constant.as_ref().into_option());
        let fresh = constants.filter(|constant| self.keys.insert(constant.key));
        let (fresh, blobs): (_, Vec<_>) = fresh.map(|it| (it.key, it.data.clone())).unzip();
        self.bytes += blobs.iter().map(|blob| blob.len()).sum::<usize>();
        let keep = keep && self.bytes <= MAX_KEPT_BYTES;
        if !keep {
            *self = Self::default();
        }
        let group = |group: &abi::Group| (group.pattern.to_string(), group.nodes.to_vec());
        let parcel = Parcel {
            values: graph.values.iter().map(Value::new).collect(),
            nodes: graph.nodes.iter().map(Node::new).collect(),
            groups: graph.groups.iter().map(group).collect(),
            inputs: graph.inputs.to_vec(),
            outputs: graph.outputs.to_vec(),
            fresh,
            keep,
        };
        (parcel, blobs)
    }
}

/// The constants that a child holds.
#[derive(Default)]
pub struct Received(FxHashMap<Key, Blob>);

impl Received {
    pub fn unpack(&mut self, parcel: Parcel, blobs: Vec<Blob>) -> Result<abi::Graph> {
        self.0.extend(parcel.fresh.into_iter().zip(blobs));
        let values: Result<_> = parcel.values.into_iter().map(|it| it.into_abi(self)).collect();
        if !parcel.keep {
            self.0.clear();
        }
        let groups = parcel.groups.into_iter();
        Ok(abi::Graph {
            values: values?,
            nodes: parcel.nodes.into_iter().map(Node::into_abi).collect(),
            groups: groups
                .map(|it| abi::Group { pattern: it.0.into(), nodes: it.1.into() })
                .collect(),
            inputs: parcel.inputs.into(),
            outputs: parcel.outputs.into(),
        })
    }
}

impl Value {
    fn new(value: &abi::Value) -> Self {
        let symbol = |it: &abi::Symbol| (it.axis, it.name.to_string(), it.factor);
        Self {
            name: value.name.to_string(),
            dtype: value.dtype.code(),
            shape: value.shape.to_vec(),
            symbols: value.symbols.iter().map(symbol).collect(),
            layout: value.layout.order(value.shape.len()),
            constant: value.constant.as_ref().into_option().map(|constant| constant.key),
        }
    }

    fn into_abi(self, received: &Received) -> Result<abi::Value> {
        let symbol =
            |(axis, name, factor): (_, String, _)| abi::Symbol { axis, name: name.into(), factor };
        let constant = self.constant.map(|key| match received.0.get(&key) {
            Some(data) => Ok(abi::Constant { data: data.clone(), key }),
            None => Err(error!("the contents of `{}` were not sent", self.name)),
        });
        Ok(abi::Value {
            name: self.name.into(),
            dtype: DType::from_code(self.dtype)
                .ok_or_else(|| error!("no type is {}", self.dtype))?,
            shape: self.shape.into(),
            symbols: self.symbols.into_iter().map(symbol).collect(),
            layout: Layout::new(&self.layout),
            constant: constant.transpose()?.into(),
        })
    }
}

impl Node {
    fn new(node: &abi::Node) -> Self {
        let attribute = |it: &abi::Attribute| Some((it.name().into(), it.value()?.into()));
        Self {
            op: node.op.to_string(),
            attributes: node.attributes.iter().filter_map(attribute).collect(),
            inputs: node.inputs.to_vec(),
            outputs: node.outputs.to_vec(),
            origins: strings::from_abi(&node.origins),
        }
    }

    fn into_abi(self) -> abi::Node {
        let attributes = self.attributes.into_iter();
        abi::Node {
            op: self.op.into(),
            attributes: attributes.map(|it| abi::Attribute::new(&it.0, &it.1.into())).collect(),
            inputs: self.inputs.into(),
            outputs: self.outputs.into(),
            origins: strings::into_abi(self.origins),
        }
    }
}
