//! `place` chooses a cover of the graph from the candidates: by pins, then measurements, then
//! cost hints, then priority, then size.

use std::cmp::Reverse;

use tenon_ir::{Graph, NodeId, Table};

use crate::annotate::{Annotations, Declined};
use crate::error::{Error, Result};
use crate::pin::{Cause, Pin, Pins};
use crate::policy::{Policy, Target};
use crate::unit::Unit;

/// Units that hold each node once, in an order that can be run. A node that no candidate covers
/// goes to `reference`, even if it is pinned elsewhere.
pub(crate) fn cover(graph: &Graph, candidates: &[Unit], pins: &Pins, policy: &Policy) -> Vec<Unit> {
    let pinned = |unit: &Unit, wanted: fn(Target, Target) -> bool| {
        let mut pins = unit.nodes.iter().filter_map(|&id| pins[id].as_ref());
        pins.any(|pin| wanted(pin.target, unit.target))
    };
    let mut ranked: Vec<_> = candidates.iter().filter(|it| !pinned(it, |a, b| a != b)).collect();
    ranked.sort_by_cached_key(|unit| {
        let mut preferences = unit.nodes.iter().filter_map(|&id| policy.preference(&graph[id]));
        let is_unwanted = preferences.any(|target| target != unit.target);
        (
            !pinned(unit, |a, b| a == b),
            is_unwanted,
            // Positive floats are in the order of their bits.
            unit.cost.to_bits(),
            unit.target,
            Reverse(unit.nodes.len()),
            unit.root(),
        )
    });
    let mut taken = Table::<NodeId, bool>::default();
    let mut units = Vec::new();
    for unit in ranked {
        if unit.nodes.iter().all(|&id| !taken[id]) {
            unit.nodes.iter().for_each(|&id| taken[id] = true);
            units.push(unit.clone());
        }
    }
    let rest = graph.node_ids().filter(|&id| !taken[id]);
    units.extend(rest.map(|id| Unit::single(Target::REFERENCE, id)));
    units.sort_unstable_by_key(Unit::root);
    units
}

/// A cover that keeps every pin, and under `strict` leaves nothing else to `reference` but the kernels
/// of custom operators.
pub(crate) fn place(
    graph: &Graph,
    annotations: &Annotations,
    pins: &Pins,
    policy: &Policy,
) -> Result<Vec<Unit>> {
    let units = cover(graph, &annotations.candidates, pins, policy);
    let mut fallbacks = Vec::new();
    for id in units.iter().filter(|unit| unit.target == Target::REFERENCE).map(Unit::root) {
        match &pins[id] {
            Some(pin) if pin.target == Target::REFERENCE => {}
            Some(pin) => return Err(broken_pin(graph, annotations, id, pin, policy)),
            None if policy.kernel_of(&graph[id]).is_some() => {}
            None => fallbacks.push(id),
        }
    }
    if policy.strict && !fallbacks.is_empty() {
        return Err(strict_error(graph, annotations, &fallbacks, policy));
    }
    Ok(units)
}

/// The reasons that explain a cover: none is about a node that its backend took after all.
pub(crate) fn declined(
    graph: &Graph,
    annotations: Annotations,
    places: &Table<NodeId, Target>,
    policy: &Policy,
) -> Vec<Declined> {
    let Annotations { candidates, mut refusals } = annotations;
    let mut least = Table::<NodeId, f32>::filled(f32::INFINITY);
    for unit in candidates.iter().filter(|unit| places[unit.root()] == unit.target) {
        unit.nodes.iter().for_each(|&id| least[id] = least[id].min(unit.cost));
    }
    for unit in candidates.into_iter().filter(|unit| unit.target < places[unit.root()]) {
        let (own, chosen, other) =
            (unit.cost, least[unit.root()], policy.name(places[unit.root()]));
        if chosen < own {
            refusals.push((unit, format!("its cost is {own}, and that of `{other}` is {chosen}")));
        }
    }
    refusals.retain(|(unit, _)| unit.pattern.is_none() && places[unit.root()] != unit.target);
    refusals.sort_by_key(|(unit, _)| (unit.root(), unit.target));
    let declined = |(unit, reason): (Unit, String)| Declined {
        node: graph[unit.root()].name().into(),
        op: graph[unit.root()].op.to_string(),
        backend: policy.name(unit.target).into(),
        reason,
    };
    refusals.into_iter().map(declined).collect()
}

fn broken_pin(
    graph: &Graph,
    answers: &Annotations,
    id: NodeId,
    pin: &Pin,
    policy: &Policy,
) -> Error {
    let about = |(unit, _): &&(Unit, _)| unit.target == pin.target && unit.nodes.contains(&id);
    // Single nodes are asked about last, and their reasons say the most.
    let reason = answers.refusals.iter().rfind(about).map(|(_, reason)| reason.clone());
    let node = graph[id].origin.to_string();
    match &pin.cause {
        Cause::Rule(index) => {
            let rule = &policy.rules[*index];
            Error::RuleDeclined {
                rule: rule.to_string(),
                backend: rule.backend().into(),
                node,
                reason: reason.unwrap_or_default(),
            }
        }
        Cause::Composite { pattern, .. } => Error::CompositeDeclined {
            name: format!("{}.{pattern}", policy.name(pin.target)),
            node,
            reason: reason.unwrap_or("its body matches no pattern of that name".into()),
        },
        Cause::Decomposition => {
            let reason = "its backend accepted this part of a decomposition, then declined it";
            tenon_plugin_api::error!("{node}: {reason}").into()
        }
    }
}

fn strict_error(
    graph: &Graph,
    annotations: &Annotations,
    nodes: &[NodeId],
    policy: &Policy,
) -> Error {
    let mut reasons = Table::<NodeId, String>::default();
    for (unit, reason) in annotations.refusals.iter().filter(|it| it.0.pattern.is_none()) {
        reasons[unit.root()] += &format!("; {}: {reason}", policy.name(unit.target));
    }
    let line = |&id: &NodeId| {
        let reasons = reasons[id].strip_prefix("; ").unwrap_or("no backend is in use");
        format!("{} ({reasons})", graph[id].origin)
    };
    Error::Strict(nodes.iter().map(line).collect())
}
