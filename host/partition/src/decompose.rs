//! `decompose` offers a compound operator's decomposition to the backends that decline it whole.
//! `qnn-canonicalize` does the same for quantised operators.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Id, Inliner, Node, NodeId, Table, ValueId};
use tenon_manager::Backend;
use tenon_ops::{Builder, Dependence, Values};
use tenon_passes::quant::is_quantized;
use tenon_passes::{PassContext, fold_compact};

use crate::abi::view;
use crate::annotate::{Annotations, annotate, check};
use crate::bans::Bans;
use crate::error::Result;
use crate::patterns::match_patterns;
use crate::pin::{Cause, Pin, Pins};
use crate::place::cover;
use crate::policy::{Policy, Target};
use crate::unit::{Unit, places};

/// How often the parts of a decomposition may be decomposed in turn.
const MAX_DEPTH: usize = 8;

/// For a node that stays whole and a backend, what that backend declines in its decomposition.
pub(crate) type Obstacles = FxHashMap<(NodeId, Target), String>;

/// The side tables that [`decompose`] takes, and returns for the nodes' new ids.
pub(crate) struct NodeTables {
    pub pins: Pins,
    pub obstacles: Obstacles,
}

pub(crate) enum Offer {
    Accepted(Graph),
    Declined(String),
    /// The backend would rather leave the node to the next one.
    Unwanted,
    NotCompound,
}

/// Gives each chosen compound node to the first backend that takes it whole, in a match, or in
/// parts. The parts are pinned, so that they stay together.
pub(crate) fn decompose(
    graph: &mut Graph,
    chosen: &dyn Fn(&Node) -> bool,
    tables: NodeTables,
    policy: &Policy,
    bans: &Bans,
    cx: &PassContext,
) -> Result<NodeTables> {
    if !graph.nodes().iter().any(chosen) {
        return Ok(tables);
    }
    let NodeTables { pins: old_pins, obstacles: mut old_obstacles } = tables;
    let matches = match_patterns(graph, policy, cx)?;
    let answers = annotate(graph, &view(graph)?, &old_pins, matches, policy, bans)?;
    let units = cover(graph, &answers.candidates, &old_pins, policy);
    let places = places(&units);
    // A node that a cost hint has placed stays whole.
    let mut is_hinted = Table::<NodeId, bool>::default();
    let cheap = units.iter().filter(|unit| unit.cost < 1.);
    let dear = answers.candidates.iter().filter(|it| it.cost > 1. && it.target < places[it.root()]);
    cheap.chain(dear).flat_map(|unit| &unit.nodes).for_each(|&id| is_hinted[id] = true);
    let (mut pins, mut obstacles) = (Pins::default(), Obstacles::default());
    let ids = graph.node_ids();
    let nodes = graph.take_nodes(0);
    let mut inliner = Inliner::new(graph);
    for (id, node) in ids.zip(nodes) {
        let mut pin = old_pins[id].clone();
        let has_kernel = policy.kernel_of(&node).is_some_and(|it| !it.spec().prefer_decomposition);
        let is_settled = policy.preference(&node) == Some(places[id])
            || (has_kernel || is_hinted[id]) && pin.is_none();
        let is_open = |&target: &Target| {
            target < places[id]
                && !is_settled
                && old_pins[id]
                    .as_ref()
                    .is_none_or(|pin| pin.target == target && matches!(pin.cause, Cause::Rule(_)))
        };
        let targets = || policy.targets().map(|(target, _)| target);
        let mut declined: Vec<_> =
            targets().filter_map(|to| Some((to, old_obstacles.remove(&(id, to))?))).collect();
        let mut parts = None;
        for target in targets().filter(|target| chosen(&node) && is_open(target)) {
            match offer(inliner.graph, &node, target, policy, bans)? {
                Offer::NotCompound => break,
                Offer::Unwanted => {}
                Offer::Declined(obstacle) => declined.push((target, obstacle)),
                Offer::Accepted(accepted) => {
                    pin.get_or_insert(Pin { target, cause: Cause::Decomposition });
                    parts = Some(accepted);
                    break;
                }
            }
        }
        let start = inliner.graph.nodes().len();
        match &parts {
            Some(parts) => inliner.splice(parts, &node.inputs, &node.outputs),
            None => inliner.push(node),
        }
        for new in (start..inliner.graph.nodes().len()).map(NodeId::new) {
            pins[new].clone_from(&pin);
            if parts.is_none() {
                obstacles.extend(declined.drain(..).map(|(to, why)| ((new, to), why)));
            }
        }
    }
    inliner.finish();
    Ok(NodeTables { pins, obstacles })
}

