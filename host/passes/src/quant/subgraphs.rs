//! Finds the float subgraphs that run from dequantises to quantises.
//!
//! Walking back from each quantise in turn would visit shared nodes again and again. So one sweep
//! forwards finds what such a walk would meet, and one backwards collects the nodes.

use rustc_hash::FxHashSet;
use tenon_ir::{Graph, Id, Node, NodeId, Table, ValueId};
use tenon_ops::{AffineType, Role, quant_rule};
use tenon_plugin_api::ops::{DequantizeLinear, QuantizeLinear};

use super::boundary::{affine_type, is_float, require_usable};
use super::notes::{give_up, note};
use super::table::may_be_tabled;
use crate::{PassContext, Result};

/// The subgraphs in which every operator has a rule. Those that share a node count as one.
#[derive(Default)]
pub struct Subgraphs {
    /// For each node in one, closing quantises included, a node that stands for the subgraph.
    pub of: Table<NodeId, Option<NodeId>>,
    /// The type that a value may be rounded to, because all its users would do the same.
    pub closing: Table<ValueId, Option<AffineType>>,
    /// Whether a value is used outside the subgraphs.
    pub escapes: Table<ValueId, bool>,
}

/// What a walk back from a float value meets.
#[derive(Clone, Copy, Default)]
struct Reach {
    dequantize: bool,
    /// A float that is neither constant nor dequantised.
    float: Option<ValueId>,
    /// A node with no rule.
    obstacle: Option<NodeId>,
}

impl Reach {
    fn join(self, other: Self) -> Self {
        Self {
            dequantize: self.dequantize || other.dequantize,
            float: self.float.or(other.float),
            obstacle: self.obstacle.or(other.obstacle),
        }
    }

    fn is_clear(self) -> bool {
        self.dequantize && self.float.is_none() && self.obstacle.is_none()
    }
}

impl Subgraphs {
    /// Finds them, and reports those that are left in float.
    pub fn find(graph: &Graph, cx: &PassContext) -> Result<Self> {
        let reaches = sweep(graph);
        report(graph, cx, &reaches)?;
        let mut found = Self::default();
        let mut parents: Vec<_> = graph.node_ids().collect();
        let (mut needed, mut used) = (Table::<_, bool>::default(), Table::<_, bool>::default());
        for &output in &graph.outputs {
            (found.escapes[output], used[output]) = (true, true);
        }
        for id in graph.node_ids().rev() {
            let node = &graph[id];
            let closes = node.outputs.iter().any(|&output| !is_float(graph, output));
            let is_inside =
                !node.is::<DequantizeLinear>() && reaches[id].is_clear() && (closes || needed[id]);
            let closing = is_inside.then(|| found.passed_back(graph, node, &used)).flatten();
            found.of[id] = is_inside.then_some(id);
            for &input in node.inputs.iter().filter(|&&input| is_float(graph, input)) {
                let agrees = !used[input] || found.closing[input] == closing;
                found.closing[input] = closing.clone().filter(|_| agrees);
                found.escapes[input] |= !is_inside;
                used[input] = true;
                let producer = graph.producer(input).filter(|_| is_inside);
                if let Some(producer) = producer.filter(|&it| !graph[it].is::<DequantizeLinear>()) {
                    needed[producer] = true;
                    let (joined, own) = (root(&mut parents, producer), root(&mut parents, id));
                    parents[joined.index()] = own;
                }
            }
        }
        graph.node_ids().for_each(|id| found.of[id] = found.of[id].map(|_| root(&mut parents, id)));
        Ok(found)
    }

    /// The type that a node's operands may be rounded to.
    fn passed_back(
        &self,
        graph: &Graph,
        node: &Node,
        used: &Table<ValueId, bool>,
    ) -> Option<AffineType> {
        if node.is::<QuantizeLinear>() {
            return affine_type(graph, node).ok().filter(|ty| ty.as_bytes().is_some());
        }
        quant_rule(node).filter(|rule| rule.role == Role::Selects)?;
        self.closing_of(node.outputs.iter().filter(|&&output| used[output]))
    }

    /// The closing type that all of `values` have.
    pub fn closing_of<'a>(
        &self,
        mut values: impl Iterator<Item = &'a ValueId>,
    ) -> Option<AffineType> {
        let first = &self.closing[*values.next()?];
        values.all(|&value| self.closing[value] == *first).then(|| first.clone())?
    }
}

/// The node that stands for the set which holds `id`.
fn root(parents: &mut [NodeId], mut id: NodeId) -> NodeId {
    while parents[id.index()] != id {
        parents[id.index()] = parents[parents[id.index()].index()];
        id = parents[id.index()];
    }
    id
}

/// What a walk back from each node meets, itself included.
fn sweep(graph: &Graph) -> Table<NodeId, Reach> {
    let mut reaches = Table::<NodeId, Reach>::default();
    for id in graph.node_ids() {
        let node = &graph[id];
        let floats = node.inputs.iter().filter(|&&input| is_float(graph, input));
        let reach = |&input: &ValueId| match graph.producer(input) {
            Some(producer) => reaches[producer],
            None if graph.constant(input).is_some() => Reach::default(),
            None => Reach { float: Some(input), ..Reach::default() },
        };
        let mut reach = floats.map(reach).fold(Reach::default(), Reach::join);
        if node.is::<DequantizeLinear>() {
            reach = Reach { dequantize: true, ..Reach::default() };
        } else if !reach.dequantize {
            reach.float = reach.float.or(node.outputs.first().copied());
        }
        if reach.dequantize && reach.obstacle.is_none() && obstacle(graph, node).is_some() {
            reach.obstacle = Some(id);
        }
        reaches[id] = reach;
    }
    reaches
}

/// Why no rule can be asked about a node.
fn obstacle(graph: &Graph, node: &Node) -> Option<String> {
    let checked = if node.is::<QuantizeLinear>() || node.is::<DequantizeLinear>() {
        affine_type(graph, node).map(drop)
    } else if quant_rule(node).is_some() || may_be_tabled(graph, node) {
        require_usable(graph, node)
    } else {
        return Some(format!("{} has no rule for quantised operands", node.op));
    };
    checked.err().map(|error| error.to_string())
}

/// Says why each quantise that has a dequantise behind it closes no subgraph.
fn report(graph: &Graph, cx: &PassContext, reaches: &Table<NodeId, Reach>) -> Result<()> {
    let mut reported = FxHashSet::default();
    for id in graph.node_ids().filter(|&id| graph[id].is::<QuantizeLinear>()) {
        match reaches[id] {
            Reach { dequantize: true, float: Some(float), .. } => {
                let name = match (&*graph[float].name, graph.producer(float)) {
                    ("", Some(producer)) => graph[producer].name(),
                    (name, _) => name,
                };
                let reason = format!("its subgraph reads `{name}`, which is not quantised");
                note(cx, &graph[id].origin, &reason);
            }
            Reach { obstacle: Some(id), .. } if reported.insert(id) => {
                give_up(cx, &graph[id].origin, &obstacle(graph, &graph[id]).unwrap_or_default())?;
            }
            _ => {}
        }
    }
    Ok(())
}
