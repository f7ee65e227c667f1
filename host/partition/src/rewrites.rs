//! `backend-rewrites` lets a backend put a graph of its own in the place of a node or a match.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Inliner, Node, NodeId, Origin, Size, Table, ValueId};
use tenon_manager::{Backend, Fragment};
use tenon_ops::Item;
use tenon_passes::PassContext;
use tenon_plugin_api::abi;
use tenon_plugin_api::sdk::FreeGraph;

use crate::abi::{free_sizes, group, view};
use crate::annotate::annotate;
use crate::bans::Bans;
use crate::decompose::{Offer, offer, offer_parts, parts_of};
use crate::error::Result;
use crate::patterns::match_patterns;
use crate::pin::{Cause, Pin, Pins};
use crate::place::cover;
use crate::policy::Policy;
use crate::unit::{Unit, places};

/// The rewrites that were made of nodes with free sizes. A backend gave them for the hints alone.
pub(crate) struct Rewritten {
    /// The graph before them.
    view: FreeGraph,
    answers: Vec<(Backend, abi::Group, String)>,
}

impl Rewritten {
    /// Fails unless each backend gives the same rewrite at these values of the symbols.
    pub fn confirm(&self, symbols: &[i64]) -> Result<()> {
        self.view.at(symbols, |view| {
            for (backend, group, text) in &self.answers {
                if backend.rewrite(view, group)?.as_ref() != Some(text) {
                    return Err(tenon_plugin_api::error!(
                        "{} now wants another rewrite",
                        backend.name()
                    )
                    .into());
                }
            }
            Ok(())
        })
    }
}

/// Makes each rewrite whose nodes would otherwise go to no earlier backend, and whose own backend
/// takes all of the replacement. That is pinned to it.
pub(crate) fn rewrite(
    graph: &mut Graph,
    pins: Pins,
    policy: &Policy,
    bans: &Bans,
    cx: &PassContext,
) -> Result<(Pins, Option<Rewritten>)> {
    let rewriters =
        Vec::from_iter(policy.targets().filter(|(_, backend)| backend.gives_rewrites()));
    if rewriters.is_empty() {
        return Ok((pins, None));
    }
    let (view, mut units) = (view(graph)?, match_patterns(graph, policy, cx)?);
    let accepted = annotate(graph, &view, &pins, units.clone(), policy, bans)?.candidates;
    let places = places(&cover(graph, &accepted, &pins, policy));
    let is_open = |id: NodeId, unit: &Unit| -> Result<bool> {
        if let Some(pin) = &pins[id] {
            return Ok(pin.target == unit.target && matches!(pin.cause, Cause::Rule(_)));
        }
        if let Some(measured) = policy.preference(&graph[id]) {
            return Ok(measured == unit.target);
        }
        for (earlier, _) in policy.targets().filter(|&(target, _)| target < unit.target) {
            if places[id] == earlier
                || matches!(offer(graph, &graph[id], earlier, policy, bans)?, Offer::Accepted(_))
            {
                return Ok(false);
            }
        }
        Ok(true)
    };
    units.extend(rewriters.iter().flat_map(|it| graph.node_ids().map(|id| Unit::single(it.0, id))));
    units.sort_by_key(|unit| (unit.target, Reverse(unit.nodes.len())));

    let (mut taken, mut answers) = (Table::<NodeId, bool>::default(), Vec::new());
    let mut replacements = FxHashMap::default();
    for unit in units {
        let Some(&(_, backend)) = rewriters.iter().find(|it| it.0 == unit.target) else { continue };
        if unit.nodes.iter().any(|&id| taken[id]) {
            continue;
        }
        let group = group(unit.pattern.as_deref(), &unit.nodes);
        let Some(text) = backend.rewrite(&view, &group)? else { continue };
        if !unit
            .nodes
            .iter()
            .try_fold(true, |all, &id| Ok::<_, crate::Error>(all && is_open(id, &unit)?))?
        {
            continue;
        }
        let (stand_in, name) = (stand_in(graph, &unit), format!("{}.rewrite", backend.name()));
        let parts = replacement(graph, &stand_in, &text).map_err(|why| {
            tenon_plugin_api::error!(
                "{}: the rewrite that `{}` gives: {why}",
                stand_in.origin,
                backend.name()
            )
        })?;
        let parts = match offer_parts(parts, unit.target, policy, bans)? {
            Offer::Accepted(parts) if cx.allow_rewrite(&name, &stand_in.origin) => parts,
            Offer::Declined(why) => {
                tracing::debug!(
                    "{}: `{}` declines its own rewrite at {why}",
                    stand_in.origin,
                    backend.name()
                );
                continue;
            }
            _ => continue,
        };
        if unit.nodes.iter().any(|&id| graph.has_free_sizes(&graph[id])) {
            match policy.stands_alone {
                true => unit.nodes.iter().for_each(|&id| pin_sizes(graph, &graph[id])),
                false => answers.push((backend.clone(), group, text)),
            }
        }
        unit.nodes.iter().for_each(|&id| taken[id] = true);
        replacements.insert(unit.root(), (unit.target, stand_in, parts));
    }
    let rewritten = (!answers.is_empty())
        .then(|| Rewritten { view: FreeGraph::new(view, free_sizes(graph)), answers });

    let (ids, nodes, mut new_pins) = (graph.node_ids(), graph.take_nodes(0), Pins::default());
    let mut inliner = Inliner::new(graph);
    for (id, node) in ids.zip(nodes) {
        let (start, mut pin) = (inliner.graph.nodes().len(), pins[id].clone());
        if let Some((target, stand_in, parts)) = replacements.remove(&id) {
            pin.get_or_insert(Pin { target, cause: Cause::Decomposition });
            inliner.splice(&parts, &stand_in.inputs, &stand_in.outputs);
        } else if !taken[id] {
            inliner.push(node);
        }
        inliner.graph.node_ids().skip(start).for_each(|new| new_pins[new].clone_from(&pin));
    }
    inliner.finish();
    Ok((new_pins, rewritten))
}

