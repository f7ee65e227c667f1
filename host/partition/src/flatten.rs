//! Prepares a graph for placement: inlines what is nested, and pins the nodes whose place is given.

use tenon_ir::{Graph, Inliner, Layout, Name, Node};
use tenon_passes::PassContext;
use tenon_plugin_api::ops::Reorder;

use crate::bans::Bans;
use crate::pin::{Cause, Pin, Pins};
use crate::policy::{Policy, Target};

/// Leaves only live core operators on plain values.
pub(crate) fn flatten(graph: &mut Graph, policy: &Policy, bans: &Bans, cx: &PassContext) -> Pins {
    graph.inline(&|node| owner(node, policy).is_none());
    drop_layouts(graph);
    graph.remove_dead_nodes();
    let nodes = graph.take_nodes(0);
    let mut inliner = Inliner::new(graph);
    let uses_patterns = cx.is_enabled("match-patterns");
    let mut claims = Vec::new();
    for (index, mut node) in nodes.into_iter().enumerate() {
        let owner = owner(&node, policy);
        let Some(mut body) = node.bodies.pop() else {
            inliner.push(node);
            claims.push(None);
            continue;
        };
        body.graph.inline(&|_| true);
        body.graph.remove_dead_nodes();
        inliner.splice(&body.graph, &node.inputs, &node.outputs);
        let len = body.graph.nodes().len();
        let claim = owner
            .filter(|&(target, _)| uses_patterns && may_claim(target, &body.graph, policy, bans));
        let claim = claim.map(|(target, pattern)| Pin {
            target,
            cause: Cause::Composite { pattern, index, len },
        });
        claims.extend(std::iter::repeat_n(claim, len));
    }
    inliner.finish();
    graph.remove_unused_values();
    graph.value_ids().for_each(|value| graph[value].layout = Layout::plain());

    let mut pins = Pins::default();
    for (id, claim) in graph.node_ids().zip(claims) {
        let rule = policy.rule_for(&graph[id]);
        pins[id] = claim.or(rule.map(|(rule, target)| Pin { target, cause: Cause::Rule(rule) }));
    }
    pins
}

/// The backend and the pattern that a composite is named after.
fn owner(node: &Node, policy: &Policy) -> Option<(Target, Name)> {
    let name = node.composite_name()?;
    let (backend, pattern) = name.split_once('.')?;
    let target = policy.target(backend).filter(|&target| target != Target::REFERENCE)?;
    Some((target, pattern.into()))
}

/// Whether a composite may stay whole: a rule or a ban on one of its nodes dissolves it.
fn may_claim(target: Target, body: &Graph, policy: &Policy, bans: &Bans) -> bool {
    let is_free = |node| {
        policy.rule_for(node).is_none_or(|(_, place)| place == target)
            && bans.reason(policy.name(target), body, node).is_none()
    };
    body.nodes().iter().all(is_free)
}

/// Removes the layouts and the copies that an earlier placement made, from a flat graph.
pub fn drop_layouts(graph: &mut Graph) {
    let nodes = graph.take_nodes(0);
    let mut inliner = Inliner::new(graph);
    for node in nodes {
        if node.is::<Reorder>() {
            inliner.alias(node.outputs[0], node.inputs[0]);
        } else {
            inliner.push(node);
        }
    }
    inliner.finish();
    graph.value_ids().for_each(|value| graph[value].layout = Layout::plain());
}
