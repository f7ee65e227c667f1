//! `annotate-target` asks every backend about every node and match, and keeps all the answers.

use serde::Serialize;
use tenon_ir::{Graph, NodeId};
use tenon_plugin_api::abi;

use crate::abi::group;
use crate::bans::Bans;
use crate::error::Result;
use crate::pin::{Cause, Pins};
use crate::policy::Policy;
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
