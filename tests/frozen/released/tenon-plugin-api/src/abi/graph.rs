//! Graphs and patterns as they cross the boundary: flat lists that refer to each other by index.

use abi_stable::StableAbi;

use super::{Blob, ROption, RString, RVec};
use crate::{Attr, DType, Layout};

/// A graph in normal form: static shapes, core operators, no control flow.
#[repr(C)]
#[derive(Clone, Default, StableAbi)]
pub struct Graph {
    /// Every tensor.
    pub values: RVec<Value>,
    /// Every node. Producers come before their users.
    pub nodes: RVec<Node>,
    /// In a region, the units of work in an order that can be run; they cover each node once.
    pub groups: RVec<Group>,
    /// The values that a run is given. No constant is among them.
    pub inputs: RVec<u32>,
    /// The values that a run must write. Each is a node's output and is listed once.
    pub outputs: RVec<u32>,
}

/// A tensor in a graph.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Value {
    /// The model's name for it. Any text, perhaps empty, and not always unique.
    pub name: RString,
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: RVec<usize>,
    /// The axes whose size the model leaves free.
    pub symbols: RVec<Symbol>,
    /// The order of the axes in memory.
    pub layout: Layout,
    /// The contents, if they are known before the run.
    pub constant: ROption<Constant>,
}

/// Says that an axis has the size `factor` times a free dimension of the model.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, StableAbi)]
pub struct Symbol {
    /// The axis.
    pub axis: usize,
    /// The model's name for the free dimension.
    pub name: RString,
    /// The multiple.
    pub factor: usize,
}

/// Names a constant's contents within one process: equal keys mean equal bytes.
pub type Key = [u8; 16];

/// The contents of a constant value.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Constant {
    /// The elements in the value's layout. They may be mapped from a file, so may be unaligned.
    pub data: Blob,
    /// The same in every plan of a session, so that packed weights can be cached under it.
    pub key: Key,
}

/// One operator and its operands.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Node {
    /// The operator's name.
    pub op: RString,
    /// Its attributes.
    pub attributes: RVec<Attribute>,
    /// The values that it reads. Optional ones are left off the end.
    pub inputs: RVec<u32>,
    /// The values that it writes.
    pub outputs: RVec<u32>,
    /// The names of the model's nodes that it came from.
    pub origins: RVec<RString>,
}

/// A named attribute. `kind` says which list holds the value; a scalar is a list of one.
#[repr(C)]
#[derive(Clone, Default, StableAbi)]
pub struct Attribute {
    name: RString,
    /// Numbered as ONNX's `AttributeType`.
    kind: u32,
    ints: RVec<i64>,
    floats: RVec<f32>,
    texts: RVec<RString>,
}

impl Attribute {
    /// Encodes an attribute.
    pub fn new(name: &str, value: &Attr) -> Self {
        let empty = Self { name: name.into(), ..Self::default() };
        let texts = |texts: &[String]| texts.iter().map(|text| text.as_str().into()).collect();
        match value {
            Attr::Float(value) => Self { kind: 1, floats: vec![*value].into(), ..empty },
            Attr::Int(value) => Self { kind: 2, ints: vec![*value].into(), ..empty },
            Attr::Text(text) => Self { kind: 3, texts: texts(std::slice::from_ref(text)), ..empty },
            Attr::Floats(values) => Self { kind: 6, floats: values[..].into(), ..empty },
            Attr::Ints(values) => Self { kind: 7, ints: values[..].into(), ..empty },
            Attr::Texts(values) => Self { kind: 8, texts: texts(values), ..empty },
        }
    }

    /// The attribute's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value, if this version knows its kind.
    pub fn value(&self) -> Option<Attr> {
        Some(match self.kind {
            1 => Attr::Float(*self.floats.first()?),
            2 => Attr::Int(*self.ints.first()?),
            3 => Attr::Text(self.texts.first()?.to_string()),
            6 => Attr::Floats(self.floats.to_vec()),
            7 => Attr::Ints(self.ints.to_vec()),
            8 => Attr::Texts(self.texts.iter().map(RString::to_string).collect()),
            _ => return None,
        })
    }
}

/// What a backend takes as one unit: a single node, or a match of one of its patterns.
#[repr(C)]
#[derive(Clone, Default, StableAbi)]
pub struct Group {
    /// The pattern's name, or empty for a single node.
    pub pattern: RString,
    /// The nodes, producers first. Only the last one's outputs are used outside the group.
    pub nodes: RVec<u32>,
}

/// A group of operators that a backend wants whole.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct Pattern {
    /// The name that matches get. Several patterns may share one.
    pub name: RString,
    /// The nodes to find, producers first. All lead to the last one.
    pub nodes: RVec<PatternNode>,
}

/// One node of a [`Pattern`].
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct PatternNode {
    /// The operators that may stand here.
    pub ops: RVec<RString>,
    /// What the first operands must be; further ones may be anything. The host tries both orders
    /// for a commutative operator.
    pub inputs: RVec<Operand>,
}

/// What a [`PatternNode`] wants of one operand.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Operand {
    kind: u32,
    index: u32,
}

impl Operand {
    /// Any value that the match does not compute itself.
    pub const ANY: Self = Self { kind: 0, index: 0 };
    /// A constant.
    pub const CONSTANT: Self = Self { kind: 1, index: 0 };

    /// The first output of the pattern's node with this index.
    pub const fn node(index: usize) -> Self {
        Self { kind: 2, index: index as u32 }
    }

    /// The index, if this came from [`node`](Self::node).
    pub fn as_node(self) -> Option<usize> {
        (self.kind == 2).then_some(self.index as usize)
    }
}

/// The layout that a backend wants for an input, or gives to an output.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, StableAbi)]
pub struct ValueLayout {
    /// The value's index.
    pub value: u32,
    /// Its layout.
    pub layout: Layout,
}
