//! The types and the loop over time that the three recurrent layers share.

use super::activation::Activation;
use crate::framework::prelude::*;
use crate::linear::product::{Matrix, add_product, add_scaled};

/// What one step computes.
#[derive(Clone, Copy)]
pub enum Cell {
    Plain,
    Gated { linear_before_reset: bool },
    Memory { input_forget: bool },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gated { .. } => 3,
            Self::Memory { .. } => 4,
        }
    }

    /// How many tensors pass from step to step.
    pub fn states(self) -> usize {
        1 + usize::from(matches!(self, Self::Memory { .. }))
    }

    /// The default functions of one direction.
    pub fn activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gated { .. } => &["Sigmoid", "Tanh"],
            Self::Memory { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// For each direction that a layer reads in, whether it is the reverse one.
pub fn passes(direction: Direction) -> &'static [bool] {
    match direction {
        Direction::Forward => &[false],
        Direction::Reverse => &[true],
        Direction::Bidirectional => &[false, true],
    }
}

/// Any of the three layers.
pub struct Layer {
    pub cell: Cell,
    pub direction: Direction,
    pub activations: Vec<Activation>,
    pub clip: f32,
}

impl Layer {
    pub fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, r, directions) = (inputs[0], inputs[2], passes(self.direction).len());
        let (&[steps, batch, width], &[_, _, hidden]) = (&*x.shape, &*r.shape) else {
            bail!("X {x} and R {r} must have three axes");
        };
        shape::same_float(&[x])?;
        ensure!(self.clip > 0., "clip must be positive, not {}", self.clip);
        let (wanted, given) = (directions * self.cell.activations().len(), self.activations.len());
        ensure!(wanted == given, "takes {wanted} activations, not {given}");
        let (gates, state) =
            (self.cell.gates() * hidden, x.with_shape([directions, batch, hidden]));
        let expected = [
            ("W", x.with_shape([directions, gates, width])),
            ("R", x.with_shape([directions, gates, hidden])),
            ("B", x.with_shape([directions, 2 * gates])),
            ("sequence_lens", TensorType::new(DType::I32, [batch])),
            ("initial_h", state.clone()),
            ("initial_c", state.clone()),
            ("P", x.with_shape([directions, 3 * hidden])),
        ];
        for ((name, expected), &given) in expected.iter().zip(&inputs[1..]) {
            ensure!(given == expected, "{name} is {given}, not {expected}");
        }
        let mut types = vec![x.with_shape([steps, directions, batch, hidden])];
        types.resize(1 + self.cell.states(), state);
        Ok(types)
    }

    pub fn run<F: Float>(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (steps, lengths) = (inputs[0].shape[0], inputs[4].raw::<i32>());
        if let Some(length) = lengths.iter().find(|&&len| len < 0 || len as usize > steps) {
            bail!("sequence length {length} is out of range for {steps} steps");
        }
        let operands =
            inputs.iter().map(|input| input.numbers::<F>()).collect::<Result<Vec<_>>>()?;
        let (directions, size) = (passes(self.direction).len(), outputs[1].elements());
        let mut states = Temporary::<F>::zeros(2 * size)?;
        for (state, initial) in states.chunks_exact_mut(size).zip(&operands[5..]) {
            state.copy_from_slice(initial);
        }
        outputs[0].write(|y: &mut [F]| {
            y.fill(F::zero());
            let (h, c) = states.split_at_mut(size);
            let states =
                h.chunks_exact_mut(size / directions).zip(c.chunks_exact_mut(size / directions));
            for (index, (h, c)) in states.enumerate() {
                let own =
                    |i: usize| operands.get(i).map_or(&[][..], |all| part(all, index, directions));
                let pass = Pass {
                    layer: self,
                    index,
                    functions: part(&self.activations, index, directions),
                    hidden: inputs[2].shape[2],
                    r: own(2),
                    peepholes: own(7),
                };
                let x = Matrix::new(&operands[0], steps * lengths.len(), inputs[0].shape[2]);
                let w = Matrix::new(own(1), inputs[1].shape[1], inputs[1].shape[2]);
                pass.run([x, w.transposed()], own(3), lengths, [h, c], y)?;
            }
            Ok(())
        })?;
        for (output, state) in outputs[1..].iter_mut().zip(states.chunks_exact(size)) {
            F::narrow(state, inputs[0].dtype, output.bytes);
        }
        Ok(())
    }
}

/// One of `count` equal parts.
fn part<T>(all: &[T], index: usize, count: usize) -> &[T] {
    &all[all.len() / count * index..][..all.len() / count]
}

