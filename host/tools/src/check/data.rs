//! The tensors that cases are run on, and how their results are judged.

use fastrand::Rng;
use tenon_ir::{DType, Def, Graph, Node, Tensor, TensorType};
use tenon_ops::{Kind, elements, evaluate_graph};
use tenon_passes::quant::is_quantized;
use tenon_plugin_api::{Result, bail};

use crate::samples::tensor_of;
use crate::{Difference, compare};

/// How many times the inputs are nudged to see how far rounding can move a result, and how many times
/// that distance a backend is granted.
const NUDGES: u64 = 3;
const MARGIN: f64 = 8.;

/// A case with a larger tensor is about its sizes, and gets only ordinary numbers.
const MOST_FOR_ALL_ROUNDS: usize = 1 << 12;
/// The operators whose results are beyond dispute on large integers, and on infinities.
const EXACT_ON_INTEGERS: &str = "Abs Neg Add Sub Div Mod Min Max Equal Less Greater Where ReduceMax ReduceMin \
                                 ArgMax ArgMin Reshape Transpose Concat Slice Pad Expand Gather";
const EXACT_ON_INFINITIES: &str = "Relu Min Max ReduceMax ReduceMin MaxPool MatMul";

/// Random contents. The name's first letter chooses the range: `p` is positive, `i` is an index of 0 or
/// 1, and `q` is any byte. Others are small. Floats are exact in every narrower type.
pub fn sample(name: &str, ty: &TensorType, random: &mut Rng) -> Result<Tensor> {
    let (low, high) = match (name.chars().next(), ty.dtype) {
        (Some('i'), _) | (_, DType::BOOL) => (0, 1),
        (Some('p'), _) => (1, 3),
        (Some('q'), DType::U8) => (0, 255),
        (Some('q'), DType::I8) => (-127, 127),
        (_, dtype) if dtype.is_unsigned() => (0, 5),
        _ => (-3, 3),
    };
    tensor_of(ty, || match ty.dtype.is_float() {
        true => {
            f32::from_bits((low as f32 + random.f32() * (high - low) as f32).to_bits() & !0xffff)
        }
        false => random.i32(low..=high) as f32,
    })
}

/// Random contents for each of a graph's inputs.
pub fn inputs_of(graph: &Graph, random: &mut Rng) -> Result<Vec<Tensor>> {
    graph.inputs.iter().map(|&input| sample(&graph[input].name, graph.ty(input), random)).collect()
}

/// What the small f32 inputs of one run are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    Ordinary,
    /// Finds what a backend keeps from the first run, and what it rounds without saying so.
    Fine,
    /// Multiples of a half, with ties and zeros.
    Halves,
    /// Large enough for an exponential to overflow.
    Large,
    /// Small enough for an epsilon to matter.
    Small,
    /// Far from zero, so that a careless variance cancels.
    Distant,
    WithNan,
    /// Infinities and zeros.
    Infinite,
    /// Integers that no f32 holds.
    Wide,
}

impl Round {
    /// Those that suit a graph, on a backend that may round f32 to a narrower type.
    pub fn all_for(graph: &Graph, precision: Option<DType>) -> Vec<Self> {
        let passes_nan = |node: &Node| {
            let kind = tenon_ops::operator(node).map(|op| op.kind());
            graph.ty(node.outputs[0]).dtype == DType::F32
                && (matches!(kind, Ok(Kind::Elementwise))
                    || ["MaxPool", "ReduceMax", "ReduceMin"].contains(&&*node.op))
        };
        let mut rounds = vec![Self::Ordinary, Self::Fine];
        let is_only =
            |ops: &str| matches!(graph.nodes(), [node] if ops.split(' ').any(|op| *op == *node.op));
        if graph.value_ids().any(|value| graph.ty(value).elements() > MOST_FOR_ALL_ROUNDS) {
            return rounds;
        }
        let has_integers =
            graph.inputs.iter().any(|&input| can_be_wide(&graph[input].name, graph.ty(input)));
        rounds.extend((has_integers && is_only(EXACT_ON_INTEGERS)).then_some(Self::Wide));
        if graph.inputs.iter().any(|&input| is_free(&graph[input].name, graph.ty(input))) {
            rounds.push(Self::Halves);
            // In a longer graph, such numbers would grow or vanish from node to node.
            let is_single = graph.nodes().len() == 1 && precision.is_none();
            rounds.extend(
                [Self::Large, Self::Small, Self::Distant].into_iter().filter(|_| is_single),
            );
            rounds.extend(graph.nodes().iter().all(passes_nan).then_some(Self::WithNan));
            rounds.extend((is_single && is_only(EXACT_ON_INFINITIES)).then_some(Self::Infinite));
        }
        rounds
    }

