//! Operators that repeat elements.

use crate::framework::prelude::*;

impl Op for Expand {
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::require_broadcast("the input", &inputs[0].shape, &self.shape)?;
        Ok(vec![inputs[0].with_shape(&*self.shape)])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let shape = node.sizes("shape")?;
        shape::require_broadcast_sizes("the input", &inputs[0], &shape).ok()?;
        Some(vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let strides = shape::broadcast_strides(&inputs[0].shape, self.shape.len());
        repeat(inputs[0], &self.shape, &strides, &mut outputs[0]);
        Ok(())
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.move_to_operand("shape", 1)
    }
}

impl Op for Tile {
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, repeats) = (inputs[0], &self.repeats);
        ensure!(repeats.len() == x.rank(), "repeats {repeats:?} do not fit the axes of {x}");
        let sizes = x.shape.iter().zip(repeats).map(|(size, &times)| size.saturating_mul(times));
        Ok(vec![x.with_shape(sizes.collect::<Vec<_>>())])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![tiled(&inputs[0], &node.sizes("repeats")?)])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let x = inputs[0];
        let shape: Vec<_> = self.repeats.iter().zip(&x.shape).flat_map(|(&r, &n)| [r, n]).collect();
        let strides: Vec<_> = shape::strides(&x.shape).into_iter().flat_map(|s| [0, s]).collect();
        repeat(x, &shape, &strides, &mut outputs[0]);
        Ok(())
    }

    /// One axis at a time, so that the rank stays low enough for every backend.
    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (mut x, mut shape) = (inputs[0], b.sizes(inputs[0]));
        if self.repeats.contains(&0) || b.graph.is_empty(x) {
            let empty = self.infer(&[b.ty(x)])?.remove(0);
            return Ok(Some(vec![b.constant(Tensor::zeros(empty)?)]));
        }
        let repeats = b.attribute("repeats", &self.repeats).into_iter().enumerate().rev();
        for (axis, times) in repeats.filter(|(_, times)| times.fixed() != Some(1)) {
            let (outer, inner) = shape.split_at(axis);
            let [outer, inner]: [Size; 2] = [outer, inner].map(|sizes| sizes.iter().product());
            let rows = b.reshape(x, vec![outer.clone(), 1.into(), inner.clone()])?;
            shape[axis] = &shape[axis] * &times;
            x = b.expand(rows, vec![outer, times, inner])?;
        }
        Ok(Some(vec![b.reshape(x, shape)?]))
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.move_to_operand("repeats", 1)
    }
}

/// Fills `output` by walking `shape`. Along its last axis the strides are 0 or 1.
fn repeat(input: View, shape: &[usize], strides: &[isize], output: &mut ViewMut) {
    with_bits!(input.dtype, B => {
        let (x, mut rest) = (input.raw::<B>(), output.raw::<B>());
        for_each_row(shape, [strides], &mut |[start], [step], len| {
            let out = rest.split_off_mut(..len).expect("the rows tile the output");
            match step {
                0 => out.fill(x[start as usize]),
                _ => out.copy_from_slice(&x[start as usize..][..len]),
            }
        });
    });
}

fn tiled(shape: &[Size], repeats: &[Size]) -> Shape {
    shape.iter().zip(repeats).map(|(size, times)| size * times).collect()
}

fn lower_expand(cx: &mut Lowering) -> Result<ValueId> {
    let (x, wanted) = (cx.input(0)?, shape::as_axes(&cx.size_list(1)?)?);
    let shape = shape::broadcast_sizes(&[cx.sizes(x), wanted])?;
    cx.expand(x, shape)
}

fn lower_tile(cx: &mut Lowering) -> Result<ValueId> {
    let (x, repeats) = (cx.input(0)?, shape::as_axes(&cx.size_list(1)?)?);
    let own = cx.sizes(x);
    let broadcasts =
        own.iter().zip(&repeats).all(|(size, times)| [size, times].contains(&&1.into()));
    if broadcasts && own.len() == repeats.len() {
        return cx.expand(x, tiled(&own, &repeats));
    }
    Ok(cx.apply_sized::<Tile>(Attrs::new(), [("repeats", repeats)], &[x])?[0])
}

core_ops!(Expand, Tile);

onnx_ops! {
    "Expand" => lower_expand,
    "Tile" => lower_tile,
}

constant_checks!("Expand" | "Tile" => |cx| match cx.constant_operand(1)? {
    Some(sizes) => shape::sizes(&elements(&sizes)).map(drop),
    None => Ok(()),
});

quant_rules! { Selects:
    Expand => |Expand { shape }, cx| {
        let added = shape.len() - cx.rank(cx.operand(0).value);
        cx.moved(|ty, axis| Some(ty.moved_to(axis + added)))
    },
    Tile => |Tile { repeats }, cx| cx.moved(|ty, axis| {
        let len = ty.channels.len();
        Some(ty.select(axis, (0..len * repeats[axis]).map(|index| index % len)))
    }),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_input_and_the_shape_broadcast_together() {
        for &dtype in DType::ALL {
            let y = newest("Expand", &[whole(dtype, &[2, 1], &[0, 1]), vector(&[1_i64, 1, 2])]);
            assert_eq!(y, whole(dtype, &[1, 2, 2], &[0, 0, 1, 1]));
        }
        assert_exports(Expand { shape: vec![2, 0, 3] }, &[counting(&[1, 3])]);
    }

    #[test]
    fn tiles_repeat_the_whole_tensor() {
        let y = newest("Tile", &[counting(&[2, 2]), vector(&[1_i64, 2])]);
        assert_eq!(y, whole(DType::F32, &[2, 4], &[0, 1, 0, 1, 2, 3, 2, 3]));
        for repeats in [vec![2, 1, 3], vec![1, 0, 2]] {
            assert_decomposes(Tile { repeats: repeats.clone() }, &[counting(&[2, 3, 2])]);
            assert_exports(Tile { repeats }, &[counting(&[2, 3, 2])]);
        }
    }

    #[test]
    fn a_huge_result_is_refused() {
        let result = onnx("Tile", 13, Attrs::new(), &[counting(&[4]), vector(&[i64::MAX])]);
        assert_refused(result, "is too large: a tensor may take up to 1 TiB");
    }
}
