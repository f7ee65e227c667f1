//! What is known of values' contents while a graph is being lowered.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Def, Graph, Id, NodeId, Size, Table, Tensor, ValueId};
use tenon_plugin_api::Result;

use super::builder::tabulate;
use super::evaluate_node;
use super::size_arithmetic::{self, whole_numbers};

/// The most that a value's contents depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    /// They are the same in every run.
    #[default]
    Constants,
    /// They are the same in all runs that agree in their free sizes.
    Sizes,
    /// They depend on the contents of an input.
    Data,
}

/// Evaluates constant expressions on demand, and records which inputs a lowering looked into.
///
/// It does not depend on constant folding, so shapes resolve whatever passes are disabled.
#[derive(Default)]
pub struct Values {
    /// The contents of inputs, which lowerings may read at the price of a guard.
    offered: FxHashMap<ValueId, Tensor>,
    guards: Vec<ValueId>,
    evaluated: FxHashMap<ValueId, Tensor>,
    /// The elements of the small values that were asked about, where arithmetic could follow them.
    followed: FxHashMap<ValueId, Option<Vec<Size>>>,
    /// The values that depend on data, and whose inputs all have guards.
    guarded_sources: FxHashSet<ValueId>,
    /// What each of the first `classified` nodes depends on.
    dependences: Table<NodeId, Dependence>,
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

    /// What a value depends on.
    pub fn dependence(&mut self, graph: &Graph, value: ValueId) -> Dependence {
        for id in (self.classified..graph.nodes().len()).map(NodeId::new) {
            let own = if graph[id].free_attrs.is_empty() {
                Dependence::Constants
            } else {
                Dependence::Sizes
            };
            let operands = graph[id].inputs.iter().map(|&input| self.lookup(graph, input));
            self.dependences[id] = operands.fold(own, Ord::max);
        }
        self.classified = graph.nodes().len();
        self.lookup(graph, value)
    }

    /// The contents of a value that depends on constants alone.
    pub fn constant(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Tensor>> {
        match self.dependence(graph, value) {
            Dependence::Constants => self.evaluate(graph, value),
            _ => Ok(None),
        }
    }

    /// Runs the kernels that lead to a value, which pins any sizes that it depends on.
    fn evaluate(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Tensor>> {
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

    /// Like [`constant`](Self::constant), but also reads an offered input or a value that depends on
    /// sizes, and records the guards for that.
    pub fn known(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Tensor>> {
        if graph.is_empty(value) {
            return Tensor::zeros(graph.ty(value).clone()).map(Some);
        }
        if let Some(contents) = self.offered.get(&value) {
            self.guards.push(value);
            return contents.detached().map(Some);
        }
        match self.dependence(graph, value) {
            Dependence::Data => Ok(None),
            // Zero has two signs as a float, which sizes do not tell apart.
            Dependence::Sizes
                if !graph.hint(value).dtype.is_float()
                    && let Some(sizes) = self.follow(graph, value)? =>
            {
                tabulate(graph.ty(value).clone(), |index| sizes[index].pin()).map(Some)
            }
            _ => self.evaluate(graph, value),
        }
    }

    /// The elements of a value if they are whole numbers, with no size pinned. It must be
    /// [known](Self::known), or follow by simple arithmetic from small inputs of integers.
    pub fn sizes(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Vec<Size>>> {
        let is_computed = graph.producer(value).is_some() && !graph.is_empty(value);
        if !is_computed || self.dependence(graph, value) == Dependence::Constants {
            return Ok(self.known(graph, value)?.as_ref().and_then(as_sizes));
        }
        let sizes = self.follow(graph, value)?;
        if sizes.is_some() {
            self.guard_sources(graph, value);
        }
        Ok(sizes)
    }

    /// Records guards for the inputs that a value was followed from.
    fn guard_sources(&mut self, graph: &Graph, value: ValueId) {
        let mut pending = vec![value];
        while let Some(top) = pending.pop() {
            if self.lookup(graph, top) == Dependence::Data && self.guarded_sources.insert(top) {
                match graph.producer(top) {
                    Some(node) => pending.extend(&graph[node].inputs),
                    None => self.guards.push(top),
                }
            }
        }
    }

    /// Does the arithmetic that leads to a value on expressions.
    fn follow(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Vec<Size>>> {
        let mut pending = vec![value];
        while let Some(top) = pending.pop() {
            if self.followed.contains_key(&top) {
                continue;
            }
            let node = graph.producer(top).map(|id| &graph[id]);
            let is_new = |input: &&ValueId| !self.followed.contains_key(input);
            match node.filter(|_| self.lookup(graph, top) != Dependence::Constants) {
                _ if !size_arithmetic::may_hold_sizes(&graph[top].ty) => {
                    _ = self.followed.insert(top, None)
                }
                None => {
                    let contents = match self.offered.get(&top) {
                        Some(input) => Some(input.clone()).filter(|it| it.dtype().is_integer()),
                        None => self.constant(graph, top)?,
                    };
                    self.followed.insert(top, contents.as_ref().and_then(as_sizes));
                }
                Some(node) if node.inputs.iter().any(|input| is_new(&input)) => {
                    pending.push(top);
                    pending.extend(node.inputs.iter().filter(is_new));
                }
                Some(node) => {
                    let operands = node.inputs.iter().map(|input| self.followed[input].clone());
                    let results = operands
                        .collect::<Option<Vec<_>>>()
                        .and_then(|it| size_arithmetic::apply(graph, node, it));
                    let mut results = results.into_iter().flatten();
                    self.followed
                        .extend(node.outputs.iter().map(|&output| (output, results.next())));
                }
            }
        }
        Ok(self.followed[&value].clone())
    }

    fn lookup(&self, graph: &Graph, value: ValueId) -> Dependence {
        match graph[value].def {
            Def::Constant(_) => Dependence::Constants,
            Def::Output(node, _) => self.dependences[node],
            Def::Input | Def::Absent => Dependence::Data,
        }
    }

    fn get(&self, graph: &Graph, value: ValueId) -> Option<Tensor> {
        graph.constant(value).or_else(|| self.evaluated.get(&value)).cloned()
    }
}

fn as_sizes(tensor: &Tensor) -> Option<Vec<Size>> {
    Some(whole_numbers(tensor)?.into_iter().map(Size::from).collect())
}