    pub fn inputs(self, graph: &Graph, precision: Option<DType>) -> Result<Vec<Tensor>> {
        let random = &mut Rng::with_seed(self as u64 + 2);
        let mut inputs = inputs_of(graph, random)?;
        for (&id, tensor) in graph.inputs.iter().zip(&mut inputs).filter(|_| self == Self::Wide) {
            if can_be_wide(&graph[id].name, tensor.ty()) {
                let numbers = (0..tensor.ty().elements()).map(|_| random.i32(-1 << 29..1 << 29));
                *tensor = match tensor.dtype() {
                    DType::I32 => Tensor::new(tensor.shape(), &Vec::from_iter(numbers))?,
                    _ => Tensor::new(
                        tensor.shape(),
                        &Vec::from_iter(numbers.map(|it| i64::from(it) * 4099)),
                    )?,
                };
            }
        }
        let free = graph.inputs.iter().zip(&mut inputs);
        for (_, tensor) in free.filter(|(id, it)| is_free(&graph[**id].name, it.ty())) {
            *tensor = changed(tensor, |x| match self {
                Self::Fine if precision.is_none() => x * (1. + random.f32() / 128.),
                Self::Ordinary | Self::Fine | Self::Wide => x,
                Self::Infinite => {
                    [f32::INFINITY, 0., x, x, -f32::INFINITY][random.usize(..8).min(4)]
                }
                Self::Halves => (2. * x).round() / 2.,
                Self::Large => x * 40.,
                Self::Small => x / 100.,
                Self::Distant => x + 2000.,
                Self::WithNan => [f32::NAN, x][random.usize(..5).min(1)],
            })?;
        }
        Ok(inputs)
    }

    /// How a fault's message starts.
    pub fn describe(self) -> &'static str {
        [
            "",
            "in a second run: ",
            "on multiples of 0.5: ",
            "on numbers up to 120: ",
            "on numbers up to 0.03: ",
            "on numbers near 2,000: ",
            "on numbers with NaN: ",
            "on infinities and zeros: ",
            "on large integers: ",
        ][self as usize]
    }
}

/// Whether an input may hold any f32.
fn is_free(name: &str, ty: &TensorType) -> bool {
    ty.dtype == DType::F32 && !name.starts_with(['p', 'i'])
}

/// Whether an input holds integers that are no indices.
fn can_be_wide(name: &str, ty: &TensorType) -> bool {
    [DType::I32, DType::I64].contains(&ty.dtype) && !name.starts_with(['p', 'i']) && name != "at"
}

fn changed(tensor: &Tensor, change: impl FnMut(f32) -> f32) -> Result<Tensor> {
    let mut numbers = elements::<f32>(tensor).into_iter().map(change);
    tensor_of(tensor.ty(), || numbers.next().unwrap_or_default())
}

