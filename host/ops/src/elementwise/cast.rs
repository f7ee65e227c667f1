//! Conversions between element types.

use crate::framework::prelude::*;

/// How many elements are converted at a time, on the stack.
const BLOCK: usize = 512;

impl Op for Cast {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].with_dtype(self.to)])
    }

    fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
        Some(if self.to == DType::BOOL { i64::from(!x[0].equals(0)).into() } else { x[0].clone() })
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let from = inputs[0].dtype;
        let sources = inputs[0].bytes.chunks(BLOCK * from.size());
        let blocks = sources.zip(outputs[0].bytes.chunks_mut(BLOCK * self.to.size()));
        with_number!(from, N => {
            let mut numbers = [N::default(); BLOCK];
            for (source, target) in blocks {
                N::widen(from, source, &mut numbers);
                N::narrow(&numbers, self.to, target);
            }
        });
        Ok(())
    }
}

impl Op for BitCast {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (from, to) = (inputs[0].dtype, self.to);
        ensure!(from.size() == to.size(), "{from} and {to} differ in size");
        Ok(vec![inputs[0].with_dtype(to)])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        if self.to == DType::BOOL {
            return Cast { to: self.to }.run(inputs, outputs);
        }
        Identity.run(inputs, outputs)
    }

    fn export(&self, _: &mut Export, _: &[&TensorType]) -> Result<()> {
        bail!("opset {} has no BitCast", Export::OPSET)
    }
}

fn lower(cx: &mut Lowering, to: DType) -> Result<ValueId> {
    // Both concern only the 8-bit floats.
    cx.ignore_attr("saturate");
    cx.ignore_attr("round_mode");
    let x = cx.input(0)?;
    cx.cast(x, to)
}

core_ops!(Cast, BitCast);

onnx_ops! {
    "BitCast" => |cx| cx.required_attr("to").and_then(|to| cx.forward(BitCast { to })),
    "Cast" => |cx| {
        let to = cx.required_attr("to")?;
        lower(cx, to)
    },
    "CastLike" => |cx| {
        let like = cx.input(1)?;
        lower(cx, cx.dtype(like))
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn every_type_converts_to_every_other() {
        let numbers: Vec<_> = (0..BLOCK as i64 + 3).map(|i| i % 3 % 2).collect();
        let of = |dtype| whole(dtype, &[numbers.len()], &numbers);
        for &from in DType::ALL {
            for &to in DType::ALL {
                assert_eq!(newest("CastLike", &[of(from), whole(to, &[0], &[])]), of(to));
            }
        }
    }

    #[test]
    fn fractions_are_dropped_and_integers_wrap() {
        let cast = |to: DType, x| onnx("Cast", 13, Attrs::new().with("to", to), &[x]).unwrap();
        assert_eq!(cast(DType::I32, vector(&[-1.9_f32, 1.9])), vector(&[-1, 1]));
        assert_eq!(cast(DType::I8, vector(&[200_i16])), vector(&[-56_i8]));
        assert_eq!(cast(DType::BOOL, vector(&[-0_f32, 0.1, f32::NAN])).bytes(), [0, 1, 1]);
    }

    #[test]
    fn bits_are_read_as_a_type_of_their_size() {
        let read = |to: DType, x| onnx("BitCast", 26, Attrs::new().with("to", to), &[x]);
        assert_eq!(read(DType::U32, vector(&[1_f32])).unwrap(), vector(&[0x3f80_0000_u32]));
        assert_eq!(read(DType::BOOL, vector(&[0_u8, 2])).unwrap().bytes(), [0, 1]);
        assert_refused(read(DType::I64, vector(&[1_f32])), "f32 and i64 differ in size");
    }
}