/// One direction of a layer.
struct Pass<'a, F> {
    layer: &'a Layer,
    index: usize,
    functions: &'a [Activation],
    hidden: usize,
    r: &'a [F],
    peepholes: &'a [F],
}

impl<F: Float> Pass<'_, F> {
    fn run(
        &self,
        [x, w]: [Matrix<F>; 2],
        bias: &[F],
        lengths: &[i32],
        [h, c]: [&mut [F]; 2],
        y: &mut [F],
    ) -> Result<()> {
        let (hidden, width, passes) = (self.hidden, bias.len() / 2, passes(self.layer.direction));
        let (steps, batch) = (y.len() / passes.len() / h.len(), lengths.len());
        let mut from_inputs = Temporary::<F>::zeros(steps * batch * width)?;
        from_inputs.chunks_exact_mut(width).for_each(|row| row.copy_from_slice(&bias[..width]));
        add_product(x, w, &mut from_inputs, width)?;
        let mut sums = Temporary::<F>::zeros(batch * width)?;
        for step in 0..steps {
            let time = if passes[self.index] { steps - 1 - step } else { step };
            sums.chunks_exact_mut(width).for_each(|row| row.copy_from_slice(&bias[width..]));
            self.add_terms(part(&from_inputs, time, steps), h, &mut sums)?;
            let y = &mut y[(time * passes.len() + self.index) * h.len()..];
            for sample in (0..batch).filter(|&sample| time < lengths[sample] as usize) {
                let own = sample * hidden..(sample + 1) * hidden;
                self.update(part(&sums, sample, batch), &mut h[own.clone()], &mut c[own.clone()]);
                y[own.clone()].copy_from_slice(&h[own]);
            }
        }
        // As in ONNX Runtime, a sample with no steps ends in zeros.
        for state in [h, c] {
            let rows = state.chunks_exact_mut(hidden).zip(lengths);
            rows.filter(|&(_, &len)| len == 0).for_each(|(row, _)| row.fill(F::zero()));
        }
        Ok(())
    }

    /// Completes each gate's sum for all samples. `sums` starts with the state's bias.
    fn add_terms(&self, from_inputs: &[F], h: &[F], sums: &mut [F]) -> Result<()> {
        let (hidden, gates) = (self.hidden, self.layer.cell.gates());
        let (batch, width) = (h.len() / hidden, gates * hidden);
        let add_gates = |h: &[F], first: usize, count: usize, sums: &mut [F]| {
            let r = Matrix::new(&self.r[first * hidden * hidden..], count * hidden, hidden);
            add_product(
                Matrix::new(h, batch, hidden),
                r.transposed(),
                &mut sums[first * hidden..],
                width,
            )
        };
        let Cell::Gated { linear_before_reset } = self.layer.cell else {
            add_scaled(sums, F::one(), from_inputs);
            return add_gates(h, 0, gates, sums);
        };
        add_gates(h, 0, if linear_before_reset { 3 } else { 2 }, sums)?;
        let mut kept = Temporary::<F>::zeros(h.len())?;
        for (i, kept) in kept.iter_mut().enumerate() {
            let at = i / hidden * width + hidden + i % hidden;
            let reset = self.gate(0, sums[at] + from_inputs[at]);
            if linear_before_reset { sums[at + hidden] *= reset } else { *kept = reset * h[i] }
        }
        add_scaled(sums, F::one(), from_inputs);
        if linear_before_reset { Ok(()) } else { add_gates(&kept, 2, 1, sums) }
    }

    fn gate(&self, function: usize, sum: F) -> F {
        let clip = F::of(self.layer.clip.into());
        self.functions[function].apply(sum.larger(-clip).smaller(clip))
    }

    /// Advances one sample's state, given its gates' sums.
    fn update(&self, sums: &[F], h: &mut [F], c: &mut [F]) {
        for (i, (h, c)) in h.iter_mut().zip(c).enumerate() {
            let sum = |gate: usize| sums[gate * self.hidden + i];
            let peeping = |gate: usize, cell: F| match self.peepholes.get(gate * self.hidden + i) {
                Some(&weight) => self.gate(0, sum(gate) + weight * cell),
                None => self.gate(0, sum(gate)),
            };
            *h = match self.layer.cell {
                Cell::Plain => self.gate(0, sum(0)),
                Cell::Gated { .. } => {
                    let update = self.gate(0, sum(0));
                    (F::one() - update) * self.gate(1, sum(2)) + update * *h
                }
                Cell::Memory { input_forget } => {
                    let input = peeping(0, *c);
                    let forget = if input_forget { F::one() - input } else { peeping(2, *c) };
                    *c = forget * *c + input * self.gate(1, sum(3));
                    peeping(1, *c) * self.functions[2].apply(*c)
                }
            };
        }
    }
}
