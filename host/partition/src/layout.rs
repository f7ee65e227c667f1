//! `infer-layout` asks each backend what layouts it wants, and inserts the copies between them.
//!
//! A layout is a permutation on a value, whose shape stays. Each unit is asked with its producers'
//! layouts in view, so a backend sinks a copy by keeping the layout that it is given. Every copy is
//! made from the original value, so copies there and back cancel, and all users share one.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Id, Layout, Node, NodeId, Table, ValueId};
use tenon_manager::Instance;
use tenon_plugin_api::ops::Reorder;
use tenon_plugin_api::{Operator, abi};

use crate::abi::group;
use crate::error::Result;
use crate::policy::Policy;
use crate::unit::{Region, Unit};

/// Gives values their layouts, and adds `Reorder` nodes to the graph and to the regions of
/// the backends that asked for them. Node ids change. Also gives what was wished for each unit.
pub(crate) fn infer_layout(
    graph: &mut Graph,
    mut view: abi::Graph,
    regions: Vec<Region>,
    policy: &Policy,
) -> Result<(Vec<Region>, Vec<Vec<abi::ValueLayout>>)> {
    let (homes, mut all_wishes) = (Table::default(), Vec::new());
    let mut state = State { graph, regions, homes, copies: FxHashMap::default() };
    for here in 0..state.regions.len() {
        for unit in std::mem::take(&mut state.regions[here].units) {
            let wishes = match policy.backend(unit.target) {
                Some(backend) => {
                    backend.infer_layout(&view, &group(unit.pattern.as_deref(), &unit.nodes))?
                }
                None => custom_wishes(state.graph, unit.root())?,
            };
            state.lay_out(&unit, here, &wishes);
            for &result in &state.graph[unit.root()].outputs {
                view.values[result.index()].layout = state.graph[result].layout.clone();
            }
            state.regions[here].units.push(unit);
            all_wishes.push(wishes);
        }
    }
    for index in 0..state.graph.outputs.len() {
        state.graph.outputs[index] = state.plain_output(state.graph.outputs[index]);
    }
    state.sort_nodes();
    Ok((state.regions, all_wishes))
}

/// What a custom operator's own rule wants. The host's other kernels work in row-major order.
fn custom_wishes(graph: &Graph, id: NodeId) -> Result<Vec<abi::ValueLayout>> {
    let node = &graph[id];
    let Some(instance) = Instance::of(node) else { return Ok(Vec::new()) };
    let values = [&node.inputs[..], &node.outputs].concat();
    let spec = |&value: &ValueId| Instance::spec(graph.hint(value), &graph[value].layout);
    let specs: Vec<_> = values.iter().map(spec).collect();
    let (inputs, outputs) = specs.split_at(node.inputs.len());
    let layouts = instance.layouts(inputs, outputs).map_err(|error| error.context(&node.origin))?;
    // A kernel takes row-major tensors of any size, but another layout perhaps only at this one.
    if !layouts.iter().all(Layout::is_plain) {
        values.iter().for_each(|&value| graph.pin(value));
    }
    let mut wishes = FxHashMap::default();
    // A value has one layout in a node. If it is given twice and wanted in two, all is row-major.
    let agree = (values.iter().zip(layouts))
        .all(|(value, layout)| *wishes.entry(value.index()).or_insert(layout.clone()) == layout);
    let wishes = wishes.into_iter().filter(|_| agree);
    Ok(wishes.map(|(value, layout)| abi::ValueLayout { value: value as u32, layout }).collect())
}

struct State<'a> {
    graph: &'a mut Graph,
    regions: Vec<Region>,
    /// The region that computes each value.
    homes: Table<ValueId, Option<usize>>,
    /// A value's copies in other layouts.
    copies: FxHashMap<ValueId, Vec<ValueId>>,
}

