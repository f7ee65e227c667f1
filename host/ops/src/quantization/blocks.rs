//! Weights of a few bits that share a scale in blocks, and the product that takes them packed.

use tenon_ir::PackedTensor;

use crate::framework::prelude::*;
use crate::linear::matmul::{product_work, with_vectors};
use crate::linear::product::{Matrix, add_product};
use crate::movement::pad::crop_and_pad;

/// How many columns of the weights the plain kernel holds as floats at a time.
const COLUMNS: usize = 64;

impl Op for BlockMatMul {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=4;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, w, scales) = (inputs[0], inputs[1], inputs[2]);
        require_format(self.bits, self.block_size)?;
        shape::same_float(&[&[x], &inputs[2..]].concat())?;
        let (Some((&depth, rows)), &[stored, bytes], &[first, second]) =
            (x.shape.split_last(), &*w.shape, &*scales.shape)
        else {
            bail!("{x} must have an axis, and the weights {w} and the scales {scales} two");
        };
        let (blocks, columns) = if self.transposed { (second, first) } else { (first, second) };
        let needed = depth.div_ceil(self.block_size);
        ensure!(blocks == needed, "the scales are {scales}, but {x} has {needed} blocks in a row");
        let (lines, fields) = if self.transposed { (columns, depth) } else { (depth, columns) };
        let fits = w.dtype == DType::U8 && stored == lines && bytes * (8 / self.bits) >= fields;
        ensure!(fits, "{w} does not hold {lines} rows of {fields} weights of {} bits", self.bits);
        if let Some(&zero_points) = inputs.get(3) {
            ensure!(zero_points == scales, "the zero points are {zero_points}, not {scales}");
        }
        Ok(vec![x.with_shape([rows, &[columns]].concat())])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let (depth, rows) = inputs[0].split_last()?;
        inputs[1..].iter().flatten().chain([depth]).for_each(|size| _ = size.pin());
        Some(vec![[rows, &[inputs[2][usize::from(!self.transposed)].clone()]].concat()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => multiply::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (mut x, scales) = (inputs[0], inputs[2]);
        let (last, axis) = (b.rank(x) - 1, usize::from(self.transposed));
        let len =
            if self.transposed { b.sizes(x).swap_remove(last) } else { b.shape(scales)[1].into() };
        let fields = unpack(b, inputs[1], self.bits, self.signed)?;
        let fields = b.narrow(fields, 1, 0, len)?;
        let zero_points =
            inputs.get(3).map_or_else(|| b.scalar(self.middle(), scales), |&it| Ok(it))?;
        let mut weights = scale_blocks(b, fields, [scales, zero_points], axis, self.block_size)?;
        if self.transposed {
            weights = b.transpose(weights, [1, 0])?;
        }
        if self.quantize_input {
            x = in_blocks(b, x, last, self.block_size, round_blocks)?;
        }
        Ok(Some(vec![with_vectors(b, [x, weights], |b, operands| b.apply(MatMul, &operands))?]))
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        product_work(outputs[0], inputs[0].shape[inputs[0].rank() - 1])
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(BlockMatMul);

/// Fails unless weights can have this many bits, and blocks of this size.
pub fn require_format(bits: usize, block_size: usize) -> Result<()> {
    ensure!([2, 4, 8].contains(&bits), "weights have 2, 4 or 8 bits, not {bits}");
    ensure!((1..1 << 31).contains(&block_size), "a block cannot have {block_size} weights");
    Ok(())
}

fn multiply<F: Float>(op: &BlockMatMul, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let last = output.rank() - 1;
    let (depth, columns) = (inputs[0].shape[last], output.shape[last]);
    let (rows, blocks) = (output.elements() / columns, depth.div_ceil(op.block_size));
    let mut x = Temporary::<F>::zeros(rows * depth)?;
    F::widen(inputs[0].dtype, inputs[0].bytes, &mut x);
    if op.quantize_input && depth > 0 {
        x.chunks_mut(depth).flat_map(|row| row.chunks_mut(op.block_size)).for_each(round_block);
    }
    let (w, pitch, scales) = (inputs[1].bytes, inputs[1].shape[1], inputs[2].numbers::<F>()?);
    let zero_points = inputs.get(3).map(|it| it.numbers::<F>()).transpose()?;
    let weight = |k: usize, column: usize| {
        let (field, at) = match op.transposed {
            true => (op.field(&w[column * pitch..], k), column * blocks + k / op.block_size),
            false => (op.field(&w[k * pitch..], column), k / op.block_size * columns + column),
        };
        let zero_point = zero_points.as_ref().map_or(F::of(op.middle().into()), |all| all[at]);
        (F::of(field.into()) - zero_point) * scales[at]
    };
    output.write(|y: &mut [F]| {
        y.fill(F::zero());
        let mut weights = Temporary::<F>::zeros(COLUMNS * depth)?;
        for first in (0..columns).step_by(COLUMNS).filter(|_| depth > 0) {
            let count = COLUMNS.min(columns - first);
            for (column, weights) in (first..first + count).zip(weights.chunks_mut(depth)) {
                weights.iter_mut().enumerate().for_each(|(k, to)| *to = weight(k, column));
            }
            let weights = Matrix::new(&weights, count, depth).transposed();
            add_product(Matrix::new(&x, rows, depth), weights, &mut y[first..], columns)?;
        }
        Ok(())
    })
}

fn round_block<F: Float>(block: &mut [F]) {
    let least = F::of(BlockMatMul::SMALLEST_RANGE.into());
    let largest = block.iter().fold(least, |largest, &x| largest.larger(x.abs()));
    let (factor, step) = (F::of(127.) / largest, largest / F::of(127.));
    block.iter_mut().for_each(|x| *x = F::of((*x * factor).as_f64().round_ties_even()) * step);
}

/// What [`round_block`] does, along the last axis.
fn round_blocks(b: &mut Builder, blocks: ValueId) -> Result<ValueId> {
    let (x, axes) = (b.widen(blocks)?, vec![b.rank(blocks) - 1]);
    let magnitudes = b.apply(Abs, &[x])?;
    let largest = b.apply(ReduceMax { axes, keepdims: true }, &[magnitudes])?;
    let largest = b.with_scalar(Max, largest, BlockMatMul::SMALLEST_RANGE)?;
    let most = b.scalar(127, x)?;
    let (factor, step) = (b.apply(Div, &[most, largest])?, b.apply(Div, &[largest, most])?);
    let steps = b.apply(Mul, &[x, factor])?;
    let steps = b.apply(Round, &[steps])?;
    let rounded = b.apply(Mul, &[steps, step])?;
    b.cast_like(rounded, blocks)
}

/// The fields in the bytes along the last axis, as f32. It uses only arithmetic on floats, which
/// every backend has, and no step has more elements than its operands, so constants fold.
pub fn unpack(b: &mut Builder, bytes: ValueId, bits: usize, signed: bool) -> Result<ValueId> {
    let (mut shape, range) = (b.sizes(bytes), f64::from(1 << bits));
    let rest = b.cast(bytes, DType::F32)?;
    let mut rest = b.reshape(rest, [&shape[..], &[1.into()]].concat())?;
    let mut fields = Vec::new();
    for _ in 1..8 / bits {
        let (low, high) = divide(b, rest, range)?;
        fields.push(low);
        rest = high;
    }
    fields.push(rest);
    let mut fields = b.concat(&fields, shape.len())?;
    if signed {
        let (low, sign) = divide(b, fields, range / 2.)?;
        let negative = b.with_scalar(Mul, sign, range / 2.)?;
        fields = b.apply(Sub, &[low, negative])?;
    }
    let len = shape.pop().ok_or_else(|| error!("packed weights must have an axis"))?;
    b.reshape(fields, [shape, vec![len * (8 / bits)]].concat())
}

/// The remainder and the quotient of whole numbers by a power of two.
fn divide(b: &mut Builder, x: ValueId, divisor: f64) -> Result<(ValueId, ValueId)> {
    let fraction = b.with_scalar(Mul, x, 1. / divisor)?;
    let quotient = b.apply(Floor, &[fraction])?;
    let whole = b.with_scalar(Mul, quotient, divisor)?;
    Ok((b.apply(Sub, &[x, whole])?, quotient))
}

/// `(fields - zero_points) * scales` in the type of the scales, of which there is one for each block
/// along `axis`. The zero points have their shape, or are one number.
pub fn scale_blocks(
    b: &mut Builder,
    fields: ValueId,
    [scales, zero_points]: [ValueId; 2],
    axis: usize,
    block_size: usize,
) -> Result<ValueId> {
    let mut shape = b.sizes(scales);
    shape.insert(axis + 1, 1.into());
    let real = in_blocks(b, fields, axis, block_size, |b, blocks| {
        let wide = b.widen(scales)?;
        let (blocks, mut zero_points) =
            (b.cast_like(blocks, wide)?, b.cast_like(zero_points, wide)?);
        if b.rank(zero_points) > 0 {
            zero_points = b.reshape(zero_points, &*shape)?;
        }
        let factors = [b.apply(Sub, &[blocks, zero_points])?, b.reshape(wide, shape)?];
        b.apply(Mul, &factors)
    })?;
    b.cast_like(real, scales)
}

/// Lets `work` see an axis of `x` as two: the blocks, and what is in each. Zeros fill the last block.
fn in_blocks(
    b: &mut Builder,
    x: ValueId,
    axis: usize,
    block_size: usize,
    work: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let len = b.sizes(x)[axis].pin() as usize;
    let block_size = block_size.min(len.max(1));
    let spare = len.next_multiple_of(block_size) - len;
    let padded = match spare {
        0 => x,
        _ => crop_and_pad(b, x, [(axis, [0.into(), spare.into()])], PadMode::Constant, None)?,
    };
    let (whole, mut split) = (b.sizes(padded), b.sizes(padded));
    split.splice(axis..=axis, [len.div_ceil(block_size).into(), block_size.into()]);
    let blocks = b.reshape(padded, split)?;
    let result = work(b, blocks)?;
    let result = b.reshape(result, whole)?;
    b.narrow(result, axis, 0, len)
}

/// A table whose rows are packed into `bytes`, with its scales and perhaps its zero points.
pub struct BlockTable {
    /// The bytes, which hold the fields along their last axis.
    pub bytes: ValueId,
    /// The width of a field.
    pub bits: usize,
    /// Whether a field is in two's complement.
    pub signed: bool,
    /// The scales, and the zero points or one for all. See [`scale_blocks`].
    pub parameters: [ValueId; 2],
    /// The axis of the blocks.
    pub axis: usize,
    /// How many fields along it share a scale.
    pub block_size: usize,
}

impl BlockTable {
    /// Its real numbers at `indices` along `axis`. Only the slices that they pick are unpacked,
    /// unless those cut through blocks or bytes.
    pub fn gather(&self, b: &mut Builder, axis: usize, indices: ValueId) -> Result<ValueId> {
        let pick = |b: &mut Builder, x| match b.rank(x) {
            0 => Ok(x),
            _ => b.apply(Gather { axis }, &[x, indices]),
        };
        if axis == self.axis || (self.bits < 8 && axis + 1 == b.rank(self.bytes)) {
            let fields = unpack(b, self.bytes, self.bits, self.signed)?;
            let real = scale_blocks(b, fields, self.parameters, self.axis, self.block_size)?;
            return pick(b, real);
        }
        let bytes = pick(b, self.bytes)?;
        let parameters = [pick(b, self.parameters[0])?, pick(b, self.parameters[1])?];
        let fields = unpack(b, bytes, self.bits, self.signed)?;
        let moved = if self.axis > axis { self.axis + b.rank(indices) - 1 } else { self.axis };
        scale_blocks(b, fields, parameters, moved, self.block_size)
    }
}

/// A constant of u8 or i8 as u8 with as few bits to a field as it was stored with, and those bits.
pub fn packed_form(tensor: &Tensor) -> Result<(Tensor, usize)> {
    if let (Some((packed, bits)), Some((&last, outer))) =
        (tensor.packed(), tensor.shape().split_last())
        && last.is_multiple_of(8 / bits)
    {
        return Ok((packed.reshaped([outer, &[last / (8 / bits)]].concat())?, bits));
    }
    Ok((tensor.as_bytes()?, 8))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::evaluate_node;
    use crate::framework::testing::*;

    const OP: BlockMatMul = BlockMatMul {
        bits: 4,
        block_size: 2,
        signed: false,
        transposed: true,
        quantize_input: false,
    };

    #[test]
    fn fields_start_in_the_low_bits_and_count_from_the_middle() {
        let node = Node { attrs: OP.to_attrs(), ..Node::new(BlockMatMul::NAME, [], []) };
        let operands = [
            vector(&[1f32, 10., 100.]),
            tensor(&[1, 2], &[0xa9_u8, 0xf5]),
            tensor(&[1, 2], &[1f32, 2.]),
        ];
        let y = evaluate_node(&node, &operands).unwrap();
        assert_eq!(y, [vector(&[1f32 + 20. - 600.])]);
    }

    #[test]
    fn the_decomposition_agrees_in_every_format() {
        for (bits, flags) in
            [2, 4, 8].into_iter().flat_map(|bits| (0..16).map(move |it| (bits, it)))
        {
            let [signed, transposed, quantize_input, has_zero_points] =
                [1, 2, 4, 8].map(|flag| flags & flag != 0);
            let (w, scales) =
                if transposed { ([5, bits + 1], [5, 2]) } else { ([7, bits], [2, 5]) };
            let w = tabulate(TensorType::new(DType::U8, w), |i| (i * 73 % 256) as i64).unwrap();
            let small = tabulate(TensorType::new(DType::F32, scales), |i| (i + 1) as f32 / 1024.);
            let mut inputs = vec![varied(&[2, 3, 7]), w, small.unwrap()];
            inputs.extend(has_zero_points.then(|| varied(&scales)));
            let op = BlockMatMul { bits, block_size: 4, signed, transposed, quantize_input };
            assert_decomposes(op, &inputs);
        }
    }
}