/// Fails unless a backend's results are those of `reference`, or as near as rounding in its precision
/// can take them.
pub fn judge(
    graph: &Graph,
    inputs: &[Tensor],
    got: &[Tensor],
    precision: Option<DType>,
) -> Result<()> {
    let (expected, is_rounded) =
        (evaluate_graph(graph, inputs)?, graph.nodes().iter().any(is_quantized));
    let mut nudged = None;
    for (index, (got, expected)) in got.iter().zip(&expected).enumerate() {
        let computed_in = precision.filter(|_| got.dtype() == DType::F32).unwrap_or(got.dtype());
        let (difference, own) = (compare(got, expected), Difference::tolerance(computed_in));
        // A result far below its operands' size is what a cancellation has left.
        let slack = if got.dtype().is_float() {
            own / 100.
        } else {
            f64::from(u8::from(is_rounded && got.dtype().is_integer()))
        };
        if difference.is_within(Some(own)) || is_near(got, expected, slack) {
            continue;
        }
        let trial = |seed| nudged_results(graph, inputs, precision, seed);
        let trials: &Vec<_> = nudged.get_or_insert_with(|| (0..NUDGES).flat_map(trial).collect());
        let moves = trials.iter().map(|results| match compare(&results[index], expected) {
            Difference::Relative(_, error) => error,
            moved => {
                if moved.is_within(None) {
                    0.
                } else {
                    f64::INFINITY
                }
            }
        });
        let noise = MARGIN * moves.fold(0., f64::max);
        // Where a nudge changes a result outright, the inputs lie on an edge. One node alone sees them
        // exactly as they are, so it has no excuse.
        let is_on_edge = noise > 0.5 && graph.nodes().len() == 1 && !is_cancelled(expected);
        if is_on_edge || !(noise.is_infinite() || difference.is_within(Some(own + noise))) {
            return Err(mismatch(index, got, expected, "on `reference`"));
        }
    }
    Ok(())
}

/// Whether a result is so few floats that all of them may be sums which have cancelled.
fn is_cancelled(result: &Tensor) -> bool {
    result.dtype().is_float() && result.ty().elements() < 8
}

/// The results when each float operand is off by a few roundings.
fn nudged_results(
    graph: &Graph,
    inputs: &[Tensor],
    precision: Option<DType>,
    seed: u64,
) -> Result<Vec<Tensor>> {
    let random = &mut Rng::with_seed(seed);
    let mut nudge = |tensor: &Tensor| {
        let step =
            match precision.filter(|_| tensor.dtype() == DType::F32).unwrap_or(tensor.dtype()) {
                DType::F32 => 1e-6,
                DType::F16 => 1e-3,
                DType::BF16 => 8e-3,
                _ => return Ok(tensor.clone()),
            };
        changed(tensor, |x| x * (1. + step * (2. * random.f32() - 1.)))
    };
    let (inputs, mut graph) =
        (inputs.iter().map(&mut nudge).collect::<Result<Vec<_>>>()?, graph.clone());
    for value in graph.value_ids() {
        if let Def::Constant(tensor) = &mut graph[value].def {
            *tensor = nudge(tensor)?;
        }
    }
    evaluate_graph(&graph, &inputs)
}

fn is_near(got: &Tensor, expected: &Tensor, slack: f64) -> bool {
    let mut pairs = elements::<f64>(got).into_iter().zip(elements::<f64>(expected));
    got.ty() == expected.ty() && slack > 0. && pairs.all(|(a, b)| (a - b).abs() <= slack)
}

/// Fails unless results agree with those that `oracle` gave.
pub fn agree(got: &[Tensor], expected: &[Tensor], oracle: &str) -> Result<()> {
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        if !compare(got, expected).is_within(None) {
            bail!("{}", mismatch(index, got, expected, oracle));
        }
    }
    Ok(())
}

fn mismatch(
    index: usize,
    got: &Tensor,
    expected: &Tensor,
    oracle: &str,
) -> tenon_plugin_api::Error {
    let pairs = elements::<f64>(got).into_iter().zip(elements::<f64>(expected)).enumerate();
    let distance = |(_, (got, expected)): &(usize, (f64, f64))| match got - expected {
        _ if got == expected || got.is_nan() && expected.is_nan() => 0.,
        distance => distance.abs(),
    };
    let difference = compare(got, expected);
    let (at, (got, expected)) =
        pairs.max_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or_default();
    let (got, expected) = (got as f32, expected as f32);
    tenon_plugin_api::error!(
        "output {index} is wrong ({difference}): element {at} is {got:?}, and {expected:?} {oracle}"
    )
}
