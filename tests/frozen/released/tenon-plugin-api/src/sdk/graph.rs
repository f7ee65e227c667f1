//! Borrowed views of the graph that the host shows to a backend.

use crate::abi::{self, Blob, Key, Symbol};
use crate::{Attrs, DType, Element, Layout, Operator, Result, ensure, error};

/// Tells values apart within one graph.
pub type ValueId = usize;

/// The part of a model that one backend compiles or emits.
#[derive(Clone, Copy)]
pub struct Region<'a>(&'a abi::Graph);

impl<'a> Region<'a> {
    /// Views a graph as a region.
    pub fn new(graph: &'a abi::Graph) -> Self {
        Self(graph)
    }

    /// The tensors that a run is given, in order. No constant is among them.
    pub fn inputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self.0, &self.0.inputs)
    }

    /// The tensors that a run must write, in order. Each is computed by a node, and listed once.
    pub fn outputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self.0, &self.0.outputs)
    }

    /// The units of work, in an order that can be run. The backend has accepted each of them,
    /// except [`Reorder`](crate::ops::Reorder) nodes, which follow from its layouts.
    pub fn groups(self) -> impl ExactSizeIterator<Item = Group<'a>> {
        self.0.groups.iter().map(move |group| Group::new(self.0, group))
    }

    /// Every value, in order of [id](Value::id).
    pub fn values(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        (0..self.0.values.len()).map(move |id| self.value(id))
    }

    /// The value with this id.
    pub fn value(self, id: ValueId) -> Value<'a> {
        Value { id, value: &self.0.values[id] }
    }
}

/// What a backend takes as one unit: a single node, or a match of one of its patterns.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    graph: &'a abi::Graph,
    group: &'a abi::Group,
}

impl<'a> Group<'a> {
    /// Views some nodes of a graph as a group.
    pub fn new(graph: &'a abi::Graph, group: &'a abi::Group) -> Self {
        Self { graph, group }
    }

    /// The name of the pattern that matched, or `None` for a single node.
    pub fn pattern(self) -> Option<&'a str> {
        Some(self.group.pattern.as_str()).filter(|name| !name.is_empty())
    }

    /// The nodes, producers first.
    pub fn nodes(self) -> impl DoubleEndedIterator<Item = Node<'a>> + ExactSizeIterator {
        let graph = self.graph;
        self.group.nodes.iter().map(move |&node| Node { graph, node: &graph.nodes[node as usize] })
    }

    /// The first node.
    pub fn first(self) -> Node<'a> {
        self.nodes().next().expect("a group has a node")
    }

    /// The last node: the only one whose outputs are used outside the group.
    pub fn root(self) -> Node<'a> {
        self.nodes().next_back().expect("a group has a node")
    }

    /// The operands that come from outside the group, in order of use.
    pub fn inputs(self) -> impl Iterator<Item = Value<'a>> {
        self.nodes().flat_map(Node::inputs).filter(move |&value| !self.computes(value))
    }

    /// Whether one of the group's nodes computes `value`.
    pub fn computes(self, value: Value) -> bool {
        self.nodes().flat_map(Node::outputs).any(|output| output == value)
    }

    /// Declines unless every operand and result has one of these types.
    pub fn require_dtypes(self, allowed: &[DType]) -> Result<()> {
        self.nodes().try_for_each(|node| node.require_dtypes(allowed))
    }
}

/// One operator and its operands.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    graph: &'a abi::Graph,
    node: &'a abi::Node,
}

