//! `merge-regions` grows the regions of each backend, and gives back those that are too small.

use tenon_ir::{Graph, NodeId, Table, ValueId};

use crate::annotate::Annotations;
use crate::contract::contract;
use crate::error::Result;
use crate::pin::{Cause, Pins};
use crate::place::place;
use crate::policy::Policy;
use crate::unit::{Region, Unit};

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
    let mut regions = merge(graph, units);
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
                (too_small[id], pins[id]) = (true, None);
                annotations.refusals.push((Unit::single(target, id), reason.clone()));
            }
        }
        if annotations.refusals.len() > refusals {
            let is_struck = |it: &Unit| it.nodes.iter().any(|&id| too_small[id]);
            annotations.candidates.retain(|unit| unit.target != target || !is_struck(unit));
            regions = merge(graph, place(graph, &annotations, &pins, policy)?);
        }
    }
    Ok(Merged { regions, annotations })
}

/// Merges units into their producers' regions. Inputs and constants have no producer, so sharing
/// them joins nothing.
fn merge(graph: &Graph, units: Vec<Unit>) -> Vec<Region> {
    let mut unit_of = Table::<NodeId, usize>::default();
    let mut producers = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        unit.nodes.iter().for_each(|&id| unit_of[id] = index);
        let operands = unit.nodes.iter().flat_map(|&id| &graph[id].inputs);
        let from = operands.filter_map(|&value| graph.producer(value)).map(|id| unit_of[id]);
        producers.push(from.filter(|&producer| producer != index).collect());
    }
    let sets = contract(&producers, &|a, b| units[a].target == units[b].target);
    let mut units: Vec<_> = units.into_iter().map(Some).collect();
    let region = |set: Vec<usize>| set.into_iter().filter_map(|unit| units[unit].take()).collect();
    sets.into_iter().map(region).map(Region::new).collect()
}

/// Whether the user put one of a region's nodes there.
fn is_held(region: &Region, pins: &Pins) -> bool {
    region.nodes().any(|id| pins[id].as_ref().is_some_and(|pin| pin.cause != Cause::Decomposition))
}

/// About how many arithmetic operations a region takes. Only the backend knows the cost of an
/// operator that is not a core one, so such a region is never small.
fn work(graph: &Graph, region: &Region) -> u64 {
    let types = |values: &[ValueId]| values.iter().map(|&v| graph.ty(v)).collect::<Vec<_>>();
    let costs = region.nodes().map(|id| &graph[id]).map(|node| {
        let op = tenon_ops::operator(node);
        op.map_or(u64::MAX, |op| op.cost(&types(&node.inputs), &types(&node.outputs)))
    });
    costs.fold(0, u64::saturating_add)
}
