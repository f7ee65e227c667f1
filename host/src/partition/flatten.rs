//! Prepares a graph for placement: inlines what is nested, and pins the nodes whose place is given.

use tenon_ir::{Graph, Inliner, Layout, Name, Node, NodeId, Table};
use tenon_plugin_api::ops::Reorder;

use super::planner::Planner;
use super::policy::Target;

/// Holds a node to one backend.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pin {
    pub target: Target,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cause {
    /// The policy's rule with this index.
    Rule(usize),
    /// It is one of the `len` nodes of the `index`th node of the input, a `backend.pattern`.
    Composite { pattern: Name, index: usize, len: usize },
    /// It is part of a decomposition that the backend accepts.
    Decomposition,
}

pub(super) type Pins = Table<NodeId, Option<Pin>>;

impl Planner<'_> {
    /// Leaves only live core operators on plain values.
    pub(super) fn flatten(&self, graph: &mut Graph) -> Pins {
        graph.inline(&|node| self.owner(node).is_none());
        drop_layouts(graph);
        graph.remove_dead_nodes();
        let nodes = graph.take_nodes(0);
        let mut inliner = Inliner::new(graph);
        let mut claims = Vec::new();
        for (index, mut node) in nodes.into_iter().enumerate() {
            let owner = self.owner(&node);
            let Some(mut body) = node.bodies.pop() else {
                inliner.push(node);
                claims.push(None);
                continue;
            };
            body.graph.inline(&|_| true);
            body.graph.remove_dead_nodes();
            inliner.splice(&body.graph, &node.inputs, &node.outputs);
            let len = body.graph.nodes().len();
            let claim = owner.filter(|&(target, _)| self.may_claim(target, &body.graph));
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
            let rule = self.policy.rule_for(&graph[id]);
            pins[id] =
                claim.or(rule.map(|(rule, target)| Pin { target, cause: Cause::Rule(rule) }));
        }
        pins
    }

    /// The backend and the pattern that a composite is named after.
    fn owner(&self, node: &Node) -> Option<(Target, Name)> {
        let name = node.composite_name()?;
        let (backend, pattern) = name.split_once('.')?;
        let target = self.policy.target(backend).filter(|&target| target != Target::REFERENCE)?;
        Some((target, pattern.into()))
    }

    /// Whether a composite stays whole: rules, bans and disabled patterns all dissolve it.
    fn may_claim(&self, target: Target, body: &Graph) -> bool {
        let is_free = |node| {
            self.policy.rule_for(node).is_none_or(|(_, place)| place == target)
                && self.bans.reason(self.policy.name(target), body, node).is_none()
        };
        self.cx.is_enabled("match-patterns") && body.nodes().iter().all(is_free)
    }
}

/// Removes the copies that an earlier placement made.
fn drop_layouts(graph: &mut Graph) {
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
}
