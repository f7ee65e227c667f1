//! Holds the tensors of a graph's values while its nodes are walked, and frees those that are done.

use tenon_ir::{Graph, Table, Tensor, ValueId};
use tenon_ops::evaluate_node;
use tenon_passes::specialize::last_uses;
use tenon_plugin_api::Result;

/// The values of one run of a graph in normal form.
pub struct Values<'a> {
    graph: &'a Graph,
    tensors: Table<ValueId, Option<Tensor>>,
    last_uses: Table<ValueId, usize>,
    /// How many of the first nodes have been computed by `compute_until`.
    computed: usize,
    /// How many of the first nodes have given up their operands.
    released: usize,
}

impl<'a> Values<'a> {
    /// Starts with the graph's inputs and constants.
    pub fn new(graph: &'a Graph, inputs: &[Tensor]) -> Self {
        let (tensors, last_uses) = (Table::default(), last_uses(graph));
        let mut values = Self { graph, tensors, last_uses, computed: 0, released: 0 };
        values.set(&graph.inputs, inputs.to_vec());
        values
    }

    /// Stores the tensors of some values.
    pub fn set(&mut self, values: &[ValueId], tensors: Vec<Tensor>) {
        values.iter().zip(tensors).for_each(|(&value, tensor)| self.tensors[value] = Some(tensor));
    }

    /// The tensors of some values.
    pub fn get(&self, values: &[ValueId]) -> Vec<Tensor> {
        let tensor = |&value: &ValueId| self.tensors[value].as_ref().or(self.graph.constant(value));
        values.iter().map(|value| tensor(value).expect("producers come first").clone()).collect()
    }

    /// Runs on `reference` the nodes before position `end` that have not run yet.
    pub fn compute_until(&mut self, end: usize) -> Result<()> {
        while self.computed < end {
            let node = &self.graph.nodes()[self.computed];
            self.set(&node.outputs, evaluate_node(node, &self.get(&node.inputs))?);
            self.computed += 1;
        }
        Ok(())
    }

    /// Frees the operands that only nodes before position `start` read.
    pub fn release_before(&mut self, start: usize) {
        while self.released < start {
            for &input in &self.graph.nodes()[self.released].inputs {
                if self.last_uses[input] == self.released {
                    self.tensors[input] = None;
                }
            }
            self.released += 1;
        }
    }
}