impl State<'_> {
    /// Gives a unit in the region `here` the operands and results that its backend wishes for.
    fn lay_out(&mut self, unit: &Unit, here: usize, wishes: &[abi::ValueLayout]) {
        let wishes: FxHashMap<_, _> =
            wishes.iter().map(|wish| (ValueId::new(wish.value as usize), &wish.layout)).collect();
        let wish = |value| wishes.get(&value).map_or_else(Layout::plain, |&layout| layout.clone());
        for &id in &unit.nodes {
            for result in self.graph[id].outputs.clone() {
                self.graph[result].layout = wish(result);
                self.homes[result] = Some(here);
            }
            for index in 0..self.graph[id].inputs.len() {
                let operand = self.graph[id].inputs[index];
                self.graph[id].inputs[index] = self.obtain(operand, wish(operand), here);
            }
        }
    }

    /// A value with the contents of `value`, which the region `here` sees in `layout`.
    fn obtain(&mut self, value: ValueId, layout: Layout, here: usize) -> ValueId {
        let found = self.versions(value).find(|&it| self.can_see(it, &layout, here));
        if let Some(found) = found {
            return self.see(found, layout, here);
        }
        if self.graph.constant(value).is_some() {
            return self.add_version(value, layout);
        }
        // Whoever asked for a layout other than plain does the copying.
        let producer_asked = layout.is_plain() && !self.has_memory(value, &layout);
        let copier = self.homes[value].filter(|_| producer_asked).unwrap_or(here);
        let copy = self.reorder(value, layout.clone(), copier);
        self.see(copy, layout, here)
    }

    fn plain_output(&mut self, value: ValueId) -> ValueId {
        let found = self.versions(value).find(|&it| self.has_memory(it, &Layout::plain()));
        found.unwrap_or_else(|| {
            let home = self.homes[value].expect("inputs and constants are plain");
            self.reorder(value, Layout::plain(), home)
        })
    }

    /// Whether a region can see a value in a layout without a copy. A boundary can rename the
    /// same memory, but a region has only one name for each value.
    fn can_see(&self, value: ValueId, layout: &Layout, here: usize) -> bool {
        match self.regions[here].views.get(&value) {
            Some(seen) => seen == layout,
            None if self.is_import(value, here) => self.has_memory(value, layout),
            None => self.graph[value].layout == *layout,
        }
    }

    fn see(&mut self, value: ValueId, layout: Layout, here: usize) -> ValueId {
        if self.is_import(value, here) {
            self.regions[here].views.entry(value).or_insert(layout);
        }
        value
    }

    fn is_import(&self, value: ValueId, here: usize) -> bool {
        self.homes[value] != Some(here) && self.graph.constant(value).is_none()
    }

    fn has_memory(&self, value: ValueId, layout: &Layout) -> bool {
        self.graph[value].layout.same_memory(layout, &self.graph.hint(value).shape)
    }

    /// The value and its copies. Regions are visited in order, so all are ready in time.
    fn versions(&self, value: ValueId) -> impl Iterator<Item = ValueId> {
        std::iter::once(value).chain(self.copies.get(&value).into_iter().flatten().copied())
    }

    fn add_version(&mut self, value: ValueId, layout: Layout) -> ValueId {
        let original = self.graph[value].clone();
        let copy = self.graph.add_value("", original.ty.clone());
        self.graph[copy] = tenon_ir::Value { layout, ..original };
        self.copies.entry(value).or_default().push(copy);
        copy
    }

    /// Appends a copy of `value` to a region.
    fn reorder(&mut self, value: ValueId, layout: Layout, region: usize) -> ValueId {
        self.see(value, self.graph[value].layout.clone(), region);
        let copy = self.add_version(value, layout);
        self.homes[copy] = Some(region);
        let mut node = Node::new(Reorder::NAME, [value], [copy]);
        node.origin.names = match self.graph.producer(value) {
            Some(producer) => self.graph[producer].origin.names.clone(),
            None => vec![self.graph[value].name.clone()],
        };
        let unit = Unit::single(self.regions[region].target, self.graph.push(node));
        self.regions[region].units.push(unit);
        copy
    }

    /// Lists the graph's nodes in the order of the regions, which puts the copies in their places.
    fn sort_nodes(&mut self) {
        self.graph.nest(vec![(None, self.regions.iter().flat_map(Region::nodes).collect())]);
        let units = self.regions.iter_mut().flat_map(|region| &mut region.units);
        for (position, id) in units.flat_map(|unit| &mut unit.nodes).enumerate() {
            *id = NodeId::new(position);
        }
    }
}