impl<'a> Node<'a> {
    /// The operator's name.
    pub fn op(self) -> &'a str {
        &self.node.op
    }

    /// Whether the operator is an `O`.
    pub fn is<O: Operator>(self) -> bool {
        self.op() == O::NAME
    }

    /// The operator as a typed struct. Fails if it is another operator, or has an attribute that
    /// this version does not know.
    pub fn decode<O: Operator>(self) -> Result<O> {
        ensure!(self.is::<O>(), "{} is not supported", self.op());
        O::from_attrs(&self.attrs()?)
    }

    /// The attributes by name.
    pub fn attrs(self) -> Result<Attrs> {
        let mut attrs = Attrs::new();
        for attribute in &self.node.attributes {
            let name = attribute.name();
            let value = attribute.value();
            attrs.insert(
                name,
                value.ok_or_else(|| error!("attribute `{name}` is of a newer kind"))?,
            );
        }
        Ok(attrs)
    }

    /// The name of the model's node that this one stands for. It may be any text.
    pub fn name(self) -> &'a str {
        self.origins().next().unwrap_or(self.op())
    }

    /// The names of all the model's nodes that it came from.
    pub fn origins(self) -> impl Iterator<Item = &'a str> {
        self.node.origins.iter().map(|name| name.as_str())
    }

    /// The operands.
    pub fn inputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self.graph, &self.node.inputs)
    }

    /// The results.
    pub fn outputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self.graph, &self.node.outputs)
    }

    /// An operand that the operator always has.
    pub fn input(self, index: usize) -> Value<'a> {
        Region(self.graph).value(self.node.inputs[index] as usize)
    }

    /// An operand that may be left out.
    pub fn optional_input(self, index: usize) -> Option<Value<'a>> {
        self.inputs().nth(index)
    }

    /// One of the results.
    pub fn output(self, index: usize) -> Value<'a> {
        Region(self.graph).value(self.node.outputs[index] as usize)
    }

    /// Declines unless every operand and result has one of these types.
    pub fn require_dtypes(self, allowed: &[DType]) -> Result<()> {
        for dtype in self.inputs().chain(self.outputs()).map(Value::dtype) {
            ensure!(allowed.contains(&dtype), "{dtype} is not supported, only {allowed:?}");
        }
        Ok(())
    }
}

/// A tensor in a graph.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    id: ValueId,
    value: &'a abi::Value,
}

fn values<'a>(graph: &'a abi::Graph, ids: &'a [u32]) -> impl ExactSizeIterator<Item = Value<'a>> {
    ids.iter().map(move |&id| Region(graph).value(id as usize))
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<'a> Value<'a> {
    /// Its index among the graph's values.
    pub fn id(self) -> ValueId {
        self.id
    }

    /// The model's name for it. Any text, perhaps empty, and not always unique.
    pub fn name(self) -> &'a str {
        &self.value.name
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.value.dtype
    }

    /// The size of each axis, in the model's order whatever the layout.
    pub fn shape(self) -> &'a [usize] {
        &self.value.shape
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn elements(self) -> usize {
        self.shape().iter().product()
    }

    /// The size in bytes.
    pub fn byte_size(self) -> usize {
        self.elements() * self.dtype().size()
    }

    /// The free dimension that an axis follows. Only `emit` is told of these.
    pub fn symbol(self, axis: usize) -> Option<&'a Symbol> {
        self.value.symbols.iter().find(|symbol| symbol.axis == axis)
    }

    /// The order of the axes in memory.
    pub fn layout(self) -> &'a Layout {
        &self.value.layout
    }

    /// Whether the contents are known before the run.
    pub fn is_constant(self) -> bool {
        self.value.constant.is_some()
    }

    /// A constant's bytes, in its layout. They may be unaligned.
    pub fn data(self) -> Result<&'a Blob> {
        Ok(&self.constant()?.data)
    }

    /// Names a constant's contents, for [`Host::packed`](super::Host::packed).
    pub fn key(self) -> Result<Key> {
        Ok(self.constant()?.key)
    }

    /// A copy of a constant's elements.
    pub fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let dtype = self.dtype();
        ensure!(dtype.is_stored_as::<T>(), "`{}` is {dtype}, not {}", self.name(), T::DTYPE);
        Ok(self.data()?.chunks_exact(dtype.size()).map(bytemuck::pod_read_unaligned).collect())
    }

    fn constant(self) -> Result<&'a abi::Constant> {
        let constant = self.value.constant.as_ref().into_option();
        constant.ok_or_else(|| error!("`{}` is not a constant", self.name()))
    }
}
