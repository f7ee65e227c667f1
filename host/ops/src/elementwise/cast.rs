//! Conversions between element types.

use crate::framework::prelude::*;

/// How many elements are converted at a time, on the stack.
const BLOCK: usize = 512;

impl Op for Cast {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![inputs[0].with_dtype(self.to)])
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
