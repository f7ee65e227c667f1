//! Decodes GGUF's block formats. They hold weights, so this happens once, as the node is lowered.

use tenon_plugin_api::f16;

use crate::framework::prelude::*;

/// A format's name, the elements and bytes of a block, and the element at an index of a block.
struct Format(&'static str, usize, usize, fn(Block, usize) -> f32);

/// The levels of the non-linear 4-bit formats.
const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

const FORMATS: &[Format] = &[
    Format("q4_0", 32, 18, |b, i| b.half(0) * (b.bits(2, 4, 16, i) - 8) as f32),
    Format("q4_1", 32, 20, |b, i| b.half(0) * b.bits(4, 4, 16, i) as f32 + b.half(2)),
    Format("q5_0", 32, 22, |b, i| b.half(0) * (b.five_bits(2, i) - 16) as f32),
    Format("q5_1", 32, 24, |b, i| b.half(0) * b.five_bits(4, i) as f32 + b.half(2)),
    Format("q8_0", 32, 34, |b, i| b.half(0) * b.signed(2 + i)),
    Format("q8_1", 32, 36, |b, i| b.half(0) * b.signed(4 + i)),
    Format("q8_k", 256, 292, |b, i| f32::from_le_bytes(b.field(0)) * b.signed(4 + i)),
    Format("q2_k", 256, 84, |b, i| {
        let (scale, min) = (f32::from(b.0[i / 16] & 15), f32::from(b.0[i / 16] >> 4));
        b.half(80) * scale * b.bits(16, 2, 32, i) as f32 - b.half(82) * min
    }),
    Format("q3_k", 256, 110, |b, i| {
        let scale = (b.bits(96, 4, 8, i / 16) | b.bits(104, 2, 4, i / 16) << 4) - 32;
        b.half(108) * scale as f32 * ((b.bits(32, 2, 32, i) | b.bits(0, 1, 32, i) << 2) - 4) as f32
    }),
    Format("q4_k", 256, 144, |b, i| b.scale_in_group(i / 32, b.bits(16, 4, 32, i))),
    Format("q5_k", 256, 176, |b, i| {
        b.scale_in_group(i / 32, b.bits(48, 4, 32, i) | b.bits(16, 1, 32, i) << 4)
    }),
    Format("q6_k", 256, 210, |b, i| {
        let level = (b.bits(0, 4, 64, i) | b.bits(128, 2, 32, i) << 4) - 32;
        b.half(208) * b.signed(192 + i / 16) * level as f32
    }),
    Format("iq4_nl", 32, 18, |b, i| b.half(0) * f32::from(LEVELS[b.bits(2, 4, 16, i) as usize])),
    Format("iq4_xs", 256, 136, |b, i| {
        let scale = (b.bits(4, 4, 1, i / 32) | b.bits(2, 2, 1, i / 32) << 4) - 32;
        b.half(0) * scale as f32 * f32::from(LEVELS[b.bits(8, 4, 16, i) as usize])
    }),
    Format("tq1_0", 256, 54, |b, i| {
        // A byte is a fraction in base 3, whose digits are five elements.
        let (first, width) = [(0, 32), (160, 16), (240, 4)][usize::from(i >= 160) + i / 240];
        let (byte, digit) = (b.0[first / 5 + (i - first) % width], (i - first) / width);
        let fraction = byte.wrapping_mul(3u8.pow(digit as u32));
        b.half(52) * (i32::from(fraction) * 3 / 256 - 1) as f32
    }),
    Format("tq2_0", 256, 66, |b, i| b.half(64) * (b.bits(0, 2, 32, i) - 1) as f32),
    Format("mxfp4", 32, 17, |b, i| {
        libm::ldexpf(1., i32::from(b.0[0]) - 128) * twice_fp4(b.bits(1, 4, 16, i))
    }),
    Format("nvfp4", 64, 36, |b, i| {
        let (exponent, mantissa) = (i32::from(b.0[i / 16] >> 3 & 15), f32::from(b.0[i / 16] & 7));
        let half_scale = match exponent {
            _ if b.0[i / 16] == 127 => 0.,
            0 => libm::ldexpf(mantissa, -10),
            _ => libm::ldexpf(8. + mantissa, exponent - 11),
        };
        half_scale * twice_fp4(b.bits(4, 4, 8, i))
    }),
    Format("q1_0", 128, 18, |b, i| b.half(0) * (2 * b.bits(2, 1, 1, i) - 1) as f32),
    Format("q2_0", 64, 18, |b, i| b.half(0) * (b.bits(2, 2, 1, i) - 1) as f32),
];

/// Twice the 4-bit float with these bits.
fn twice_fp4(bits: i32) -> f32 {
    let magnitude = [0, 1, 2, 3, 4, 6, 8, 12][bits as usize & 7];
    (if bits < 8 { magnitude } else { -magnitude }) as f32
}

/// The bytes of one block.
#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    fn half(self, at: usize) -> f32 {
        f16::from_le_bytes(self.field(at)).to_f32()
    }

    fn signed(self, at: usize) -> f32 {
        self.0[at].cast_signed().into()
    }

    /// Field `index` of those with `width` bits from byte `at` on. They fill the lowest bits of
    /// `stripe` bytes, then the next bits of the same bytes, and so on.
    fn bits(self, at: usize, width: usize, stripe: usize, index: usize) -> i32 {
        let (layer, layers) = (index / stripe, 8 / width);
        let byte = self.0[at + layer / layers * stripe + index % stripe];
        i32::from(byte) >> (layer % layers * width) & ((1 << width) - 1)
    }

    /// One of 32 fields whose high bits come first.
    fn five_bits(self, at: usize, index: usize) -> i32 {
        self.bits(at + 4, 4, 16, index) | self.bits(at, 1, 1, index) << 4
    }

    /// Applies the 6-bit scale and minimum of one of eight groups.
    fn scale_in_group(self, group: usize, level: i32) -> f32 {
        let table = &self.0[4..16];
        let [scale, min] = [0, 4].map(|side| match group {
            ..4 => table[group + side] & 63,
            _ => table[group + 4] >> side & 15 | table[group - 4 + side] >> 6 << 4,
        });
        self.half(0) * f32::from(scale) * level as f32 - self.half(2) * f32::from(min)
    }
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, name) = (cx.input(0)?, cx.required_attr::<String>("format")?);
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &Format(_, len, bytes, decode) =
        format.ok_or_else(|| error!("format `{name}` is not supported"))?;
    let shape = cx.required_attr::<Vec<usize>>("shape")?;
    let ty = TensorType::new(cx.attr("output_dtype", DType::F32)?, shape);
    shape::same_float(&[&ty])?;
    ty.check_limits()?;
    let whole = ty.shape.last().is_some_and(|last| last % len == 0);
    ensure!(whole, "the last axis of {ty} must hold whole blocks of {len}");
    let packed = TensorType::new(DType::U8, [ty.elements() / len * bytes]);
    ensure!(*cx.ty(x) == packed, "{ty} in `{name}` is packed as {packed}, not {}", cx.ty(x));
    let x = cx.known(x)?;
    let element = |i: usize| decode(Block(&x.bytes()[i / len * bytes..][..bytes]), i % len);
    Ok(cx.constant(tabulate(ty, element)?))
}

onnx_ops!(DataDependent: "DequantizePacked" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn decode(format: &str, len: usize, bytes: &[u8]) -> Result<Tensor> {
        let attrs = Attrs::new().with("format", format!("gguf:{format}")).with("shape", vec![len]);
        onnx("DequantizePacked", 29, attrs, &[tensor(&[bytes.len()], bytes)])
    }

    #[test]
    fn low_nibbles_come_before_high_ones() {
        let bytes = [&f16::from_f32(0.5).to_le_bytes()[..], &[0xf2; 16]].concat();
        let expected = [[-3f32; 16], [3.5; 16]].concat();
        assert_eq!(decode("q4_0", 32, &bytes), Ok(tensor(&[32], &expected)));
    }

    #[test]
    fn each_format_takes_exactly_its_blocks() {
        for &Format(name, len, bytes, _) in FORMATS {
            assert!(decode(name, 2 * len, &vec![0xff; 2 * bytes]).is_ok(), "{name}");
            assert!(decode(name, len, &vec![0; bytes - 1]).is_err(), "{name}");
        }
    }
}
