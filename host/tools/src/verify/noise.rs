//! Runs a graph on `reference` with its rounding simulated by random noise (Monte Carlo
//! arithmetic). How far that moves a result is how far a right backend may be from it.
//!
//! Every float result moves by a small share of itself. So do the operands of a node that sums,
//! which moves each sum in proportion to its own terms, however much they cancel. A compound
//! operator runs as its decomposition, whose steps are rounded too. No operator is known by name.

use std::sync::LazyLock;

use tenon_ir::{DType, Graph, Node, Table, Tensor, ValueId};
use tenon_ops::{Builder, Kind, elements, evaluate_node, operator};
use tenon_passes::quant::is_quantized;
use tenon_plugin_api::ops::Cast;
use tenon_plugin_api::{Operator, Result};

use super::tolerance::{MARGIN, Tolerance};
use crate::values::Values;

/// A constant with at most this many elements, such as a bias, moves like any operand. Weights stay,
/// because moving what they multiply already moves every term.
const SMALL_CONSTANT: usize = 4096;

/// Up to here, f32 holds every whole number.
const LARGEST_EXACT: f64 = 16_777_216.;

/// Numbers between -1 and 1. Their count is prime, so that they line up with no tensor's rows.
static UNIFORM: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    (0..65_521).map(|_| 2. * random.f64() - 1.).collect()
});

/// The results of one run with noise.
pub struct Trial {
    /// The outputs.
    pub outputs: Vec<Tensor>,
    /// A hash of the whole numbers that were computed on the way, such as quantised tensors. Where
    /// it differs between trials, rounding has flipped one and the outputs have jumped.
    pub decisions: blake3::Hash,
}

/// The noise of one trial.
pub struct Noise {
    tolerance: Tolerance,
    random: fastrand::Rng,
    decisions: blake3::Hasher,
}

/// How far a value has been moved.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// It is as `reference` gives it.
    #[default]
    Exact,
    /// It depends on constants alone, so every backend is handed the same bits.
    Constant,
    /// It has had noise.
    Moved,
}

impl Noise {
    /// The same seed gives the same noise.
    pub fn new(tolerance: Tolerance, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { tolerance, random, decisions: blake3::Hasher::new() }
    }

    /// One trial of a whole graph in normal form.
    pub fn trial(mut self, graph: &Graph, inputs: &[Tensor]) -> Result<Trial> {
        let outputs = self.run(graph, inputs)?;
        Ok(self.finish(outputs))
    }

    /// Ends a trial that was [run](Self::run) in stages.
    pub fn finish(self, outputs: Vec<Tensor>) -> Trial {
        Trial { outputs, decisions: self.decisions.finalize() }
    }

    /// Counts a tensor among the trial's decisions, if it holds whole numbers.
    pub fn note(&mut self, tensor: &Tensor) {
        if is_whole(tensor) {
            self.decisions.update(tensor.bytes());
        }
    }

    /// The outputs of a graph in normal form.
    pub fn run(&mut self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut flat = graph.clone();
        flat.inline(&|_| true);
        self.walk(&flat, inputs, &[], true)
    }

    /// `states` are those of the inputs. A graph that is not `outermost` is a decomposition.
    fn walk(
        &mut self,
        graph: &Graph,
        inputs: &[Tensor],
        states: &[State],
        outermost: bool,
    ) -> Result<Vec<Tensor>> {
        let mut state = Table::<ValueId, State>::default();
        let constants = graph.value_ids().filter(|&value| graph.constant(value).is_some());
        constants.for_each(|value| state[value] = State::Constant);
        graph.inputs.iter().zip(states).for_each(|(&input, &given)| state[input] = given);
        let mut is_read = Table::<ValueId, bool>::default();
        graph.nodes().iter().flat_map(|node| &node.inputs).for_each(|&it| is_read[it] = true);
        let counts = outermost && graph.nodes().iter().any(|node| decides(graph, node));

        let mut values = Values::new(graph, inputs);
        for (position, node) in graph.nodes().iter().enumerate() {
            let operands = values.get(&node.inputs);
            values.release_before(position + 1);
            let states: Vec<_> = node.inputs.iter().map(|&input| state[input]).collect();
            let is_constant = states.iter().all(|&state| state == State::Constant);
            let (mut results, after) = if is_constant {
                (evaluate_node(node, &operands)?, State::Constant)
            } else if counts && let Some(results) = count_exactly(node, &operands)? {
                (results, State::Exact)
            } else {
                self.compute(graph, node, &operands, &states, outermost)?
            };
            if outermost && !is_constant && quantizes(graph, node) && is_read[node.outputs[0]] {
                results[0] = self.move_one_step(&results[0])?;
            }
            for (&output, result) in node.outputs.iter().zip(&results) {
                state[output] = after;
                if outermost && is_read[output] && !is_constant {
                    self.note(result);
                }
            }
            values.set(&node.outputs, results);
        }
        Ok(values.get(&graph.outputs))
    }

