//! What `tenon explain` says about a placement.

use serde::Serialize;
use tenon_ir::{Graph, Inliner, Layout, Node, Table, ValueId};
use tenon_manager::{Operator, REFERENCE};
use tenon_passes::Note;
use tenon_plugin_api::ops::{Reorder, Reshape};

use crate::annotate::{Declined, DeclinedPattern};
use crate::axes::Axes;
use crate::driver::Partitioned;
use crate::free_report::FreeReport;
use crate::transfers::{Crossing, crossings};
use crate::tuned::Tuned;

/// The version of the report's JSON.
const VERSION: u32 = 1;

/// Where each node of a model is, and why.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    version: u32,
    /// The regions, in the order in which they run.
    pub regions: Vec<RegionReport>,
    /// Why nodes are not on the other backends.
    pub declined: Vec<Declined>,
    /// Why matches of the backends' patterns are not taken whole.
    pub declined_patterns: Vec<DeclinedPattern>,
    /// The values and constants that are not row-major.
    pub layouts: Vec<TensorReport>,
    /// The copies between layouts that each run makes.
    pub copies: Vec<LayoutCopy>,
    /// The backends' kernels that only move data, if the model was run to find them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inner_copies: Option<Vec<InnerCopy>>,
    /// The copies between devices that each run makes, if its inputs and outputs are in main memory.
    pub transfers: Vec<Transfer>,
    /// Why passes left nodes as they were, such as a quantised subgraph that stays in float.
    pub notes: Vec<Note>,
    /// The measurements behind each plan that was tuned.
    pub tuning: Vec<Tuned>,
    /// The plan for other sizes, if the model leaves any free. Only `explain` makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_sizes: Option<FreeReport>,
}

/// One region.
#[derive(Clone, Debug, Serialize)]
pub struct RegionReport {
    /// Its position among the regions.
    pub id: usize,
    /// Its backend, or the operator plugin whose kernels it calls.
    pub backend: String,
    /// The core operator of each node, with composites expanded and without copies.
    pub ops: Vec<String>,
    /// The model's name for each of those nodes.
    pub nodes: Vec<String>,
    /// The [`work`] of each of those nodes.
    pub work: Vec<u64>,
    /// The first result of each of those nodes.
    pub results: Vec<TensorReport>,
    /// For each of those nodes, the ones that it reads from, counted through all the regions.
    pub producers: Vec<Vec<usize>>,
    /// The `backend.pattern` of each match.
    pub patterns: Vec<String>,
    /// The tensors that it is given.
    pub inputs: Vec<TensorReport>,
    /// The tensors that it gives.
    pub outputs: Vec<TensorReport>,
}

/// A tensor and its layout.
#[derive(Clone, Debug, Serialize)]
pub struct TensorReport {
    /// The model's name for it, or for the node that computes it.
    pub name: String,
    /// Its type, with the axes in the model's order.
    #[serde(rename = "type")]
    pub ty: String,
    /// Its axes in memory order: `NHWC`, or `plain` or `[1, 0]` if they have no labels.
    pub layout: String,
}

/// A copy of a tensor from one layout into another.
#[derive(Clone, Debug, Serialize)]
pub struct LayoutCopy {
    /// The region that makes it.
    pub region: usize,
    /// The tensor's name.
    pub value: String,
    /// The layout that it has.
    pub from: String,
    /// The layout that it gets.
    pub to: String,
    /// Its size.
    pub bytes: usize,
}

/// A backend's kernel that only reorders or copies a tensor.
#[derive(Clone, Debug, Serialize)]
pub struct InnerCopy {
    /// The backend.
    pub backend: String,
    /// What it calls the kernel.
    pub kernel: String,
    /// The model's node that the copy is for.
    pub node: String,
    /// Its time in one run.
    pub ms: f64,
}

/// A copy of a tensor between main memory and a device.
#[derive(Clone, Debug, Serialize)]
pub struct Transfer {
    /// The first region that needs it, or none for an output.
    pub region: Option<usize>,
    /// The tensor's name.
    pub value: String,
    /// Where it is, such as `cpu`.
    pub from: String,
    /// Where it goes, such as `cuda:0`.
    pub to: String,
    /// Its size.
    pub bytes: usize,
}

impl Default for Report {
    fn default() -> Self {
        let (regions, declined, layouts, copies, transfers, notes, tuning) = Default::default();
        Self {
            version: VERSION,
            regions,
            declined,
            declined_patterns: Vec::new(),
            inner_copies: None,
            layouts,
            copies,
            transfers,
            notes,
            tuning,
            other_sizes: None,
        }
    }
}

