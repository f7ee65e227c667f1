//! What is known of values' contents while a graph is being lowered.

use rustc_hash::FxHashMap;
use tenon_ir::{Def, Graph, Id, NodeId, Table, Tensor, ValueId};
use tenon_plugin_api::Result;

use super::evaluate_node;

/// Evaluates constant expressions on demand, and records which inputs a lowering looked into.
///
/// It does not depend on constant folding, so shapes resolve whatever passes are disabled.
#[derive(Default)]
pub struct Values {
    /// The contents of inputs, which lowerings may read at the price of a guard.
    offered: FxHashMap<ValueId, Tensor>,
    guards: Vec<ValueId>,
    evaluated: FxHashMap<ValueId, Tensor>,
    /// Whether each of the first `classified` nodes depends on constants alone.
    constant: Table<NodeId, bool>,
    classified: usize,
    /// How often the node has run before in this run, if it is lowered for one use alone. Only
    /// then may it draw random numbers.
    pub(super) turn: Option<u64>,
}

impl Values {
    /// For a node that is lowered anew each time it runs, and has run `turn` times in this run.
    pub(super) fn for_turn(turn: u64) -> Self {
        Self { turn: Some(turn), ..Self::default() }
    }

    /// Lets lowerings read the contents that an input has in this run.
    pub fn offer(&mut self, input: ValueId, contents: Tensor) {
        self.offered.insert(input, contents);
    }

    /// The offered inputs that were read. The graph holds only for runs with the same contents.
    pub fn guards(&self) -> &[ValueId] {
        &self.guards
    }

    /// Whether a value depends on constants alone.
    pub fn is_constant(&mut self, graph: &Graph, value: ValueId) -> bool {
        for id in (self.classified..graph.nodes().len()).map(NodeId::new) {
            self.constant[id] = graph[id].inputs.iter().all(|&input| self.lookup(graph, input));
        }
        self.classified = graph.nodes().len();
        self.lookup(graph, value)
    }

    /// The contents of a value that depends on constants alone.
    pub fn constant(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Tensor>> {
        if !self.is_constant(graph, value) {
            return Ok(None);
        }
        let mut pending = vec![value];
        while let Some(&top) = pending.last() {
            let Some(id) = graph.producer(top).filter(|_| !self.evaluated.contains_key(&top))
            else {
                pending.pop();
                continue;
            };
            let node = &graph[id];
            match node
                .inputs
                .iter()
                .map(|&input| self.get(graph, input))
                .collect::<Option<Vec<_>>>()
            {
                Some(inputs) => {
                    let results = evaluate_node(node, &inputs)?;
                    self.evaluated.extend(node.outputs.iter().copied().zip(results));
                }
                None => pending.extend(&node.inputs),
            }
        }
        Ok(self.get(graph, value))
    }

    /// Like [`constant`](Self::constant), but also reads an offered input, and records the guard.
    pub fn known(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Tensor>> {
        if graph.ty(value).elements() == 0 {
            return Tensor::zeros(graph.ty(value).clone()).map(Some);
        }
        let Some(contents) = self.offered.get(&value) else { return self.constant(graph, value) };
        self.guards.push(value);
        contents.detached().map(Some)
    }

    fn lookup(&self, graph: &Graph, value: ValueId) -> bool {
        match graph[value].def {
            Def::Constant(_) => true,
            Def::Output(node, _) => self.constant[node],
            Def::Input | Def::Absent => false,
        }
    }

    fn get(&self, graph: &Graph, value: ValueId) -> Option<Tensor> {
        graph.constant(value).or_else(|| self.evaluated.get(&value)).cloned()
    }
}