    /// The results of one node, and their state.
    fn compute(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Tensor],
        states: &[State],
        outermost: bool,
    ) -> Result<(Vec<Tensor>, State)> {
        let kind = operator(node)?.kind();
        let is_float = |&value: &ValueId| graph.ty(value).dtype.is_float();
        let rounds =
            node.inputs.iter().chain(&node.outputs).any(is_float) || quantizes(graph, node);
        if kind == Kind::Movement || !rounds {
            return Ok((evaluate_node(node, operands)?, State::Exact));
        }
        let mut results = match decomposition(node, operands)? {
            Some(parts) => self.walk(&parts, operands, states, false)?,
            None => {
                // An operator that only picks, such as ArgMax, has one right answer.
                let sums = kind != Kind::Elementwise && node.outputs.iter().all(is_float);
                self.round(node, operands, states, sums)?
            }
        };
        if outermost {
            self.approximate(node, kind, operands, &mut results)?;
        }
        let is_exact = results.iter().any(is_whole);
        Ok((results, if is_exact { State::Exact } else { State::Moved }))
    }

    /// Runs a node's own kernel, with noise before and after it.
    fn round(
        &mut self,
        node: &Node,
        operands: &[Tensor],
        states: &[State],
        sums: bool,
    ) -> Result<Vec<Tensor>> {
        let mut operands = operands.to_vec();
        for (operand, state) in operands.iter_mut().zip(states) {
            let may_move = match state {
                State::Exact => operand.dtype().is_float(),
                State::Constant => {
                    operand.dtype().is_float() && operand.ty().elements() <= SMALL_CONSTANT
                }
                State::Moved => false,
            };
            if may_move && (sums || self.tolerance.rounds_operands() && !is_whole(operand)) {
                *operand = self.perturb(operand, None)?;
            }
        }
        let mut results = evaluate_node(node, &operands)?;
        for result in results.iter_mut().filter(|result| !is_whole(result)) {
            *result = self.perturb(result, None)?;
        }
        Ok(results)
    }

    /// Adds the error of kernels that approximate, which does not shrink with an element. For a
    /// curve such as Tanh it is a share of 1. For an operator that says nothing of how it works, such
    /// as a Resize or an LSTM, it is a share of the largest result.
    fn approximate(
        &mut self,
        node: &Node,
        kind: Kind,
        operands: &[Tensor],
        results: &mut [Tensor],
    ) -> Result<()> {
        let is_opaque =
            kind == Kind::Opaque && operands.iter().all(|operand| operand.dtype().is_float());
        for result in results.iter_mut().filter(|result| result.dtype().is_float()) {
            let scale = if is_opaque && !is_quantized(node) && !is_whole(result) {
                largest(&elements(result))
            } else if kind == Kind::Elementwise && is_curve(node, operands)? {
                1.
            } else {
                continue;
            };
            *result = self.perturb(result, Some(scale / MARGIN))?;
        }
        Ok(())
    }

    /// Moves one element of a quantised tensor by a step. A backend may do that, and in a small tensor
    /// no element may lie near enough to a half for the noise to do it.
    fn move_one_step(&mut self, tensor: &Tensor) -> Result<Tensor> {
        let mut bytes = tensor.bytes().to_vec();
        if !bytes.is_empty() {
            let element = self.random.usize(..tensor.ty().elements());
            bytes[element * tensor.dtype().size()] ^= 1;
        }
        Tensor::from_bytes(tensor.ty().clone(), &bytes)
    }

    /// Moves each float by a random share of `scale`, or else of itself. None overflows.
    fn perturb(&mut self, tensor: &Tensor, scale: Option<f64>) -> Result<Tensor> {
        let dtype = tensor.dtype();
        let (share, limit) = (self.tolerance.share(dtype) / MARGIN, largest_finite(dtype));
        let (mut numbers, uniform) = (elements::<f64>(tensor), UNIFORM.as_slice());
        let mut next = self.random.usize(..uniform.len());
        for number in &mut numbers {
            let step = share * uniform[next];
            let moved =
                *number + if let Some(scale) = scale { step * scale } else { step * *number };
            if -limit <= moved && moved <= limit {
                *number = moved;
            }
            next = if next == 0 { uniform.len() - 1 } else { next - 1 };
        }
        cast(Tensor::new(tensor.shape(), &numbers)?, dtype)
    }
}

