//! The core Resize operator, which resamples one axis after another.

use crate::framework::prelude::*;
use crate::linear::product::add_scaled;
use crate::quantization::affine::{integer_range, saturate};

impl Op for Resize {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, Self { sizes, scales, roi, .. }) = (inputs[0], self);
        let (y, rank) = (x.with_shape(&**sizes), x.rank());
        y.check_limits()?;
        ensure!(y.rank() == rank, "sizes {sizes:?} do not fit {x}");
        ensure!(x.elements() > 0 || y.elements() == 0, "the empty {x} cannot fill {y}");
        if self.mode != Interpolation::Nearest {
            shape::require_number(x)?;
        }
        let fits = |(axis, &scale): (usize, &f32)| {
            let ratio = f64::from(scale) * x.shape[axis] as f64 / sizes[axis] as f64;
            sizes[axis] == 0 || (0.25..4.).contains(&ratio)
        };
        let fit =
            scales.is_empty() || (scales.len() == rank && scales.iter().enumerate().all(fits));
        ensure!(fit, "scales {scales:?} do not turn {x} into {y}");
        let crops = self.coordinate_transformation_mode == Coordinates::TfCropAndResize;
        let bounds = if crops { 2 * rank } else { 0 };
        let fits = roi.len() == bounds && roi.iter().all(|bound| bound.is_finite());
        ensure!(fits, "roi {roi:?} must have {bounds} finite items");
        Ok(vec![y])
    }

    fn shapes(&self, node: &Node, _: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![node.sizes("sizes")?])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (x, output) = (inputs[0], &mut outputs[0]);
        if !rounds(self, x.dtype) {
            return with_number!(x.dtype, N => output.write(|y: &mut [N]| resize(self, x, y)));
        }
        let [low, high] = integer_range(x.dtype);
        output.write(|y: &mut [f64]| {
            resize(self, x, y)?;
            y.iter_mut().for_each(|y| *y = y.round_ties_even().clamp(low, high));
            Ok(())
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (TensorType { dtype, shape }, mut y) = (b.hint(inputs[0]).clone(), inputs[0]);
        if self.sizes.contains(&0) {
            let empty = Tensor::zeros(TensorType::new(dtype, &*self.sizes))?;
            return Ok(Some(vec![b.constant(empty)]));
        }
        if self.mode != Interpolation::Nearest {
            y = if dtype.is_float() { b.widen(y)? } else { b.cast(y, DType::F64)? };
        }
        let (from, to) = (b.sizes(y), b.attribute("sizes", &self.sizes));
        let changing = ResizedAxis::changing(self, &shape);
        for index in (0..shape.len()).filter(|&it| changing.iter().all(|axis| axis.index != it)) {
            ensure!(from[index].equals(&to[index]), "axis {index} changes its size");
        }
        for axis in changing {
            let (from, to) = (&from[axis.index], &to[axis.index]);
            y = match repetitions(self, from, to) {
                Some(times) => repeat_along(b, y, axis.index, times)?,
                None => {
                    // The tables are for one size.
                    _ = (from.pin(), to.pin());
                    gather_along(b, y, &axis, self.extrapolation_value)?
                }
            };
        }
        if rounds(self, dtype) {
            let rounded = b.apply(Round, &[y])?;
            y = saturate(b, rounded, dtype)?;
        }
        Ok(Some(vec![b.cast(y, dtype)?]))
    }

    fn export(&self, node: &mut Export, inputs: &[&TensorType]) -> Result<()> {
        // ONNX takes scales or sizes, and has dropped one kind of coordinates.
        let scaled = self.scales.iter().zip(&inputs[0].shape);
        let implied = scaled.zip(&self.sizes).all(|((&scale, &x), &y)| {
            (f64::from(scale) * x as f64) as usize == y && (scale * x as f32) as usize == y
        });
        let dropped = self.coordinate_transformation_mode == Coordinates::TfHalfPixelForNn;
        node.decomposed = dropped || !implied;
        for (name, position, list) in [("roi", 1, &self.roi), ("scales", 2, &self.scales)] {
            node.attrs.remove(name);
            if !list.is_empty() {
                node.insert(position, Tensor::new([list.len()], list)?);
            }
        }
        if self.scales.is_empty() {
            node.move_to_operand("sizes", 3)?;
        }
        node.attrs.remove("sizes");
        Ok(())
    }
}

core_ops!(Resize);

/// The neighbours of every result along an axis.
struct Filter {
    /// How many each result has.
    taps: usize,
    indices: Temporary<usize>,
    weights: Temporary<f64>,
}

impl Filter {
    /// The result must not be empty.
    fn of(axis: &ResizedAxis) -> Result<Self> {
        let taps = axis.taps();
        let mut indices = Temporary::zeros(taps * axis.output)?;
        let mut weights = Temporary::zeros(taps * axis.output)?;
        let rows = indices.chunks_exact_mut(taps).zip(weights.chunks_exact_mut(taps));
        for (i, (indices, weights)) in rows.enumerate().filter(|&(i, _)| !axis.is_outside(i)) {
            axis.neighbours(i, indices, weights);
        }
        Ok(Self { taps, indices, weights })
    }
}

/// Whether results fall between the values of their type.
fn rounds(op: &Resize, dtype: DType) -> bool {
    op.mode != Interpolation::Nearest && !dtype.is_float()
}