impl Report {
    /// The report on one partitioned graph.
    pub fn of(partitioned: &Partitioned) -> Self {
        let (flat, lens) = flatten(&partitioned.graph);
        let names = Names { graph: &flat, axes: Axes::label(&flat) };
        let mut report = Self {
            declined: partitioned.declined.clone(),
            declined_patterns: partitioned.declined_patterns.clone(),
            ..Self::default()
        };
        let (mut rest, mut sources, mut count) =
            (flat.nodes(), Table::<_, Option<usize>>::default(), 0);
        for (id, (region, len)) in partitioned.graph.nodes().iter().zip(lens).enumerate() {
            let members = rest.split_off(..len).expect("the lengths add up");
            let (copies, nodes): (Vec<_>, _) = members.iter().partition(|it| it.is::<Reorder>());
            report.copies.extend(copies.into_iter().map(|copy| names.copy(id, copy)));
            let mut producers = Vec::new();
            for node in members {
                if node.is::<Reorder>() {
                    sources[node.outputs[0]] = sources[node.inputs[0]];
                    continue;
                }
                producers.push(node.inputs.iter().filter_map(|&input| sources[input]).collect());
                node.outputs.iter().for_each(|&output| sources[output] = Some(count));
                count += 1;
            }
            report.regions.push(RegionReport { producers, ..names.region(id, region, &nodes) });
        }
        for Crossing { value, from, to, region } in
            crossings(&partitioned.graph, &partitioned.memories)
        {
            let (name, bytes) =
                (names.tensor(value, &flat[value].layout).name, flat.hint(value).byte_size());
            report.transfers.push(Transfer {
                region,
                value: name,
                from: from.to_string(),
                to: to.to_string(),
                bytes,
            });
        }
        let laid_out = flat.value_ids().filter(|&value| !flat[value].layout.is_plain());
        report.layouts = laid_out.map(|value| names.tensor(value, &flat[value].layout)).collect();
        report
    }

    /// Adds the report on a later stage of the same model.
    pub fn append(&mut self, mut later: Self) {
        let offset = self.regions.len();
        later.regions.iter_mut().for_each(|region| region.id += offset);
        let nodes: usize = self.regions.iter().map(|region| region.nodes.len()).sum();
        later
            .regions
            .iter_mut()
            .flat_map(|it| &mut it.producers)
            .flatten()
            .for_each(|index| *index += nodes);
        later.copies.iter_mut().for_each(|copy| copy.region += offset);
        later.transfers.iter_mut().flat_map(|it| &mut it.region).for_each(|it| *it += offset);
        self.transfers.append(&mut later.transfers);
        self.regions.append(&mut later.regions);
        self.declined.append(&mut later.declined);
        self.declined_patterns.append(&mut later.declined_patterns);
        self.layouts.append(&mut later.layouts);
        self.copies.append(&mut later.copies);
        self.notes.append(&mut later.notes);
        self.tuning.append(&mut later.tuning);
    }
}

/// The graph with nothing nested and the same outer value ids, and how many nodes each region has.
fn flatten(graph: &Graph) -> (Graph, Vec<usize>) {
    let mut flat = graph.clone();
    let regions = flat.take_nodes(0);
    let mut inliner = Inliner::new(&mut flat);
    let splice = |mut region: Node| {
        let body = &mut region.bodies[0].graph;
        body.inline(&|_| true);
        inliner.splice(body, &region.inputs, &region.outputs);
        body.nodes().len()
    };
    let lens = regions.into_iter().map(splice).collect();
    (flat, lens)
}

/// Describes the parts of a flat graph.
struct Names<'a> {
    graph: &'a Graph,
    axes: Axes,
}

impl Names<'_> {
    fn region(&self, id: usize, region: &Node, nodes: &[&Node]) -> RegionReport {
        let body = &region.bodies[0].graph;
        let boundary = |outer: &[ValueId], inner: &[ValueId]| {
            outer.iter().zip(inner).map(|(&it, &own)| self.tensor(it, &body[own].layout)).collect()
        };
        let backend = region.region_backend().unwrap_or_default();
        let kernel =
            nodes.iter().find_map(|node| Operator::of(node)).filter(|_| backend == REFERENCE);
        RegionReport {
            id,
            backend: kernel.map_or(backend, |operator| operator.plugin().into()),
            ops: nodes.iter().map(|node| node.op.to_string()).collect(),
            nodes: nodes.iter().map(|node| node.name().into()).collect(),
            work: nodes.iter().map(|node| work(self.graph, node)).collect(),
            results: nodes
                .iter()
                .map(|it| self.tensor(it.outputs[0], &self.graph[it.outputs[0]].layout))
                .collect(),
            producers: Vec::new(),
            patterns: body.nodes().iter().filter_map(Node::composite_name).collect(),
            inputs: boundary(&region.inputs, &body.inputs),
            outputs: boundary(&region.outputs, &body.outputs),
        }
    }

    fn copy(&self, region: usize, node: &Node) -> LayoutCopy {
        let (source, copy) = (node.inputs[0], node.outputs[0]);
        let [from, to] = [source, copy].map(|it| self.tensor(it, &self.graph[it].layout));
        let bytes = self.graph.hint(source).byte_size();
        LayoutCopy { region, value: from.name, from: from.layout, to: to.layout, bytes }
    }

    fn tensor(&self, value: ValueId, layout: &Layout) -> TensorReport {
        let name = match (&*self.graph[value].name, self.graph.producer(value)) {
            ("", Some(producer)) => self.graph[producer].name(),
            (name, _) => name,
        };
        let (ty, layout) = (self.graph[value].ty.to_string(), self.axes.describe(value, layout));
        TensorReport { name: name.into(), ty, layout }
    }
}

/// An estimate of the operations that a node does. A reshape does none.
pub fn work(graph: &Graph, node: &Node) -> u64 {
    let types = |values: &[ValueId]| Vec::from_iter(values.iter().map(|&value| graph.hint(value)));
    let op = tenon_ops::hinted_operator(node).ok().filter(|_| !node.is::<Reshape>());
    op.map_or(0, |op| op.cost(&types(&node.inputs), &types(&node.outputs)))
}
