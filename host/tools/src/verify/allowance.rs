//! Judges a tensor element by element, against how far trials with noise move each element.
//!
//! Trials cost a run each, so they are made only while some element is left to explain.

use std::fmt;

use tenon_ir::Tensor;
use tenon_ops::elements;

use super::noise::{Trial, largest};
use super::tolerance::{MARGIN, Tolerance};

/// How many trials must fail to explain an element before it is called wrong.
const TRIALS: usize = 16;

/// How many times further than any element has moved in a trial an element may be off.
const HEADROOM: f64 = 2.;

/// How a tensor is further from the right one than rounding allows.
#[derive(Clone, Debug)]
pub struct Mismatch {
    /// The index of the element that is furthest beyond its allowance.
    pub index: Vec<usize>,
    /// What that element is.
    pub got: f64,
    /// What it should be.
    pub expected: f64,
    /// How far off it may be.
    pub allowed: f64,
    /// How many elements are wrong.
    pub wrong: usize,
    /// How many elements there are.
    pub elements: usize,
}

/// What rounding allows in the outputs of a computation.
pub struct Allowance<'a> {
    /// The outputs that `reference` gives with no noise.
    pub outputs: Vec<Tensor>,
    /// Whether 8-bit and 16-bit integers are quantised, and so may be one step off.
    pub has_steps: bool,
    /// Whether noise may excuse a NaN or an infinity, as when it takes a sum below zero ahead of a
    /// square root. One node on exact operands has no such excuse.
    pub may_leave_domain: bool,
    /// The most trials that are made.
    pub trial_limit: usize,
    tolerance: Tolerance,
    run_trial: Box<dyn Fn(u64) -> Option<Trial> + 'a>,
    /// `None` for a trial that failed, as when noise takes an index out of its range.
    trials: Vec<Option<Trial>>,
}

/// An element that is further off than its own size allows.
struct Suspect {
    index: usize,
    got: f64,
    expected: f64,
    /// The furthest that a trial has moved it.
    moved: f64,
    /// Whether a trial has turned it from a number into none, or the other way.
    left_domain: bool,
}

/// What the trials so far have done to one output as a whole.
#[derive(Default)]
struct Spread {
    /// The furthest that any element has moved.
    furthest: f64,
    /// The most elements that moved in one trial.
    most_moved: usize,
    /// Whether a whole number on the way to it has flipped.
    has_jumped: bool,
}

impl<'a> Allowance<'a> {
    /// `run_trial` repeats the computation of `outputs` with the noise of a seed.
    pub fn new(
        outputs: Vec<Tensor>,
        tolerance: Tolerance,
        run_trial: impl Fn(u64) -> Option<Trial> + 'a,
    ) -> Self {
        Self {
            outputs,
            has_steps: false,
            may_leave_domain: true,
            trial_limit: TRIALS,
            tolerance,
            run_trial: Box::new(run_trial),
            trials: Vec::new(),
        }
    }

    /// The first mismatch between some tensors and the outputs, whose types they have.
    pub fn judge_all(&mut self, got: &[Tensor]) -> Option<Mismatch> {
        let mut pairs = got.iter().zip(self.outputs.clone()).enumerate();
        pairs.find_map(|(output, (got, expected))| self.judge(output, got, &expected))
    }

    /// Judges two tensors of one type, which are both meant to be the output with this index.
    pub fn judge(&mut self, output: usize, got: &Tensor, expected: &Tensor) -> Option<Mismatch> {
        if got.bytes() == expected.bytes() {
            return None;
        }
        let dtype = expected.dtype();
        let mut bound = match dtype.is_float() {
            true => Bound::Float {
                share: self.tolerance.share(dtype),
                underflow: self.tolerance.underflow(dtype),
                scale: 0.,
            },
            false if self.has_steps && dtype.is_integer() && dtype.size() <= 2 => Bound::Steps,
            false => Bound::Exact,
        };
        let mut suspects = bound.suspects(got, expected);
        if suspects.is_empty() {
            return None;
        }
        if let Bound::Float { scale, .. } = &mut bound {
            *scale = largest(&elements(expected));
        }
        let (mut spread, count) = (Spread::default(), suspects.len());
        for number in 0..self.trial_limit {
            self.observe(number, output, &mut suspects, &mut spread);
            let is_explained = |it: &Suspect| it.error() <= bound.allowed(it, &spread, count);
            // It takes two trials to tell whether the outputs jump.
            if number > 0 && suspects.iter().all(is_explained) {
                return None;
            }
        }
        let allowed = |suspect: &Suspect| bound.allowed(suspect, &spread, count);
        suspects.retain(|suspect| suspect.error() > allowed(suspect));
        let excess = |suspect: &Suspect| suspect.error() / allowed(suspect);
        // Reversed, so that the first of equals is the one that is shown.
        let worst = suspects.iter().rev().max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
        Some(Mismatch {
            index: unravel(worst.index, expected.shape()),
            got: worst.got,
            expected: worst.expected,
            allowed: allowed(worst),
            wrong: suspects.len(),
            elements: expected.ty().elements(),
        })
    }

