//! The groups of nodes that the passes hand to each other.

use rustc_hash::FxHashMap;
use tenon_ir::{Layout, Name, NodeId, Table, ValueId};

use crate::policy::Target;

/// What a backend takes whole: a single node, or a match of one of its patterns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unit {
    pub target: Target,
    pub pattern: Option<Name>,
    /// In the pattern's order. Only the last one's results are used outside the unit.
    pub nodes: Vec<NodeId>,
    /// Once it is accepted, the time that its backend expects, as a multiple of that on `cpu`.
    pub cost: f32,
}

impl Unit {
    pub fn single(target: Target, node: NodeId) -> Self {
        Self { target, pattern: None, nodes: vec![node], cost: 1. }
    }

    /// The last node. Units that are sorted by it can be run in that order.
    pub fn root(&self) -> NodeId {
        *self.nodes.last().expect("a unit has a node")
    }
}

/// The units that one backend compiles together.
pub(crate) struct Region {
    pub target: Target,
    /// In an order that can be run.
    pub units: Vec<Unit>,
    /// The layout in which it sees an input. That may be another name for the value's own memory.
    pub views: FxHashMap<ValueId, Layout>,
}

impl Region {
    /// A region of one or more units that have one target.
    pub fn new(units: Vec<Unit>) -> Self {
        Self { target: units[0].target, units, views: Default::default() }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.units.iter().flat_map(|unit| &unit.nodes).copied()
    }
}

/// Where each node is.
pub(crate) fn places<'a>(units: impl IntoIterator<Item = &'a Unit>) -> Table<NodeId, Target> {
    let mut places = Table::filled(Target::REFERENCE);
    for unit in units {
        unit.nodes.iter().for_each(|&id| places[id] = unit.target);
    }
    places
}
