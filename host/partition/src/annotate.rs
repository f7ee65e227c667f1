//! `annotate-target` asks every backend about every node and match, and keeps all the answers.

use serde::Serialize;
use tenon_ir::{Graph, NodeId, Table};
use tenon_plugin_api::abi;

use crate::abi::group;
use crate::bans::Bans;
use crate::error::Result;
use crate::pin::{Cause, Pins};
use crate::policy::{Policy, Target};
use crate::unit::Unit;

/// The backends' answers.
#[derive(Default)]
pub(crate) struct Annotations {
    /// What was accepted. These overlap, and `place` chooses among them.
    pub candidates: Vec<Unit>,
    /// What was declined, and why.
    pub refusals: Vec<(Unit, String)>,
}

/// A backend's reason for not taking a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Declined {
    /// The model's name for the node.
    pub node: String,
    /// Its core operator.
    pub op: String,
    /// The backend.
    pub backend: String,
    /// Why.
    pub reason: String,
}

/// A backend's reason for not taking a match of one of its patterns whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DeclinedPattern {
    /// The backend.
    pub backend: String,
    /// Its name for the pattern.
    pub pattern: String,
    /// The model's name for each node of the match.
    pub nodes: Vec<String>,
    /// The core operator of each.
    pub ops: Vec<String>,
    /// Why.
    pub reason: String,
}

/// The refused matches that made a difference: no preferred backend has their last node, their own
/// backend accepts each of their nodes in some form, and it has accepted no match that holds them all.
pub(crate) fn declined_patterns(
    graph: &Graph,
    Annotations { candidates, refusals }: &Annotations,
    places: &Table<NodeId, Target>,
    policy: &Policy,
) -> Vec<DeclinedPattern> {
    let mut accepted = Table::<NodeId, Vec<&Unit>>::default();
    for unit in candidates {
        unit.nodes.iter().for_each(|&id| accepted[id].push(unit));
    }
    let matters = |unit: &Unit| {
        let own = |id: NodeId| accepted[id].iter().filter(|it| it.target == unit.target);
        let holds_all = |other: &&Unit| unit.nodes.iter().all(|id| other.nodes.contains(id));
        unit.target <= places[unit.root()]
            && unit.nodes.iter().all(|&id| own(id).next().is_some())
            && !own(unit.root()).any(holds_all)
    };
    let describe = |(unit, reason): &(Unit, String)| {
        Some(DeclinedPattern {
            pattern: unit.pattern.as_ref().filter(|_| matters(unit))?.to_string(),
            backend: policy.name(unit.target).into(),
            nodes: unit.nodes.iter().map(|&id| graph[id].name().into()).collect(),
            ops: unit.nodes.iter().map(|&id| graph[id].op.to_string()).collect(),
            reason: reason.clone(),
        })
    };
    refusals.iter().filter_map(describe).collect()
}

/// The answers about `matches` and about each node. Only one question is asked about a
/// composite from the input: whether its backend takes it whole.
pub(crate) fn annotate(
    graph: &Graph,
    view: &abi::Graph,
    pins: &Pins,
    matches: Vec<Unit>,
    policy: &Policy,
    bans: &Bans,
) -> Result<Annotations> {
    let singles = policy
        .targets()
        .flat_map(|(target, _)| graph.node_ids().map(move |node| Unit::single(target, node)));
    let mut annotations = Annotations::default();
    for unit in matches.into_iter().chain(singles).filter(|unit| keeps_composites(unit, pins)) {
        match check(graph, view, &unit, policy, bans)? {
            None => {
                let group = group(unit.pattern.as_deref(), &unit.nodes);
                let cost =
                    policy.backend(unit.target).map_or(Ok(1.), |it| it.cost(view, &group))?;
                annotations.candidates.push(Unit { cost, ..unit });
            }
            Some(reason) => annotations.refusals.push((unit, reason)),
        }
    }
    Ok(annotations)
}

/// Why a unit's backend declines it, or `None` if it accepts.
pub(crate) fn check(
    graph: &Graph,
    view: &abi::Graph,
    unit: &Unit,
    policy: &Policy,
    bans: &Bans,
) -> Result<Option<String>> {
    let Some(backend) = policy.backend(unit.target) else { return Ok(None) };
    let ban = |&id: &NodeId| bans.reason(backend.name(), graph, &graph[id]);
    match unit.nodes.iter().find_map(ban) {
        Some(reason) => Ok(Some(reason.into())),
        None => Ok(backend.check(view, &group(unit.pattern.as_deref(), &unit.nodes))?),
    }
}

/// Whether a unit is exactly one composite from the input, or has no part in any.
fn keeps_composites(unit: &Unit, pins: &Pins) -> bool {
    let is_inside =
        |&id: &NodeId| pins[id].as_ref().filter(|pin| matches!(pin.cause, Cause::Composite { .. }));
    let Some(pin) = unit.nodes.iter().find_map(is_inside) else { return true };
    let Cause::Composite { pattern, len, .. } = &pin.cause else { return true };
    (unit.target, unit.pattern.as_ref(), unit.nodes.len()) == (pin.target, Some(pattern), *len)
        && unit.nodes.iter().all(|&id| pins[id].as_ref() == Some(pin))
}