    /// Adds what the trial with this number does to an output, and runs it if that is still to do.
    fn observe(
        &mut self,
        number: usize,
        output: usize,
        suspects: &mut [Suspect],
        all: &mut Spread,
    ) {
        if number == self.trials.len() {
            self.trials.push((self.run_trial)(number as u64));
        }
        let Some(trial) = &self.trials[number] else { return };
        let mut earlier = self.trials[..number].iter().flatten();
        all.has_jumped |= earlier.any(|earlier| earlier.decisions != trial.decisions);
        let (moved, plain) = (&trial.outputs[output], &self.outputs[output]);
        if moved.ty() != plain.ty() {
            return;
        }
        let (moved, plain) = (elements::<f64>(moved), elements::<f64>(plain));
        let mut count = 0;
        for (&moved, &plain) in moved.iter().zip(&plain) {
            let distance = if moved > plain { moved - plain } else { plain - moved };
            if distance > all.furthest && distance < f64::INFINITY {
                all.furthest = distance;
            }
            count += (distance > 0.) as usize;
        }
        all.most_moved = all.most_moved.max(count);
        for suspect in suspects.iter_mut().filter(|suspect| suspect.index < plain.len()) {
            let (moved, plain) = (moved[suspect.index], plain[suspect.index]);
            if moved.is_finite() && plain.is_finite() {
                suspect.moved = suspect.moved.max((moved - plain).abs());
            } else if self.may_leave_domain && !is_same(moved, plain) {
                suspect.left_domain = true;
            }
        }
    }
}

/// The rule that the elements of one tensor are held to.
enum Bound {
    /// `share` is the tolerance, and `scale` the largest expected magnitude.
    Float { share: f64, underflow: f64, scale: f64 },
    /// Quantised integers.
    Steps,
    /// Indices, counts and truths.
    Exact,
}

impl Bound {
    /// The elements that only a trial can excuse.
    fn suspects(&self, got: &Tensor, expected: &Tensor) -> Vec<Suspect> {
        let (share, least) = match *self {
            Self::Float { share, underflow, .. } => (share, underflow),
            Self::Steps => (0., 1.),
            Self::Exact => (0., -1.),
        };
        let size = got.dtype().size();
        let is_copy = |index: usize| {
            got.bytes()[index * size..][..size] == expected.bytes()[index * size..][..size]
        };
        let pairs = elements::<f64>(got).into_iter().zip(elements::<f64>(expected));
        let mut suspects = Vec::new();
        for (index, (got, expected)) in pairs.enumerate() {
            let is_close = match self {
                // Large integers that differ may be the same f64.
                Self::Exact => is_copy(index),
                _ if expected.is_finite() => {
                    (got - expected).abs() <= share * expected.abs() + least
                }
                _ => is_same(got, expected),
            };
            if !is_close {
                suspects.push(Suspect { index, got, expected, moved: 0., left_domain: false });
            }
        }
        suspects
    }

    /// How far one of `count` suspects may be off.
    ///
    /// After a jump, which elements move is a matter of chance. An element's own movement then says
    /// nothing, and it is held to that of the whole tensor.
    fn allowed(&self, suspect: &Suspect, spread: &Spread, count: usize) -> f64 {
        let anywhere = HEADROOM * spread.furthest;
        match *self {
            Self::Float { .. } if !(suspect.got.is_finite() && suspect.expected.is_finite()) => {
                if suspect.left_domain {
                    f64::INFINITY
                } else {
                    0.
                }
            }
            Self::Float { share, underflow, scale } => {
                let anywhere = anywhere.max(share * scale);
                let own = share * suspect.expected.abs() + MARGIN * suspect.moved;
                underflow + if spread.has_jumped { anywhere } else { own.min(anywhere) }
            }
            Self::Steps if spread.has_jumped => anywhere.max(1.),
            Self::Steps => suspect.moved.max(1.),
            Self::Exact if suspect.moved > 0. => f64::INFINITY,
            Self::Exact if spread.has_jumped && count <= 2 * spread.most_moved => anywhere,
            Self::Exact => 0.,
        }
    }
}

impl Suspect {
    /// How far off it is, which is never zero or NaN.
    fn error(&self) -> f64 {
        let error = (self.got - self.expected).abs();
        if error > 0. { error } else { f64::INFINITY }
    }
}

fn is_same(a: f64, b: f64) -> bool {
    a == b || a.is_nan() && b.is_nan()
}

/// The index along each axis of the element at a position in row-major order.
fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, &size) in index.iter_mut().zip(shape).rev() {
        (*index, position) = (position % size, position / size);
    }
    index
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { index, wrong, elements, .. } = self;
        let [got, expected] = [self.got, self.expected].map(shortest);
        write!(f, "element {index:?} is {got} instead of {expected}")?;
        match self.allowed {
            0. => {}
            allowed if allowed.fract() == 0. && allowed < 1e6 => write!(f, " ± {allowed}")?,
            allowed => write!(f, " ± {allowed:.1e}")?,
        }
        write!(f, " ({wrong} of {elements} wrong)")
    }
}

/// A number with no more digits than the type that it came from needs.
fn shortest(number: f64) -> String {
    let text = match f64::from(number as f32) == number {
        true => format!("{:?}", number as f32),
        false => format!("{number:?}"),
    };
    text.trim_end_matches(".0").into()
}
