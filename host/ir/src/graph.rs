//! The graph: an arena of values, and an arena of nodes in an order that can be run.

use std::ops::{Index, IndexMut};

use tenon_plugin_api::Layout;

use crate::{Id, Name, Node, NodeId, Size, Table, Tensor, TensorType, Type, ValueId};

/// A computation. Producers come before their users, so no walk needs recursion or a sort.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The version of ONNX's default domain in the general form; `None` in the normal form.
    pub opset: Option<u32>,
    /// The values that a run is given.
    pub inputs: Vec<ValueId>,
    /// The values that a run gives back. Any value may be one, and more than once.
    pub outputs: Vec<ValueId>,
    /// The model's name for each output, which stays when a rewrite replaces the value.
    pub output_names: Vec<Name>,
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
}

/// A tensor in a graph.
#[derive(Clone, Debug)]
pub struct Value {
    /// The model's name for it. Perhaps empty, and not always unique.
    pub name: Name,
    /// Its type, with the axes in the model's order whatever the layout.
    pub ty: Type,
    /// The order of its axes in memory. A constant's tensor is always row-major; this says how
    /// a backend is handed it.
    pub layout: Layout,
    /// Where its contents come from.
    pub def: Def,
}

/// Where a value's contents come from.
#[derive(Clone, Debug)]
pub enum Def {
    /// The caller.
    Input,
    /// The model.
    Constant(Tensor),
    /// A node's output with this index.
    Output(NodeId, usize),
    /// Nowhere. It stands for an optional operand that is left out, or waits for its node.
    Absent,
}

impl Graph {
    /// An empty graph in normal form.
    pub fn normal() -> Self {
        Self::default()
    }

    /// An empty graph in general form.
    pub fn general(opset: u32) -> Self {
        Self { opset: Some(opset), ..Self::default() }
    }

    /// Adds a value that is [absent](Def::Absent) until a node is pushed that writes it.
    pub fn add_value(&mut self, name: impl Into<Name>, ty: impl Into<Type>) -> ValueId {
        let (name, ty) = (name.into(), ty.into());
        self.values.push(Value { name, ty, layout: Layout::plain(), def: Def::Absent });
        ValueId::new(self.values.len() - 1)
    }

    /// Adds an input.
    pub fn add_input(&mut self, name: impl Into<Name>, ty: impl Into<Type>) -> ValueId {
        let value = self.add_value(name, ty);
        self[value].def = Def::Input;
        self.inputs.push(value);
        value
    }

    /// Adds a constant.
    pub fn add_constant(&mut self, name: impl Into<Name>, tensor: Tensor) -> ValueId {
        let value = self.add_value(name, tensor.ty().clone());
        self[value].def = Def::Constant(tensor);
        value
    }

    /// Makes a value an output.
    pub fn add_output(&mut self, name: impl Into<Name>, value: ValueId) {
        self.outputs.push(value);
        self.output_names.push(name.into());
    }

    /// Appends a node, which becomes the producer of its outputs.
    pub fn push(&mut self, node: Node) -> NodeId {
        let id = NodeId::new(self.nodes.len());
        for (index, &output) in node.outputs.iter().enumerate() {
            self[output].def = Def::Output(id, index);
        }
        self.nodes.push(node);
        id
    }

    /// Takes out the nodes from position `start` on, leaving their outputs absent. This is how a
    /// graph is edited: take its nodes, then push them or their replacements. Value ids stay.
    pub fn take_nodes(&mut self, start: usize) -> Vec<Node> {
        let nodes = self.nodes.split_off(start);
        for &output in nodes.iter().flat_map(|node| &node.outputs) {
            self[output].def = Def::Absent;
        }
        nodes
    }

    /// The nodes, producers first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes' ids, producers first.
    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len()).map(NodeId::new)
    }

    /// The ids of all values, unused ones included.
    pub fn value_ids(&self) -> impl ExactSizeIterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId::new)
    }

    /// A value's type. This [pins](Size::pin) any free axis, so the plan will hold for one size.
    ///
    /// # Panics
    /// If it has none. In the normal form every value has.
    pub fn ty(&self, value: ValueId) -> &TensorType {
        self[value].ty.as_static().expect("the normal form has types")
    }

    /// A value's shape. It pins and panics as [`ty`](Self::ty) does.
    pub fn shape(&self, value: ValueId) -> &[usize] {
        &self.ty(value).shape
    }

    /// [Pins](Size::pin) the free axes of a value.
    pub fn pin(&self, value: ValueId) {
        self[value].ty.as_static();
    }

    /// The size of each of a value's axes. Panics as [`ty`](Self::ty) does.
    pub fn sizes(&self, value: ValueId) -> Vec<Size> {
        self[value].ty.sizes().expect("the normal form has types")
    }

    /// The [hint](Type::hint) of a value's type. Panics as [`ty`](Self::ty) does.
    pub fn hint(&self, value: ValueId) -> &TensorType {
        self[value].ty.hint().expect("the normal form has types")
    }

    /// Whether a value has no elements. Panics as [`ty`](Self::ty) does.
    pub fn is_empty(&self, value: ValueId) -> bool {
        self.hint(value).elements() == 0
    }

    /// Whether a value has exactly one element. Panics as [`ty`](Self::ty) does.
    pub fn is_single(&self, value: ValueId) -> bool {
        self.hint(value).elements() == 1
    }

    /// Whether one of a node's attributes, operands or results has a free size.
    pub fn has_free_sizes(&self, node: &Node) -> bool {
        !node.free_attrs.is_empty()
            || node.inputs.iter().chain(&node.outputs).any(|&value| self[value].ty.is_symbolic())
    }

    /// The graph with a number for each free size, given the values of the symbols.
    pub fn at(&self, symbols: &[i64]) -> Self {
        let mut graph = self.clone();
        graph.fix_sizes(symbols);
        graph
    }

    fn fix_sizes(&mut self, symbols: &[i64]) {
        for value in self.values.iter_mut().filter(|value| value.ty.is_symbolic()) {
            value.ty = value.ty.at(symbols);
        }
        for node in &mut self.nodes {
            node.fix_attrs(|size| size.at(symbols));
            node.bodies.iter_mut().for_each(|body| body.graph.fix_sizes(symbols));
        }
    }

    /// The contents of a constant.
    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        if let Def::Constant(tensor) = &self[value].def { Some(tensor) } else { None }
    }

    /// The node that writes a value.
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        if let Def::Output(node, _) = self[value].def { Some(node) } else { None }
    }

    /// Whether a value stands for an operand that is left out.
    pub fn is_absent(&self, value: ValueId) -> bool {
        matches!(self[value].def, Def::Absent)
    }

    /// This graph and every graph that is nested in it, at any depth.
    pub fn with_bodies(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let graph = pending.pop()?;
            pending
                .extend(graph.nodes.iter().flat_map(|node| &node.bodies).map(|body| &body.graph));
            Some(graph)
        })
    }

    /// Every constant of this graph and of those in it.
    pub fn constants(&self) -> impl Iterator<Item = &Tensor> {
        self.with_bodies().flat_map(|graph| graph.value_ids().filter_map(|id| graph.constant(id)))
    }

    /// How often each value is an operand or an output of the graph.
    pub fn use_counts(&self) -> Table<ValueId, usize> {
        let mut counts = Table::default();
        for &value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            counts[value] += 1;
        }
        counts
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.index()]
    }
}

impl IndexMut<ValueId> for Graph {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.index()]
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

/// A node's outputs must not be changed through this.
impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}
