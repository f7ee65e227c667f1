//! Finds, when a model opens, the faults that every run of it would meet.
//!
//! A node whose operands all have known types is lowered as a run would lower it. Any other node gets
//! its operator's check of the constants alone. A body is entered only if it is certain to run.

use tenon_ir::{Graph, Id, Node, NodeId, Table, Tensor, TensorType, Type, ValueId};
use tenon_ops::{Item, Lowering, Values, check_constants, elements};

use crate::Result;
use crate::specialize::{chosen_branch, runs_alone, truth};

/// Constant expressions on tensors up to this size are evaluated, to see whether they fail. Larger
/// ones are weights, which planning folds once.
const SMALL_BYTES: usize = 1 << 10;

/// What stands for a value in the lowered graph, or `None` if only a run can tell its type.
type Operand = Option<Item>;

/// Fails if the model's attributes, constants and fixed input shapes are wrong whatever it is given.
/// The graph must have no dead nodes.
pub fn check_model(model: &Graph) -> Result<()> {
    if model.opset.is_none() {
        return Ok(());
    }
    let input = |&input: &ValueId| {
        let ty = &model[input].ty;
        ty.as_static().filter(|_| !is_declared_scalar(ty)).cloned()
    };
    lowered_outputs(model, model.inputs.iter().map(input)).map(drop)
}

/// The type of each output that follows from those of the inputs, of which some may be unknown.
pub(crate) fn lowered_outputs(
    model: &Graph,
    inputs: impl Iterator<Item = Option<TensorType>>,
) -> Result<Vec<Option<TensorType>>> {
    let mut checker = Checker::default();
    let inputs = inputs.map(|ty| Some(Item::Tensor(checker.lowered.add_input("", ty?)))).collect();
    let outputs = checker.check_graph(model, inputs)?;
    let ty = |output| match output {
        Some(Item::Tensor(value)) => Some(checker.lowered.ty(value).clone()),
        _ => None,
    };
    Ok(outputs.into_iter().map(ty).collect())
}

/// Whether an input is declared with no axes. A run may still give it axes of size 1.
pub fn is_declared_scalar(ty: &Type) -> bool {
    ty.as_static().is_some_and(|ty| ty.rank() == 0)
}

#[derive(Default)]
struct Checker {
    lowered: Graph,
    values: Values,
    /// Which results of lowered nodes are small constants, and have been evaluated.
    evaluated: Table<ValueId, bool>,
}

impl Checker {
    /// Checks a graph that is certain to run, and gives what is known of its outputs.
    fn check_graph(&mut self, graph: &Graph, inputs: Vec<Operand>) -> Result<Vec<Operand>> {
        let opset = graph.opset.expect("a body has the form of its model");
        let mut operands = Table::<ValueId, Operand>::default();
        for value in graph.value_ids() {
            if let Some(tensor) = graph.constant(value) {
                operands[value] = Some(Item::Tensor(self.lowered.add_constant("", tensor.clone())));
            } else if graph.is_absent(value) {
                operands[value] = Some(Item::None);
            }
        }
        graph.inputs.iter().zip(inputs).for_each(|(&input, operand)| operands[input] = operand);
        for node in graph.nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|&input| operands[input].clone()).collect();
            let results = match node.bodies.is_empty() {
                true => self.check_node(node, opset, inputs)?,
                false => self.check_bodies(node, &inputs)?,
            };
            node.outputs.iter().zip(results).for_each(|(&output, known)| operands[output] = known);
        }
        Ok(graph.outputs.iter().map(|&output| operands[output].clone()).collect())
    }

    /// Gives the node's results, or none if only a run can tell their types.
    fn check_node(
        &mut self,
        node: &Node,
        opset: u32,
        inputs: Vec<Operand>,
    ) -> Result<Vec<Operand>> {
        let can_lower = inputs.iter().all(Option::is_some) && !runs_alone(node, || false);
        let inputs: Vec<_> = inputs.into_iter().map(Option::unwrap_or_default).collect();
        let (first_new, mut results) = (self.lowered.nodes().len(), None);
        if can_lower {
            results = Lowering::lower(&mut self.lowered, &mut self.values, node, opset, &inputs)?;
        }
        check_constants(&mut self.lowered, &mut self.values, node, opset, &inputs)?;
        self.evaluate_small_constants(first_new)?;
        Ok(results.into_iter().flatten().map(Some).collect())
    }

    fn evaluate_small_constants(&mut self, first: usize) -> Result<()> {
        let graph = &self.lowered;
        for node in (first..graph.nodes().len()).map(|index| &graph[NodeId::new(index)]) {
            let is_small = |&value: &ValueId| graph.ty(value).byte_size() <= SMALL_BYTES;
            let is_at_hand = |&x: &ValueId| self.evaluated[x] || graph.constant(x).is_some();
            let is_cheap = node.inputs.iter().all(|x| is_at_hand(x) && is_small(x))
                && node.outputs.iter().all(is_small);
            for &output in node.outputs.iter().filter(|_| is_cheap) {
                self.values.constant(graph, output)?;
                self.evaluated[output] = true;
            }
        }
        Ok(())
    }

    /// Checks the branch that a constant condition chooses, or the body of a loop that constants
    /// send into its first turn.
    fn check_bodies(&mut self, node: &Node, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (operands, captures) = inputs.split_at(inputs.len() - node.captures());
        let in_node = |error: tenon_plugin_api::Error| error.context(&node.origin);
        match (&*node.op, operands) {
            ("If", [condition]) => {
                let Some(condition) = self.contents(condition)? else { return Ok(Vec::new()) };
                let branch = chosen_branch(node, &condition).map_err(in_node)?;
                self.check_body(&node.bodies[branch].graph, captures)
            }
            ("Loop", [limit, condition, ..]) => {
                let is_positive =
                    |limit: Tensor| matches!(elements::<i64>(&limit)[..], [turns] if turns > 0);
                let is_true = |condition: Tensor| truth(&condition).unwrap_or(false);
                let starts = (*limit == Some(Item::None)
                    || self.contents(limit)?.is_some_and(is_positive))
                    && (*condition == Some(Item::None)
                        || self.contents(condition)?.is_some_and(is_true));
                if starts {
                    self.check_body(&node.bodies[0].graph, captures)?;
                }
                Ok(Vec::new())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn check_body(&mut self, body: &Graph, captures: &[Operand]) -> Result<Vec<Operand>> {
        let mut body = body.clone();
        body.remove_dead_nodes();
        let mut inputs = vec![None; body.inputs.len() - captures.len()];
        inputs.extend_from_slice(captures);
        self.check_graph(&body, inputs)
    }

    fn contents(&mut self, operand: &Operand) -> Result<Option<Tensor>> {
        let &Some(Item::Tensor(value)) = operand else { return Ok(None) };
        Ok(self.values.constant(&self.lowered, value)?)
    }
}
