//! A function of an 8-bit tensor, as a table of its 256 results.

use super::stored::{export_parts, require_bytes};
use crate::framework::prelude::*;

impl Op for Lookup {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KEEPS_SHAPE: bool = true;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, table) = (inputs[0], inputs[1]);
        require_bytes(x, Affine::REAL)?;
        ensure!(table.shape == [256], "the table is {table}, not 256 elements");
        Ok(vec![x.with_dtype(table.dtype)])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (table, size) = (inputs[1].bytes, inputs[1].dtype.size());
        for (y, &x) in outputs[0].bytes.chunks_exact_mut(size).zip(inputs[0].bytes) {
            y.copy_from_slice(&table[usize::from(x) * size..][..size]);
        }
        Ok(())
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        // A negative index counts from the end, which is where its bits point.
        let indices = b.cast(inputs[0], DType::I32)?;
        Ok(Some(vec![b.apply(Gather { axis: 0 }, &[inputs[1], indices])?]))
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        export_parts(node)
    }
}

core_ops!(Lookup);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_decomposition_agrees_for_both_signs() {
        assert_decomposes(Lookup, &[vector(&[-128i8, -1, 0, 127]), counting(&[256])]);
        assert_decomposes(Lookup, &[vector(&[0u8, 128, 255]), counting(&[256])]);
    }
}
