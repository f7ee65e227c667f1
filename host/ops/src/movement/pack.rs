//! Pack and Unpack: small codes as a stream of bits in whole words.
//!
//! Both are changes of base. Codes are the digits of a group, groups are cut into pieces of a few
//! bits, and the pieces are the digits of a word. The work is done on `[outer, length, inner]`.

use crate::framework::prelude::*;

/// Numbers of `count` digits, least significant first. The digits' weights fit in an i64.
#[derive(Clone, Copy)]
struct Digits {
    base: i64,
    count: usize,
}

impl Digits {
    fn weights(self, b: &mut Builder) -> Result<ValueId> {
        let weights: Vec<_> = (0..self.count as u32).map(|place| self.base.pow(place)).collect();
        b.tensor(&[self.count, 1], &weights)
    }

    /// The numbers that `digits` spell. The last is filled up with zeros.
    fn join(self, b: &mut Builder, mut digits: ValueId) -> Result<ValueId> {
        let (outer, len, inner) = shape::split_at_axis(&b.shape(digits), 1);
        let numbers = len.div_ceil(self.count);
        if let missing @ 1.. = numbers * self.count - len {
            let pads = vec![0, 0, 0, 0, missing, 0];
            digits = b.apply(Pad { pads, mode: PadMode::Constant }, &[digits])?;
        }
        let operands = [b.reshape(digits, [outer, numbers, self.count, inner])?, self.weights(b)?];
        let terms = b.apply(Mul, &operands)?;
        b.apply(ReduceSum { axes: vec![2], keepdims: false }, &[terms])
    }

    /// The digits of `numbers`.
    fn split(self, b: &mut Builder, numbers: ValueId) -> Result<ValueId> {
        let (outer, len, inner) = shape::split_at_axis(&b.shape(numbers), 1);
        let operands = [b.reshape(numbers, [outer, len, 1, inner])?, self.weights(b)?];
        let shifted = b.apply(Div, &operands)?;
        let digits = b.with_scalar(Mod { fmod: false }, shifted, self.base as f64)?;
        b.reshape(digits, [outer, len * self.count, inner])
    }
}

struct Format {
    /// A group as codes.
    codes: Digits,
    /// A group as pieces.
    group: Digits,
    /// A word as pieces.
    word: Digits,
}

impl Format {
    fn read(cx: &mut Lowering, word: DType) -> Result<Self> {
        ensure!(matches!(word, DType::U8 | DType::U32), "words must be u8 or u32, not {word}");
        let bits = cx.optional_attr::<i64>("bits")?;
        let codes = match (bits, cx.optional_attr("radix")?, cx.optional_attr("group_size")?) {
            (Some(bits @ 1..=8), None, None) => Digits { base: 1 << bits, count: 1 },
            (None, Some(base @ 2..=256), Some(count @ 1..=62)) => Digits { base, count },
            (bits, radix, size) => bail!(
                "expected 1 to 8 bits, or else a radix of 2 to 256 and a group size; \
                 found bits {bits:?}, radix {radix:?} and group size {size:?}"
            ),
        };
        let Some(states) = codes.base.checked_pow(codes.count as u32) else {
            bail!("{} codes of radix {} do not fit in an i64", codes.count, codes.base)
        };
        let (group_bits, word_bits) = ((states - 1).ilog2() as usize + 1, 8 * word.size());
        let piece = word_bits.min(1 << group_bits.trailing_zeros());
        let pieces = |bits: usize| Digits { base: 1 << piece, count: bits / piece };
        Ok(Self { codes, group: pieces(group_bits), word: pieces(word_bits) })
    }
}

/// Applies `convert` to `x` as i64 in three axes, and gives the result the type `dtype`.
fn along_axis(
    b: &mut Builder,
    (x, axis): (ValueId, usize),
    dtype: DType,
    convert: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let mut shape = b.shape(x);
    let rows = b.reshape(x, <[_; 3]>::from(shape::split_at_axis(&shape, axis)))?;
    let rows = b.cast(rows, DType::I64)?;
    let converted = convert(b, rows)?;
    shape[axis] = b.ty(converted).shape[1];
    let y = b.cast(converted, dtype)?;
    b.reshape(y, shape)
}

fn lower_pack(cx: &mut Lowering) -> Result<ValueId> {
    let (x, dtype) = (cx.input(0)?, cx.attr("output_type", DType::U8)?);
    ensure!(cx.dtype(x) == DType::U8, "codes must be u8, but are {}", cx.ty(x));
    let (axis, format) = (cx.axis(x, -1)?, Format::read(cx, dtype)?);
    along_axis(cx, (x, axis), dtype, |b, codes| {
        let groups = format.codes.join(b, codes)?;
        let pieces = format.group.split(b, groups)?;
        format.word.join(b, pieces)
    })
}

fn lower_unpack(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let count = shape::sizes(&[cx.int(1)?])?[0];
    let (axis, format) = (cx.axis(x, -1)?, Format::read(cx, cx.dtype(x))?);
    let used = count.div_ceil(format.codes.count).saturating_mul(format.group.count);
    let (needed, given) = (used.div_ceil(format.word.count), cx.ty(x).shape[axis]);
    ensure!(needed == given, "{count} codes take {needed} words, but axis {axis} has {given}");
    along_axis(cx, (x, axis), DType::U8, |b, words| {
        let pieces = format.word.split(b, words)?;
        let pieces = b.narrow(pieces, 1, 0, used)?;
        let groups = format.group.join(b, pieces)?;
        let codes = format.codes.split(b, groups)?;
        b.narrow(codes, 1, 0, count)
    })
}

onnx_ops! {
    "Pack" => lower_pack,
    "Unpack" => lower_unpack,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    /// The examples are those of ONNX's specification, and one along the first axis.
    #[test]
    fn unpacking_undoes_packing() {
        let bits = |bits: i64| Attrs::new().with("bits", bits);
        let ternary = Attrs::new().with("radix", 3_i64).with("group_size", 5_i64);
        for (attrs, count, codes, words) in [
            (bits(3), 8, vector(&[0_u8, 1, 2, 3, 4, 5, 6, 7]), vector(&[136_u8, 198, 250])),
            (bits(5), 3, vector(&[1_u8, 2, 3]), vector(&[3137_u32])),
            (ternary, 7, vector(&[0_u8, 1, 2, 0, 1, 1, 2]), vector(&[102_u8, 7])),
            (
                bits(4).with("axis", 0_i64),
                2_i64,
                tensor(&[2, 2], &[1_u8, 2, 3, 4]),
                tensor(&[1, 2], &[0x31_u8, 0x42]),
            ),
        ] {
            let packing = attrs.clone().with("output_type", words.dtype());
            assert_eq!(onnx("Pack", 29, packing, std::slice::from_ref(&codes)).unwrap(), words);
            assert_eq!(onnx("Unpack", 29, attrs, &[words, Tensor::scalar(count)]).unwrap(), codes);
        }
    }

    #[test]
    fn the_count_must_fit_the_words() {
        let inputs = [vector(&[0_u8]), Tensor::scalar(3_i64)];
        let result = onnx("Unpack", 29, Attrs::new().with("bits", 4_i64), &inputs);
        assert_refused(result, "3 codes take 2 words, but axis 0 has 1");
    }
}
