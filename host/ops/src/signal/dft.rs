//! The discrete Fourier transform, whole or over short frames.

use super::fft::{Complex, Fft, conjugate};
use crate::framework::prelude::*;

impl Op for DFT {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, &Self { axis, dft_length, inverse, onesided }) = (inputs[0], self);
        shape::same_float(inputs)?;
        let [signal @ .., parts @ (1 | 2)] = &*x.shape else {
            bail!("the last axis of {x} must have size 1 or 2");
        };
        ensure!(axis < signal.len(), "axis {axis} is not one of the signal axes of {x}");
        ensure!(dft_length > 0, "dft_length must be positive");
        ensure!(!onesided || inverse || *parts == 1, "the complex {x} has no one-sided spectrum");
        let mut shape = [signal, &[if onesided && inverse { 1 } else { 2 }]].concat();
        shape[axis] = if onesided && !inverse { dft_length / 2 + 1 } else { dft_length };
        Ok(vec![x.with_shape(shape)])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (source, target) =
            (Lines::new(&inputs[0], self.axis), Lines::new(&outputs[0], self.axis));
        let (x, mut fft) = (inputs[0].numbers::<f64>()?, Fft::new(self.dft_length)?);
        let mut line = Temporary::<Complex>::zeros(self.dft_length)?;
        outputs[0].write(|y: &mut [f64]| {
            for index in 0..y.len() / (target.len * target.parts) {
                line.fill([0.; 2]);
                for (number, at) in line.iter_mut().zip(source.offsets(index)) {
                    number[..source.parts].copy_from_slice(&x[at..][..source.parts]);
                }
                transform(self, &mut fft, &mut line);
                for (number, at) in line.iter().zip(target.offsets(index)) {
                    y[at..][..target.parts].copy_from_slice(&number[..target.parts]);
                }
            }
            Ok(())
        })
    }

    fn work(&self, _inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements() as u64 * 3 * u64::from(self.dft_length.ilog2() + 1)
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        for (name, position, value) in [("dft_length", 1, self.dft_length), ("axis", 2, self.axis)]
        {
            node.attrs.remove(name);
            node.insert(position, Tensor::scalar(value as i64));
        }
        Ok(())
    }
}

core_ops!(DFT);

/// The signals along one axis of a tensor, whose numbers have one or two parts.
struct Lines {
    len: usize,
    step: usize,
    parts: usize,
}

impl Lines {
    fn new(ty: &TensorType, axis: usize) -> Self {
        let (_, len, step) = shape::split_at_axis(&ty.shape, axis);
        Self { len, step, parts: ty.shape[ty.rank() - 1] }
    }

    /// Where the numbers of one signal lie.
    fn offsets(&self, index: usize) -> impl Iterator<Item = usize> {
        let start = index * self.parts;
        let first = start / self.step * self.len * self.step + start % self.step;
        (first..).step_by(self.step).take(self.len)
    }
}

fn transform(op: &DFT, fft: &mut Fft, line: &mut [Complex]) {
    let len = line.len();
    if !op.inverse {
        return fft.transform(line);
    }
    if op.onesided {
        (len / 2 + 1..len).for_each(|k| line[k] = conjugate(line[len - k]));
    }
    line.iter_mut().for_each(|x| *x = conjugate(*x));
    fft.transform(line);
    line.iter_mut().for_each(|x| *x = conjugate(*x).map(|part| part / len as f64));
}

/// A length that a model gave as an integer.
fn length(name: &str, value: i64) -> Result<usize> {
    ensure!(value > 0, "{name} must be positive, not {value}");
    Ok(value as usize)
}

fn lower_dft(cx: &mut Lowering) -> Result<ValueId> {
    let (x, inverse, onesided) =
        (cx.input(0)?, cx.attr("inverse", false)?, cx.attr("onesided", false)?);
    let axis = if cx.opset < 20 { cx.attr("axis", 1)? } else { cx.optional_int(2)?.unwrap_or(-2) };
    let axis = shape::axis(axis, cx.rank(x))?;
    let size = cx.shape(x)[axis] as i64;
    let dft_length =
        cx.optional_int(1)?.unwrap_or(if inverse && onesided { 2 * (size - 1) } else { size });
    cx.apply(DFT { axis, dft_length: length("dft_length", dft_length)?, inverse, onesided }, &[x])
}

fn lower_stft(cx: &mut Lowering) -> Result<ValueId> {
    let (x, step, window) = (cx.input(0)?, length("frame_step", cx.int(1)?)?, cx.optional(2)?);
    let (batch, samples, parts) = match cx.shape(x)[..] {
        [batch, samples, parts] => (batch, samples, parts),
        // PyTorch's exporter leaves out the last axis of a real signal.
        [batch, samples] => (batch, samples, 1),
        _ => bail!("the signal {} must have three axes", cx.ty(x)),
    };
    let default = window.map_or(samples, |window| cx.ty(window).elements());
    let len = length("frame_length", cx.optional_int(3)?.unwrap_or(default as i64))?;
    ensure!(len <= samples, "a frame of {len} is longer than the signal of {samples}");
    let frames = TensorType::new(DType::I64, [(samples - len) / step + 1, len]);
    let indices = cx.constant(tabulate(frames, |i| (i / len * step + i % len) as i64)?);
    let x = cx.reshape(x, [batch, samples, parts])?;
    let mut frames = cx.apply(Gather { axis: 1 }, &[x, indices])?;
    if let Some(window) = window {
        ensure!(
            cx.shape(window) == [len],
            "the window is {}, but a frame has {len}",
            cx.ty(window)
        );
        let window = cx.reshape(window, [len, 1])?;
        frames = cx.apply(Mul, &[frames, window])?;
    }
    let onesided = cx.attr("onesided", true)?;
    cx.apply(DFT { axis: 2, dft_length: len, inverse: false, onesided }, &[frames])
}

onnx_ops! {
    "DFT" => lower_dft,
    "STFT" => lower_stft,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn a_real_signal_comes_back_from_half_its_spectrum() {
        let (signal, onesided) =
            (tensor(&[1, 4, 1], &[1f32, 2., 3., 4.]), Attrs::new().with("onesided", true));
        let spectrum = onnx("DFT", 20, onesided.clone(), std::slice::from_ref(&signal)).unwrap();
        assert_close(&spectrum, &tensor(&[1, 3, 2], &[10f32, 0., -2., 2., -2., 0.]));
        assert_close(
            &onnx("DFT", 17, onesided.with("inverse", true), &[spectrum]).unwrap(),
            &signal,
        );
    }

    #[test]
    fn frames_are_windowed() {
        let signal = tensor(&[1, 5, 1], &[1f32, 2., 3., 4., 5.]);
        let inputs = [signal, Tensor::scalar(2i64), tensor(&[2], &[10f32, 1.])];
        let expected = tensor(&[1, 2, 2, 2], &[12f32, 0., 8., 0., 34., 0., 26., 0.]);
        assert_close(&onnx("STFT", 17, Attrs::new(), &inputs).unwrap(), &expected);
    }
}
