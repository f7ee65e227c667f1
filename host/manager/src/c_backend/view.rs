//! Groups and regions as C reads them.

use std::ptr;

use rustc_hash::FxHashMap;
use tenon_plugin_api::Result;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::sdk::{Group, Node, Region, Value, ValueId};
use tenon_plugin_api::sizes::Size;

use super::raw::{self, List};
use crate::c::{Attributes, Keeper};

/// What every `TenonValue` is the start of.
#[repr(C)]
pub struct ShownValue {
    value: raw::Value,
    pub constant: Option<Blob>,
}

/// Owns all that it has described.
#[derive(Default)]
pub struct View<'a> {
    kept: Keeper,
    values: FxHashMap<ValueId, *const raw::Value>,
    /// The same region with its free sizes, if the one that is described holds hints.
    free: Option<Region<'a>>,
}

impl<'a> View<'a> {
    pub fn with_free_sizes(free: Region<'a>) -> Self {
        Self { free: Some(free), ..Self::default() }
    }

    pub fn region(&mut self, region: Region) -> Result<*const raw::Region> {
        let mut twins = self.free.into_iter().flat_map(Region::groups);
        let groups = region.groups().map(|group| self.group_like(group, twins.next()));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let names = self.free.and_then(Region::free_sizes).map(|free| free.symbols().names());
        let symbols = Vec::from_iter(names.iter().flatten().map(|name| self.kept.text(name)));
        let region = raw::Region {
            groups: self.list(groups),
            inputs: self.values(region.inputs()),
            outputs: self.values(region.outputs()),
            values: self.values(region.values()),
            symbols: self.list(symbols),
        };
        Ok(self.kept.list([region]))
    }

    pub fn group(&mut self, group: Group) -> Result<*const raw::Group> {
        self.group_like(group, None)
    }

    fn group_like(&mut self, group: Group, free: Option<Group>) -> Result<*const raw::Group> {
        let mut twins = free.into_iter().flat_map(Group::nodes);
        let nodes = group.nodes().map(|node| self.node(node, twins.next()));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let group = raw::Group {
            pattern: group.pattern().map_or(ptr::null(), |name| self.kept.text(name)),
            root: nodes[nodes.len() - 1],
            nodes: self.list(nodes),
            inputs: self.values(group.inputs()),
        };
        Ok(self.kept.list([group]))
    }

    fn node(&mut self, node: Node, free: Option<Node>) -> Result<*const raw::Node> {
        let (mut attributes, mut sizes) = (Attributes::default(), Vec::new());
        for (name, value) in node.attrs()?.iter() {
            attributes.push(name, value, false)?;
            let list = free.into_iter().flat_map(Node::free_attributes).find(|it| it.0 == name);
            sizes.push(list.map_or(ptr::null(), |(_, list)| self.sizes(list)));
        }
        let described = raw::Node {
            op: self.kept.text(node.op()),
            name: self.kept.text(node.name()),
            attributes: List(attributes.as_ptr(), attributes.len()),
            inputs: self.values(node.inputs()),
            outputs: self.values(node.outputs()),
            attribute_sizes: self.kept.list(sizes),
        };
        self.kept.list([attributes]);
        Ok(self.kept.list([described]))
    }

    fn values<'v>(&mut self, values: impl Iterator<Item = Value<'v>>) -> List<*const raw::Value> {
        let values = Vec::from_iter(values.map(|value| self.value(value)));
        self.list(values)
    }

    fn value(&mut self, value: Value) -> *const raw::Value {
        if let Some(&known) = self.values.get(&value.id()) {
            return known;
        }
        let (shape, layout, constant) = (value.shape(), value.layout(), value.data().ok().cloned());
        let described = raw::Value {
            id: value.id(),
            name: self.kept.text(value.name()),
            dtype: value.dtype().code() as i32,
            rank: shape.len() as i32,
            shape: self.kept.list(shape.iter().map(|&size| size as i64)),
            layout: self.kept.list(layout.order(shape.len()).into_iter().map(|axis| axis as i32)),
            strides: self.kept.list(layout.strides(shape).into_iter().map(|it| it as i64)),
            elements: value.elements() as i64,
            bytes: value.byte_size(),
            data: constant.as_ref().map_or(ptr::null(), |blob| blob.as_ptr()),
            key: value.key().map_or(ptr::null(), |key| self.kept.list(key)),
            sizes: self.free.map_or(ptr::null(), |free| self.sizes(free.value(value.id()).sizes())),
        };
        let shown = self.kept.list([ShownValue { value: described, constant }]).cast();
        self.values.insert(value.id(), shown);
        shown
    }

    fn sizes(&mut self, sizes: Vec<Size>) -> *const *const Size {
        let (count, first) = (sizes.len(), self.kept.list(sizes));
        self.kept.list((0..count).map(|index| first.wrapping_add(index)))
    }

    fn list<T: 'static>(&mut self, items: Vec<T>) -> List<T> {
        let count = items.len();
        List(self.kept.list(items), count)
    }
}