fn resize<N: Number>(op: &Resize, x: View, y: &mut [N]) -> Result<()> {
    let (mut shape, numbers) = (x.shape.clone(), x.numbers::<N>()?);
    let mut partial: Option<Temporary<N>> = None;
    for axis in ResizedAxis::changing(op, &x.shape) {
        shape[axis.index] = axis.output;
        let (filter, inner) = (Filter::of(&axis)?, shape::split_at_axis(&shape, axis.index).2);
        let mut next = Temporary::<N>::zeros(shape.iter().product())?;
        let blocks = partial.as_deref().unwrap_or(&numbers).chunks_exact(axis.input * inner);
        blocks
            .zip(next.chunks_exact_mut(axis.output * inner))
            .for_each(|(x, y)| apply(&filter, x, y, inner));
        for i in (0..axis.output).filter(|&i| axis.is_outside(i)) {
            let rows = next.chunks_exact_mut(inner).skip(i).step_by(axis.output);
            rows.for_each(|row| row.fill(N::of(op.extrapolation_value.into())));
        }
        partial = Some(next);
    }
    y.copy_from_slice(partial.as_deref().unwrap_or(&numbers));
    Ok(())
}

/// Resamples rows of `inner` elements into `y`, which holds zeros.
fn apply<N: Number>(filter: &Filter, x: &[N], y: &mut [N], inner: usize) {
    let taps =
        filter.indices.chunks_exact(filter.taps).zip(filter.weights.chunks_exact(filter.taps));
    for (y, (indices, weights)) in y.chunks_exact_mut(inner).zip(taps) {
        let terms = indices.iter().zip(weights).map(|(&i, &weight)| (i * inner, N::of(weight)));
        match (indices, y) {
            (&[i], [y]) => *y = x[i],
            (&[i], y) => y.copy_from_slice(&x[i * inner..][..inner]),
            (_, [y]) => terms.for_each(|(i, weight)| *y += weight * x[i]),
            (_, y) => terms.for_each(|(i, weight)| add_scaled(y, weight, &x[i..])),
        }
    }
}

/// How often each element along a free axis appears in the result, if that is all that happens.
pub(super) fn repetitions(op: &Resize, from: &Size, to: &Size) -> Option<i64> {
    let repeats = matches!(
        (op.coordinate_transformation_mode, op.nearest_mode),
        (Coordinates::Asymmetric, Nearest::Floor)
            | (Coordinates::HalfPixel, Nearest::RoundPreferFloor | Nearest::RoundPreferCeil)
    );
    let is_plain = op.mode == Interpolation::Nearest && op.scales.is_empty();
    let times = to.hint().checked_div(from.hint()).filter(|_| from.fixed().is_none())?;
    (repeats && is_plain && *to == from * times).then_some(times)
}

fn repeat_along(b: &mut Builder, x: ValueId, axis: usize, times: i64) -> Result<ValueId> {
    let size = b.sizes(x).swap_remove(axis);
    let positions = b.positions(&size, 0, 2)?;
    let repeated = b.expand(positions, vec![size.clone(), times.into()])?;
    let indices = b.reshape(repeated, vec![size * times])?;
    b.apply(Gather { axis }, &[x, indices])
}

/// Resamples one axis by gathering each result's neighbours and summing them.
fn gather_along(
    b: &mut Builder,
    x: ValueId,
    axis: &ResizedAxis,
    extrapolation: f32,
) -> Result<ValueId> {
    let Filter { taps, indices, weights } = Filter::of(axis)?;
    let table = &[axis.output, taps][..taps.min(2)];
    let trailing = |shape: &[usize]| [shape, &vec![1; b.rank(x) - axis.index - 1]].concat();
    let weights = tabulate(b.hint(x).with_shape(trailing(table)), |i| weights[i])?;
    let outside = TensorType::new(DType::BOOL, trailing(&[axis.output]));
    let outside = tabulate(outside, |i| u64::from(axis.is_outside(i)))?;
    let indices = b.constant(tabulate(TensorType::new(DType::I64, table), |i| indices[i] as i64)?);
    let mut y = b.apply(Gather { axis: axis.index }, &[x, indices])?;
    if taps > 1 {
        let weights = b.constant(weights);
        let terms = b.apply(Mul, &[y, weights])?;
        y = b.apply(ReduceSum { axes: vec![axis.index + 1], keepdims: false }, &[terms])?;
    }
    if outside.bytes().contains(&1) {
        let operands = [b.constant(outside), b.scalar(extrapolation, y)?, y];
        y = b.apply(Where, &operands)?;
    }
    Ok(y)
}

quant_rules!(Computes: Resize => |op, cx| {
    ensure!(op.roi.is_empty(), "it crops");
    let x = cx.operand(0).ty;
    // Interpolating integers rounds at the operand's scale, which is right only if that stays.
    let exact = op.mode == Interpolation::Nearest || x.is_real() || cx.closing() == Some(&x);
    ensure!(exact, "it interpolates, and its result has another type than its operand");
    let from = cx.shape(cx.operand(0).value);
    let stays = |axis| from[axis] == op.sizes[axis] && op.scales.get(axis).is_none_or(|&it| it == 1.);
    cx.moved(|ty, axis| stays(axis).then(|| ty.clone()))
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_decomposition_agrees_in_every_mode() {
        let bytes = tensor(&[1, 4, 2], &[0u8, 255, 255, 0, 7, 100, 3, 250]);
        for mode in [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic] {
            for (coordinates, roi) in [
                (Coordinates::HalfPixel, vec![]),
                (Coordinates::TfCropAndResize, vec![0., 0.1, -0.3, 1., 0.8, 0.9]),
            ] {
                let op = Resize {
                    sizes: vec![1, 3, 5],
                    scales: vec![],
                    mode,
                    coordinate_transformation_mode: coordinates,
                    nearest_mode: Nearest::Floor,
                    cubic_coeff_a: -0.75,
                    exclude_outside: true,
                    antialias: true,
                    roi,
                    extrapolation_value: 9.,
                };
                assert_decomposes(op.clone(), &[varied(&[1, 7, 3])]);
                assert_decomposes(op, std::slice::from_ref(&bytes));
            }
        }
    }
}
