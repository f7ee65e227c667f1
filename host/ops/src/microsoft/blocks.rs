//! Products and lookups on weights of 2, 4 or 8 bits, which share a scale in blocks.

use super::fused::with_bias;
use crate::framework::prelude::*;
use crate::linear::matmul::{matmul, transpose_if};
use crate::quantization::blocks::{BlockTable, require_format, scale_blocks, unpack};

/// The operand at `index` under `shape`, whatever shape of as many elements it came in.
fn read_as(cx: &mut Lowering, index: usize, name: &str, shape: [usize; 2]) -> Result<ValueId> {
    let x = cx.input(index)?;
    let fits = shape[0].checked_mul(shape[1]) == Some(cx.ty(x).elements());
    ensure!(fits, "{name} is {}, but the attributes ask for {shape:?}", cx.ty(x));
    cx.reshape(x, shape)
}

/// The attribute `K`, which the first operand must fit.
fn read_depth(cx: &mut Lowering, name: &str) -> Result<usize> {
    let (x, depth) = (cx.input(0)?, cx.required_attr(name)?);
    let fits = cx.sizes(x).last().is_some_and(|last| last.equals(depth));
    ensure!(fits, "{name} is {depth}, but the input is {}", cx.ty(x));
    Ok(depth)
}

fn refuse_prepacked(cx: &mut Lowering) -> Result<()> {
    cx.refuse_attr("weight_prepacked", 0_i64)
}

fn lower_matmul(cx: &mut Lowering) -> Result<ValueId> {
    refuse_prepacked(cx)?;
    let (x, depth, columns) = (cx.input(0)?, read_depth(cx, "K")?, cx.required_attr("N")?);
    let (bits, block_size) = (cx.attr("bits", 4)?, cx.required_attr("block_size")?);
    require_format(bits, block_size)?;
    let (blocks, quantize_input) =
        (depth.div_ceil(block_size), cx.attr("accuracy_level", 0_i64)? == 4);
    let weights = read_as(cx, 1, "B", [columns, blocks * (block_size * bits).div_ceil(8)])?;
    let mut operands = vec![x, weights, read_as(cx, 2, "scales", [columns, blocks])?];
    match cx.optional(3)? {
        Some(packed) if cx.dtype(packed) == DType::U8 => {
            let packed = read_as(cx, 3, "zero_points", [columns, (blocks * bits).div_ceil(8)])?;
            let fields = unpack(cx, packed, bits, false)?;
            let fields = cx.narrow(fields, 1, 0, blocks)?;
            operands.push(cx.cast_like(fields, x)?);
        }
        Some(_) => operands.push(read_as(cx, 3, "zero_points", [columns, blocks])?),
        None => {}
    }
    let op = BlockMatMul { bits, block_size, signed: false, transposed: true, quantize_input };
    let y = match cx.optional(4)? {
        Some(groups) => regrouped(cx, op, &operands, groups)?,
        None => cx.apply(op, &operands)?,
    };
    with_bias(cx, y, 5)
}

/// The product if `groups` says which scale each position along the depth has, as after GPTQ with
/// reordered activations. The weights are then widened.
fn regrouped(
    b: &mut Builder,
    op: BlockMatMul,
    operands: &[ValueId],
    groups: ValueId,
) -> Result<ValueId> {
    let depth = b.sizes(operands[0]).pop().expect("it has the depth");
    let groups = b.narrow(groups, 0, 0, &depth)?;
    let mut spread = |parameter| b.apply(Gather { axis: 1 }, &[parameter, groups]);
    let (scales, zero_points) = (spread(operands[2])?, operands.get(3).copied().map(spread));
    let zero_points = zero_points.unwrap_or_else(|| b.scalar(op.middle(), scales))?;
    let fields = unpack(b, operands[1], op.bits, false)?;
    let fields = b.narrow(fields, 1, 0, depth)?;
    let weights = scale_blocks(b, fields, [scales, zero_points], 1, 1)?;
    let weights = b.transpose(weights, [1, 0])?;
    matmul(b, operands[0], weights)
}

/// What the fields of bitsandbytes' 4-bit floats and of its normal floats stand for.
#[rustfmt::skip]
const CODE_BOOKS: [[f32; 16]; 2] = [
    [0., 1. / 192., 2. / 3., 1., 1. / 3., 0.5, 1. / 6., 0.25,
     -0., -1. / 192., -2. / 3., -1., -1. / 3., -0.5, -1. / 6., -0.25],
    [-1., -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.,
     0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.],
];