/// Adds to the reasons for declining a compound node what stopped its decomposition.
pub(crate) fn add_obstacles(annotations: &mut Annotations, obstacles: &Obstacles) {
    for (unit, reason) in annotations.refusals.iter_mut().filter(|it| it.0.pattern.is_none()) {
        if let Some(obstacle) = obstacles.get(&(unit.root(), unit.target)) {
            *reason += &format!(", and its decomposition stops at {obstacle}");
        }
    }
}

/// Decomposes a node, and then whatever parts the backend declines, until it accepts all.
pub(crate) fn offer(
    graph: &Graph,
    node: &Node,
    target: Target,
    policy: &Policy,
    bans: &Bans,
) -> Result<Offer> {
    let expands = policy.backend(target).is_none_or(Backend::expands_quantized);
    if is_quantized(node) && !expands {
        return Ok(Offer::Unwanted);
    }
    let Some(parts) = decomposition(graph, node)? else { return Ok(Offer::NotCompound) };
    offer_parts(parts, target, policy, bans)
}

/// Decomposes whatever nodes of a graph the backend declines, until it accepts all.
pub(crate) fn offer_parts(
    mut parts: Graph,
    target: Target,
    policy: &Policy,
    bans: &Bans,
) -> Result<Offer> {
    for _ in 0..MAX_DEPTH {
        let view = view(&parts)?;
        let (mut replacements, mut values) = (Vec::new(), Values::default());
        for id in parts.node_ids() {
            // With fixed sizes this part would be a constant. It may be computed anywhere.
            if values.dependence(&parts, parts[id].outputs[0]) == Dependence::Sizes {
                replacements.push(None);
                continue;
            }
            let unit = Unit::single(target, id);
            let Some(reason) = check(&parts, &view, &unit, policy, bans)? else {
                replacements.push(None);
                continue;
            };
            match decomposition(&parts, &parts[id])? {
                None => return Ok(Offer::Declined(format!("{}: {reason}", parts[id].op))),
                smaller => replacements.push(smaller),
            }
        }
        if replacements.iter().all(Option::is_none) {
            return Ok(Offer::Accepted(parts));
        }
        replace(&mut parts, replacements);
    }
    Ok(Offer::Declined(format!("it is over {MAX_DEPTH} levels deep")))
}

fn decomposition(graph: &Graph, node: &Node) -> Result<Option<Graph>> {
    if tenon_ops::hinted_operator(node).is_err() {
        return Ok(None);
    }
    parts_of(graph, node, |b, operands| {
        b.decompose(node, operands).map_err(|error| error.context(&node.origin))
    })
}

/// What `build` makes of a node, as a graph with one input for each operand. Constant operands are
/// constants in it too, and what is computed from them alone is folded: a backend may insist on
/// constant weights, and this pass runs after the others.
pub(crate) fn parts_of(
    graph: &Graph,
    node: &Node,
    build: impl FnOnce(&mut Builder, &[ValueId]) -> tenon_plugin_api::Result<Option<Vec<ValueId>>>,
) -> Result<Option<Graph>> {
    let mut parts = Graph::normal();
    let operand = |&value: &ValueId| {
        let input = parts.add_input(graph[value].name.clone(), graph[value].ty.clone());
        let constant = graph.constant(value).cloned();
        constant.map_or(input, |tensor| parts.add_constant(graph[value].name.clone(), tensor))
    };
    let operands: Vec<_> = node.inputs.iter().map(operand).collect();
    let Some(results) = build(&mut Builder::new(&mut parts, node.origin.clone()), &operands)?
    else {
        return Ok(None);
    };
    results.into_iter().for_each(|result| parts.add_output("", result));
    parts.remove_dead_nodes();
    fold_compact(&mut parts)?;
    Ok(Some(parts))
}

/// Puts a graph in the place of each node that has one.
fn replace(graph: &mut Graph, replacements: Vec<Option<Graph>>) {
    let nodes = graph.take_nodes(0);
    let mut inliner = Inliner::new(graph);
    for (node, replacement) in nodes.into_iter().zip(replacements) {
        match replacement {
            Some(body) => inliner.splice(&body, &node.inputs, &node.outputs),
            None => inliner.push(node),
        }
    }
    inliner.finish();
}
