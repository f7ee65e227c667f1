//! `merge-regions` grows the regions of each backend, and gives back those that are too small.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, NodeId, Table, ValueId};
use tenon_manager::Operator;
use tenon_plugin_api::abi::DLDevice;

use crate::annotate::Annotations;
use crate::contract::contract;
use crate::error::Result;
use crate::pin::{Cause, Pins};
use crate::place::place;
use crate::policy::{Policy, Target};
use crate::transfers::{Island, islands};
use crate::unit::{Region, Unit};

/// About how many operations a processor does while one byte crosses the bus: 50 GFLOP/s over 12 GB/s.
const WORK_PER_BYTE: u64 = 4;

/// The result of [`merge_regions`].
pub(crate) struct Merged {
    /// In an order that can be run.
    pub regions: Vec<Region>,
    /// The backends' answers, with a refusal for each node of a region that was too small.
    pub annotations: Annotations,
}

/// Merges units into regions. The nodes of a region that is too small go to their next candidates,
/// whose regions may grow by them; so backends take turns by priority.
pub(crate) fn merge_regions(
    graph: &Graph,
    units: Vec<Unit>,
    mut annotations: Annotations,
    mut pins: Pins,
    policy: &Policy,
) -> Result<Merged> {
    // The kernels of each operator plugin have regions of their own, which reports name after it.
    let owner = |unit: &Unit| {
        let kernel =
            policy.kernel_of(&graph[unit.root()]).filter(|_| unit.target == Target::REFERENCE);
        (unit.target, kernel.map(Operator::plugin))
    };
    let mut regions = merge(graph, units, owner);
    for (target, backend) in policy.targets().filter(|_| !policy.strict) {
        let least = backend.min_region_work();
        let mut too_small = Table::<NodeId, bool>::default();
        let refusals = annotations.refusals.len();
        for region in regions.iter().filter(|region| region.target == target && least > 0) {
            let work = work(graph, region);
            if work >= least || is_held(region, &pins) {
                continue;
            }
            let reason = format!("its region has {work} operations, and needs {least} to pay");
            for id in region.nodes() {
                limit_growth(graph, id);
                (too_small[id], pins[id]) = (true, None);
                annotations.refusals.push((Unit::single(target, id), reason.clone()));
            }
        }
        if annotations.refusals.len() > refusals {
            let is_struck = |it: &Unit| it.nodes.iter().any(|&id| too_small[id]);
            annotations.candidates.retain(|unit| unit.target != target || !is_struck(unit));
            regions = merge(graph, place(graph, &annotations, &pins, policy)?, owner);
        }
    }
    if !policy.strict && give_back_islands(graph, &regions, &mut annotations, &pins, policy)? {
        regions = merge(graph, place(graph, &annotations, &pins, policy)?, owner);
    }
    Ok(Merged { regions: set_free_parts_apart(graph, regions), annotations })
}

/// Strikes out the work on a device that would take the processor less time than its copies, if backends
/// in main memory take all of it. Says whether there was any.
fn give_back_islands(
    graph: &Graph,
    regions: &[Region],
    annotations: &mut Annotations,
    pins: &Pins,
    policy: &Policy,
) -> Result<bool> {
    let islands = islands(graph, regions, policy)?;
    if islands.is_empty() {
        return Ok(false);
    }
    let is_on_host = |unit: &Unit| policy.memory(unit.target).is_ok_and(|it| it == DLDevice::CPU);
    let (mut is_taken, mut is_struck) =
        (Table::<NodeId, bool>::default(), Table::<NodeId, bool>::default());
    let singles =
        annotations.candidates.iter().filter(|unit| unit.nodes.len() == 1 && is_on_host(unit));
    singles.for_each(|unit| is_taken[unit.root()] = true);
    let refusals = annotations.refusals.len();
    for Island { regions: members, bytes } in islands {
        let members = || members.iter().map(|&index| &regions[index]);
        let work = members().map(|region| work(graph, region)).fold(0, u64::saturating_add);
        let is_free =
            |id| is_taken[id] && pins[id].is_none() && policy.preference(&graph[id]).is_none();
        if work < bytes.saturating_mul(WORK_PER_BYTE)
            && members().flat_map(Region::nodes).all(is_free)
        {
            let reason =
                format!("{work} operations on its device do not pay for copying {bytes} bytes");
            for (target, id) in members().flat_map(|it| it.nodes().map(|id| (it.target, id))) {
                is_struck[id] = true;
                annotations.refusals.push((Unit::single(target, id), reason.clone()));
            }
        }
    }
    annotations
        .candidates
        .retain(|unit| unit.nodes.iter().all(|&id| !is_struck[id]) || is_on_host(unit));
    Ok(annotations.refusals.len() > refusals)
}

/// Splits each region in which most nodes have fixed sizes, such as a decoder's step, so that a new
/// size compiles only the others again.
fn set_free_parts_apart(graph: &Graph, regions: Vec<Region>) -> Vec<Region> {
    let is_free = |unit: &Unit| unit.nodes.iter().any(|&id| graph.has_free_sizes(&graph[id]));
    let split = |region: Region| {
        let free = region.units.iter().filter(|unit| is_free(unit)).count();
        if free == 0 || 2 * free > region.units.len() || region.target == Target::REFERENCE {
            return vec![region];
        }
        merge(graph, region.units, is_free)
    };
    regions.into_iter().flat_map(split).collect()
}

/// Merges units into those of their producers' regions that have the same colour. Inputs and
/// constants have no producer, so sharing them joins nothing.
fn merge<C: PartialEq>(
    graph: &Graph,
    units: Vec<Unit>,
    colour: impl Fn(&Unit) -> C,
) -> Vec<Region> {
    let mut unit_of = FxHashMap::<NodeId, usize>::default();
    let mut producers = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        unit_of.extend(unit.nodes.iter().map(|&id| (id, index)));
        let operands = unit.nodes.iter().flat_map(|&id| &graph[id].inputs);
        let from = operands.filter_map(|&value| unit_of.get(&graph.producer(value)?).copied());
        producers.push(from.filter(|&producer| producer != index).collect());
    }
    let colours: Vec<_> = units.iter().map(colour).collect();
    let sets = contract(&producers, &|a, b| colours[a] == colours[b]);
    let mut units: Vec<_> = units.into_iter().map(Some).collect();
    let region = |set: Vec<usize>| set.into_iter().filter_map(|unit| units[unit].take()).collect();
    sets.into_iter().map(region).map(Region::new).collect()
}

/// Has placement decide again once a free axis of a node's operands has doubled.
fn limit_growth(graph: &Graph, id: NodeId) {
    for size in graph[id].inputs.iter().flat_map(|&input| graph.sizes(input)) {
        size.at_most(2 * size.hint());
    }
}

/// Whether the user put one of a region's nodes there.
fn is_held(region: &Region, pins: &Pins) -> bool {
    region.nodes().any(|id| pins[id].as_ref().is_some_and(|pin| pin.cause != Cause::Decomposition))
}

/// About how many arithmetic operations a region takes. Only the backend knows the cost of an
/// operator that is not a core one, so such a region is never small.
fn work(graph: &Graph, region: &Region) -> u64 {
    let types = |values: &[ValueId]| values.iter().map(|&v| graph.hint(v)).collect::<Vec<_>>();
    let costs = region.nodes().map(|id| &graph[id]).map(|node| {
        let op = tenon_ops::hinted_operator(node);
        op.map_or(u64::MAX, |op| op.cost(&types(&node.inputs), &types(&node.outputs)))
    });
    costs.fold(0, u64::saturating_add)
}
