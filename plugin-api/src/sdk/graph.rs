//! Borrowed views of the graph that the host shows to a backend.
//!
//! In a region with free sizes, every method that gives a size as a number [pins](Size::pin) it.
//! Code that knows only numbers is therefore right for such a region too, though for one size.

use super::FreeSizes;
use crate::abi::{self, Blob, Key, Symbol};
use crate::sizes::Size;
use crate::{Attrs, DType, Element, Layout, Operator, Result, ensure, error};

/// Tells values apart within one graph.
pub type ValueId = usize;

/// The part of a model that one backend compiles or emits.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub(super) graph: &'a abi::Graph,
    free: Option<&'a FreeSizes>,
}

impl<'a> Region<'a> {
    /// Views a graph as a region.
    pub fn new(graph: &'a abi::Graph) -> Self {
        Self { graph, free: None }
    }

    /// Views a graph whose numbers are only hints at the places that `free` lists.
    pub fn with_free_sizes(graph: &'a abi::Graph, free: &'a FreeSizes) -> Self {
        Self { graph, free: Some(free) }
    }

    /// Its free sizes with their symbols and guards, if it has any.
    pub fn free_sizes(self) -> Option<&'a FreeSizes> {
        self.free
    }

    /// The tensors that a run is given, in order. No constant is among them.
    pub fn inputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self, &self.graph.inputs)
    }

    /// The tensors that a run must write, in order. Each is computed by a node, and listed once.
    pub fn outputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self, &self.graph.outputs)
    }

    /// The units of work, in an order that can be run. The backend has accepted each of them,
    /// except [`Reorder`](crate::ops::Reorder) nodes, which follow from its layouts.
    pub fn groups(self) -> impl ExactSizeIterator<Item = Group<'a>> {
        self.graph.groups.iter().map(move |group| Group { region: self, group })
    }

    /// Every value, in order of [id](Value::id).
    pub fn values(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        (0..self.graph.values.len()).map(move |id| self.value(id))
    }

    /// The value with this id.
    pub fn value(self, id: ValueId) -> Value<'a> {
        Value { id, value: &self.graph.values[id], free: self.free }
    }
}

/// What a backend takes as one unit: a single node, or a match of one of its patterns.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    region: Region<'a>,
    group: &'a abi::Group,
}

impl<'a> Group<'a> {
    /// Views some nodes of a graph as a group.
    pub fn new(graph: &'a abi::Graph, group: &'a abi::Group) -> Self {
        Self { region: Region::new(graph), group }
    }

    /// The name of the pattern that matched, or `None` for a single node.
    pub fn pattern(self) -> Option<&'a str> {
        Some(self.group.pattern.as_str()).filter(|name| !name.is_empty())
    }

    /// The nodes, producers first.
    pub fn nodes(self) -> impl DoubleEndedIterator<Item = Node<'a>> + ExactSizeIterator {
        let region = self.region;
        self.group.nodes.iter().map(move |&index| Node {
            region,
            index: index as usize,
            node: &region.graph.nodes[index as usize],
        })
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
    region: Region<'a>,
    index: usize,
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
        self.pin_attributes();
        self.decode_hints()
    }

    /// Like [`decode`](Self::decode), but a free size in an attribute is left as its hint, with no
    /// guard. Read such an attribute with [`sizes`](Self::sizes).
    pub fn decode_hints<O: Operator>(self) -> Result<O> {
        ensure!(self.is::<O>(), "{} is not supported", self.op());
        O::from_attrs(&self.hinted_attrs()?)
    }

    /// An attribute that is a list of integers, which may be free.
    pub fn sizes(self, name: &str) -> Result<Vec<Size>> {
        match self.free_attributes().find(|(own, _)| *own == name) {
            Some((_, sizes)) => Ok(sizes),
            None => Ok(Vec::from_iter(
                self.hinted_attrs()?.require::<Vec<i64>>(name)?.into_iter().map(Size::from),
            )),
        }
    }

    /// Each attribute that holds a free size, with its name.
    pub fn free_attributes(self) -> impl Iterator<Item = (&'a str, Vec<Size>)> {
        self.region.free.into_iter().flat_map(move |free| free.lists_of(self.index))
    }

    fn pin_attributes(self) {
        self.free_attributes().flat_map(|(_, sizes)| sizes).for_each(|size| _ = size.pin());
    }

    /// The attributes by name.
    pub fn attrs(self) -> Result<Attrs> {
        self.pin_attributes();
        self.hinted_attrs()
    }

    fn hinted_attrs(self) -> Result<Attrs> {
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
        values(self.region, &self.node.inputs)
    }

    /// The results.
    pub fn outputs(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        values(self.region, &self.node.outputs)
    }

    /// An operand that the operator always has.
    pub fn input(self, index: usize) -> Value<'a> {
        self.region.value(self.node.inputs[index] as usize)
    }

    /// An operand that may be left out.
    pub fn optional_input(self, index: usize) -> Option<Value<'a>> {
        self.inputs().nth(index)
    }

    /// One of the results.
    pub fn output(self, index: usize) -> Value<'a> {
        self.region.value(self.node.outputs[index] as usize)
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
    free: Option<&'a FreeSizes>,
}

fn values<'a>(region: Region<'a>, ids: &'a [u32]) -> impl ExactSizeIterator<Item = Value<'a>> {
    ids.iter().map(move |&id| region.value(id as usize))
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
        self.free_axes().for_each(|(_, size)| _ = size.pin());
        &self.value.shape
    }

    /// The size of each axis, which may be free.
    pub fn sizes(self) -> Vec<Size> {
        (0..self.rank()).map(|axis| self.size(axis)).collect()
    }

    /// The size of one axis, which may be free.
    pub fn size(self, axis: usize) -> Size {
        let free = self.free_axes().find(|&(own, _)| own == axis);
        free.map_or_else(|| self.value.shape[axis].into(), |(_, size)| size.clone())
    }

    /// The size of one axis as a number. Unlike [`shape`](Self::shape), this pins no other.
    pub fn pin(self, axis: usize) -> usize {
        self.size(axis).pin() as usize
    }

    /// Whether it has no elements. A free axis is never empty.
    pub fn is_empty(self) -> bool {
        self.value.shape.contains(&0)
    }

    fn free_axes(self) -> impl Iterator<Item = (usize, &'a Size)> {
        self.free.into_iter().flat_map(move |free| free.axes_of(self.id))
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.value.shape.len()
    }

    /// The number of elements.
    pub fn elements(self) -> usize {
        self.shape().iter().product()
    }

    /// The size in bytes.
    pub fn byte_size(self) -> usize {
        self.elements() * self.dtype().size()
    }

    /// The free dimension that an axis follows. Only `emit` is told of these, and only in a backend
    /// that does not [take free sizes](super::Backend::takes_free_sizes).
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
