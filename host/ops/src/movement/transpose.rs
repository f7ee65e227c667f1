//! Permutations of axes, and the moves between depth and space that are made of them.

use crate::framework::prelude::*;

/// How many elements of the result's last axis are copied in one pass. The cache lines that they
/// come from then last until their neighbours are wanted.
const STRIP: usize = 128;

impl Op for Transpose {
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, perm) = (inputs[0], &self.perm);
        let fits = perm.len() == x.rank() && (0..x.rank()).all(|axis| perm.contains(&axis));
        ensure!(fits, "{perm:?} is not a permutation of the axes of {x}");
        Ok(vec![x.with_shape(perm.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>())])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![self.perm.iter().map(|&axis| inputs[0][axis].clone()).collect()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (x, y) = (inputs[0], &mut outputs[0]);
        let Some(last) = y.shape.iter().rposition(|&size| size > 1) else {
            return Identity.run(inputs, outputs);
        };
        let own = shape::strides(&x.shape);
        let from: Vec<_> = self.perm.iter().map(|&axis| own[axis]).collect();
        let (to, mut strip) = (shape::strides(&y.shape), y.shape.clone());
        let (size, stride) = (strip[last], from[last] as usize);
        let width = if stride == 1 { size } else { STRIP };
        for start in (0..size).step_by(width) {
            strip[last] = width.min(size - start);
            copy_strided(x.dtype, &strip, (x.bytes, start * stride, &from), (y.bytes, start, &to));
        }
        Ok(())
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        if self.perm.is_empty() {
            node.attrs = Attrs::new();
        }
        Ok(())
    }
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let perm = match cx.optional_attr::<Vec<i64>>("perm")? {
        Some(perm) => shape::axes(&perm, cx.rank(x))?,
        None => (0..cx.rank(x)).rev().collect(),
    };
    cx.transpose(x, perm)
}

/// What DepthToSpace and SpaceToDepth both read from their node.
struct Blocks {
    x: ValueId,
    shape: [Size; 4],
    side: usize,
    /// Whether a block's elements are neighbours along the channels, and not a depth apart.
    adjacent: bool,
}

impl Blocks {
    fn read(cx: &mut Lowering, mode_since: u32) -> Result<Self> {
        let (x, side) = (cx.input(0)?, cx.required_attr("blocksize")?);
        ensure!((1..1 << 20).contains(&side), "a block size of {side} is out of range");
        let Ok(shape) = cx.sizes(x).try_into() else { bail!("{} is not an image", cx.ty(x)) };
        let mode = if cx.opset < mode_since { None } else { cx.optional_attr::<String>("mode")? };
        let adjacent = match mode.as_deref() {
            None | Some("DCR") => false,
            Some("CRD") => true,
            Some(other) => bail!("mode `{other}` is neither DCR nor CRD"),
        };
        Ok(Self { x, shape, side, adjacent })
    }
}

fn lower_depth_to_space(cx: &mut Lowering) -> Result<ValueId> {
    let Blocks { x, shape: [n, c, h, w], side, adjacent } = Blocks::read(cx, 11)?;
    ensure!(c.is_multiple_of(side * side), "{c} channels do not fill blocks of {side}x{side}");
    let (depth, block) = (c.div_floor(side * side), Size::from(side));
    let result = vec![n.clone(), depth.clone(), &h * side, &w * side];
    let (split, perm) = match adjacent {
        true => (vec![n, depth, block.clone(), block, h, w], [0, 1, 4, 2, 5, 3]),
        false => (vec![n, block.clone(), block, depth, h, w], [0, 3, 4, 1, 5, 2]),
    };
    let split = cx.reshape(x, split)?;
    let moved = cx.transpose(split, perm)?;
    cx.reshape(moved, result)
}

fn lower_space_to_depth(cx: &mut Lowering) -> Result<ValueId> {
    let Blocks { x, shape: [n, c, h, w], side, adjacent } = Blocks::read(cx, 28)?;
    let fits = h.is_multiple_of(side) && w.is_multiple_of(side);
    ensure!(fits, "an image of {h}x{w} does not divide into blocks of {side}x{side}");
    let (rows, columns) = (h.div_floor(side), w.div_floor(side));
    let result = vec![n.clone(), &c * (side * side), rows.clone(), columns.clone()];
    let split = cx.reshape(x, vec![n, c, rows, side.into(), columns, side.into()])?;
    let perm = if adjacent { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let moved = cx.transpose(split, perm)?;
    cx.reshape(moved, result)
}

core_ops!(Transpose);

onnx_ops! {
    "Transpose" => lower,
    "DepthToSpace" => lower_depth_to_space,
    "SpaceToDepth" => lower_space_to_depth,
}

constant_checks!("Transpose" => |cx| {
    let perm = cx.attr("perm", Vec::<i64>::new())?;
    shape::axes(&perm, perm.len()).map(drop)
});

quant_rules!(Selects: Transpose => |Transpose { perm }, cx| {
    cx.moved(|ty, axis| Some(ty.moved_to(perm.iter().position(|&from| from == axis)?)))
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn axes_reverse_by_default_across_strips() {
        let rows = STRIP + 5;
        let numbers: Vec<_> = (0..3 * rows).map(|i| (i % rows * 3 + i / rows) as f32).collect();
        assert_eq!(
            newest("Transpose", &[counting(&[1, rows, 3])]),
            tensor(&[3, rows, 1], &numbers)
        );
    }

    #[test]
    fn only_a_permutation_is_taken() {
        let result =
            onnx("Transpose", 13, Attrs::new().with("perm", vec![0_i64]), &[counting(&[2, 3])]);
        assert_refused(result, "[0] is not a permutation of the axes of f32[2, 3]");
    }

    #[test]
    fn depth_and_space_are_inverses_in_both_modes() {
        for (mode, numbers) in
            [("DCR", [0, 2, 4, 6, 1, 3, 5, 7]), ("CRD", [0, 1, 2, 3, 4, 5, 6, 7])]
        {
            let attrs = Attrs::new().with("blocksize", 2_i64).with("mode", mode.to_owned());
            let (deep, wide) =
                ([counting(&[1, 8, 1, 1])], [whole(DType::F32, &[1, 2, 2, 2], &numbers)]);
            assert_eq!(onnx("DepthToSpace", 13, attrs.clone(), &deep).unwrap(), wide[0]);
            assert_eq!(onnx("SpaceToDepth", 28, attrs, &wide).unwrap(), deep[0]);
        }
    }
}