/// Blocks run through the whole matrix, and a byte's first field is its high one. The weights are
/// widened.
fn lower_code_book(cx: &mut Lowering) -> Result<ValueId> {
    cx.ignore_attr("training_mode");
    let (x, is_transposed) = (cx.input(0)?, cx.attr("transB", true)?);
    let [rows, depth] = [cx.required_attr::<usize>("N")?, cx.required_attr("K")?];
    let (kind, block_size) =
        (cx.required_attr::<usize>("quant_type")?, cx.required_attr("block_size")?);
    require_format(4, block_size)?;
    let book = CODE_BOOKS.get(kind).ok_or_else(|| error!("quant_type {kind} is not known"))?;
    let pairs = tabulate(TensorType::new(DType::F32, [256, 2]), |i| {
        book[((i / 2) >> (4 - i % 2 * 4)) & 15]
    })?;
    let count = rows.saturating_mul(depth);
    let bytes = read_as(cx, 1, "B", [1, count.div_ceil(2)])?;
    let scales = read_as(cx, 2, "absmax", [1, count.div_ceil(block_size)])?;
    let operands = [cx.constant(pairs), cx.cast(bytes, DType::I32)?];
    let fields = cx.apply(Gather { axis: 0 }, &operands)?;
    let fields = cx.reshape(fields, [1, count.next_multiple_of(2)])?;
    let (fields, zero) = (cx.narrow(fields, 1, 0, count)?, cx.scalar(0, scales)?);
    let weights = scale_blocks(cx, fields, [scales, zero], 1, block_size)?;
    let weights = cx.reshape(weights, [rows, depth])?;
    let weights = transpose_if(cx, weights, is_transposed)?;
    matmul(cx, x, weights)
}

/// The table of a `GatherBlockQuantized` whose data is bytes that hold fields.
fn read_table(cx: &mut Lowering) -> Result<BlockTable> {
    let (bytes, scales) = (cx.input(0)?, cx.input(2)?);
    let axis = shape::axis(cx.attr("quantize_axis", 1)?, cx.rank(bytes))?;
    let (bits, block_size) = (cx.attr("bits", 4)?, cx.attr("block_size", 128)?);
    require_format(bits, block_size)?;
    ensure!(cx.dtype(bytes) == DType::U8, "the data is {}, not u8 or 4-bit integers", cx.ty(bytes));
    let (mut blocks, last) = (cx.shape(bytes), cx.rank(bytes) - 1);
    blocks[last] *= 8 / bits;
    blocks[axis] = blocks[axis].div_ceil(block_size);
    ensure!(
        cx.shape(scales) == blocks,
        "the scales are {}, but the data has {blocks:?} blocks",
        cx.ty(scales)
    );
    let zero_points = match cx.optional(3)? {
        None => cx.scalar(1 << (bits - 1), scales)?,
        Some(packed) => {
            let needed = TensorType::new(
                DType::U8,
                [&blocks[..last], &[(blocks[last] * bits).div_ceil(8)]].concat(),
            );
            ensure!(
                *cx.ty(packed) == needed,
                "the zero points are {}, not {needed}",
                cx.ty(packed)
            );
            let fields = unpack(cx, packed, bits, false)?;
            cx.narrow(fields, last, 0, blocks[last])?
        }
    };
    Ok(BlockTable {
        bytes,
        bits,
        signed: false,
        parameters: [scales, zero_points],
        axis,
        block_size,
    })
}

/// An index that is out of range is an error, as in the `Gather` that this was made from.
fn lower_gather(cx: &mut Lowering) -> Result<ValueId> {
    let (table, indices) = (read_table(cx)?, cx.input(1)?);
    let axis = shape::axis(cx.attr("gather_axis", 0)?, cx.rank(table.bytes))?;
    table.gather(cx, axis, indices)
}

constant_checks!("com.microsoft::MatMulNBits" => refuse_prepacked);

onnx_ops! {
    "com.microsoft::MatMulNBits" => lower_matmul,
    "com.microsoft::MatMulBnb4" => lower_code_book,
    "com.microsoft::GatherBlockQuantized" => lower_gather,
}