/// Whether a node's first result is a quantised tensor.
pub fn quantizes(graph: &Graph, node: &Node) -> bool {
    let Some(result) = node.outputs.first().map(|&it| graph.ty(it).dtype) else { return false };
    is_quantized(node) && result.is_integer() && result.size() <= 2
}

/// The largest magnitude among the finite numbers.
pub fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().map(|number| number.abs()).filter(|it| it.is_finite()).fold(0., f64::max)
}

/// A node's decomposition, as a graph with one input for each operand.
pub fn decomposition(node: &Node, operands: &[Tensor]) -> Result<Option<Graph>> {
    let mut parts = Graph::normal();
    let inputs: Vec<_> = operands.iter().map(|it| parts.add_input("", it.ty().clone())).collect();
    let mut builder = Builder::new(&mut parts, node.origin.clone());
    let results = operator(node)?.decomposition(&mut builder, &inputs);
    let Some(results) = results.map_err(|error| error.context(&node.origin))? else {
        return Ok(None);
    };
    results.into_iter().for_each(|result| parts.add_output("", result));
    Ok(Some(parts))
}

/// Whether a node turns floats into truths or indices.
fn decides(graph: &Graph, node: &Node) -> bool {
    let is_float = |&value: &ValueId| graph.ty(value).dtype.is_float();
    !is_quantized(node) && node.inputs.iter().any(is_float) && !node.outputs.iter().any(is_float)
}

/// The results of a node that takes whole numbers to whole numbers. Models count in floats, and
/// noise on a count would flip every comparison with it, and so excuse any output.
fn count_exactly(node: &Node, operands: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
    if is_quantized(node) || !operands.iter().all(is_whole) {
        return Ok(None);
    }
    let results = evaluate_node(node, operands)?;
    Ok(results.iter().all(is_whole).then_some(results))
}

/// Whether all elements are whole numbers that f32 holds exactly.
fn is_whole(tensor: &Tensor) -> bool {
    let is_exact = |number: f64| number.abs() <= LARGEST_EXACT && number == number as i32 as f64;
    match tensor.dtype() {
        // The common type is read in place, since an early element nearly always settles it.
        DType::F32 => {
            let stored = tensor.bytes().as_chunks::<4>().0;
            stored.iter().all(|&bytes| is_exact(f32::from_ne_bytes(bytes).into()))
        }
        dtype if dtype.is_float() => elements::<f64>(tensor).into_iter().all(is_exact),
        _ => true,
    }
}

/// Whether an elementwise node is a function of one float that is neither a power, like Sqrt and
/// Relu, nor an exponential. Those two kinds keep the relative accuracy of small results.
fn is_curve(node: &Node, operands: &[Tensor]) -> Result<bool> {
    let [operand] = operands else { return Ok(false) };
    if !operand.dtype().is_float() {
        return Ok(false);
    }
    let points = cast(Tensor::new([4], &[1f64, 2., 3., 4.])?, operand.dtype())?;
    let at = elements::<f64>(&evaluate_node(node, &[points])?[0]);
    let is_geometric = |[a, b, c]: [f64; 3]| (a * c - b * b).abs() <= 1e-2 * b * b;
    Ok(!is_geometric([at[0], at[1], at[3]]) && !is_geometric([at[0], at[1], at[2]]))
}

fn largest_finite(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => tenon_plugin_api::f16::MAX.to_f64(),
        DType::BF16 => tenon_plugin_api::bf16::MAX.to_f64(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

fn cast(tensor: Tensor, to: DType) -> Result<Tensor> {
    let node = Node { attrs: Cast { to }.to_attrs(), ..Node::new(Cast::NAME, [], []) };
    Ok(evaluate_node(&node, &[tensor])?.remove(0))
}