/// One node with a unit's operands from outside, its results and all its origins.
fn stand_in(graph: &Graph, unit: &Unit) -> Node {
    let (nodes, root) = (|| unit.nodes.iter().map(|&id| &graph[id]), &graph[unit.root()]);
    let is_outer =
        |&value: &ValueId| graph.producer(value).is_none_or(|id| !unit.nodes.contains(&id));
    let inputs =
        Vec::from_iter(nodes().flat_map(|node| node.inputs.iter().copied()).filter(is_outer));
    let mut names = Vec::from_iter(nodes().flat_map(|node| node.origin.names.iter().cloned()));
    names.dedup();
    let origin = Origin { op: graph[unit.nodes[0]].origin.op.clone(), names };
    Node { origin, ..Node::new(&root.op, inputs, &*root.outputs) }
}

fn replacement(graph: &Graph, stand_in: &Node, text: &str) -> Result<Graph> {
    let fragment = Fragment::parse(text)?;
    let wanted = Vec::from_iter(stand_in.outputs.iter().map(|&output| graph.hint(output).clone()));
    let parts = parts_of(graph, stand_in, |b, operands| {
        let operands = operands.iter().copied().map(Item::Tensor).collect();
        fragment.build(b, operands, Ok, &wanted).map(Some)
    })?;
    let parts = parts.expect("a fragment always has results");
    // The results may follow the free sizes in another way than those that they replace.
    for (&new, &old) in parts.outputs.iter().zip(&stand_in.outputs) {
        parts.sizes(new).iter().zip(graph.sizes(old)).for_each(|(new, old)| _ = new.equals(old));
    }
    Ok(parts)
}

fn pin_sizes(graph: &Graph, node: &Node) {
    node.inputs.iter().for_each(|&input| graph.pin(input));
    node.all_attrs(Size::pin);
}
