//! Operators that keep every element where it is.

use crate::framework::prelude::*;

macro_rules! copies {
    ($($op:ident),+) => {$(
        impl Op for $op {
            const KIND: Kind = Kind::Movement;
            const KEEPS_SHAPE: bool = true;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                Ok(vec![inputs[0].clone()])
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                outputs[0].bytes.copy_from_slice(inputs[0].bytes);
                Ok(())
            }

            fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
                node.op = Identity::NAME;
                Ok(())
            }
        }
    )+};
}

// Plain kernels see every tensor in row-major order, so a change of layout is a copy to them.
copies!(Identity, Reorder);

impl Op for Reshape {
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, y) = (inputs[0], inputs[0].with_shape(&*self.shape));
        y.check_limits()?;
        ensure!(x.elements() == y.elements(), "{x} cannot be reshaped to {:?}", self.shape);
        Ok(vec![y])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let shape = node.sizes("shape")?;
        let [before, after]: [Size; 2] = [&inputs[0], &shape].map(|it| it.iter().product());
        before.equals(after).then(|| vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        Identity.run(inputs, outputs)
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        if self.shape.contains(&0) {
            node.attrs.insert("allowzero", tenon_ir::Attr::Int(1));
        }
        node.move_to_operand("shape", 1)
    }
}

fn lower_reshape(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let allow_zero = cx.opset >= 14 && cx.attr("allowzero", false)?;
    let (wanted, own) = (cx.size_list(1)?, cx.sizes(x));
    let misfit = || error!("{} cannot be reshaped to {wanted:?}", cx.ty(x));
    let (mut shape, mut copied, mut free) = (Shape::new(), Vec::new(), None);
    for (axis, size) in wanted.iter().enumerate() {
        shape.push(if size.at_least(1) {
            size.clone()
        } else if size.pin() == 0 && !allow_zero {
            copied.push(axis);
            own.get(axis).ok_or_else(misfit)?.clone()
        } else if size.pin() == -1 && free.is_none() {
            free = Some(axis);
            1.into()
        } else {
            size.equals(0).then(|| 0.into()).ok_or_else(misfit)?
        });
    }
    if let Some(free) = free {
        // An empty axis that is copied says nothing about the free one, so both sides omit it.
        let kept = |axis: &usize| !copied.contains(axis);
        let count = |shape: &[Size]| {
            (0..shape.len()).filter(kept).map(|axis| &shape[axis]).product::<Size>()
        };
        let (total, others) = (count(&own), count(&shape));
        ensure!(others.at_least(1) && total.is_multiple_of(&others), "{}", misfit());
        shape[free] = total.div_floor(others);
    }
    cx.reshape(x, shape)
}

fn check_wanted_shape(cx: &mut Lowering) -> Result<()> {
    let Some(wanted) = cx.constant_operand(1)? else { return Ok(()) };
    let wanted = elements::<i64>(&wanted);
    let negative: Vec<_> = wanted.iter().filter(|&&size| size < 0).collect();
    ensure!(matches!(negative[..], [] | [-1]), "no tensor can be reshaped to {wanted:?}");
    Ok(())
}

/// `x` as a matrix whose rows are the axes before `axis`, which may be the rank.
pub fn flatten(b: &mut Builder, x: ValueId, axis: i64) -> Result<ValueId> {
    let shape = b.sizes(x);
    let rank = shape.len();
    let axis = if axis == rank as i64 { rank } else { shape::axis(axis, rank)? };
    b.reshape(x, vec![shape[..axis].iter().product::<Size>(), shape[axis..].iter().product()])
}

/// `x` with a new axis of size 1, which is at most the rank.
pub fn insert_axis(b: &mut Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let mut shape = b.sizes(x);
    shape.insert(axis, 1.into());
    b.reshape(x, shape)
}

fn lower_squeeze(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let given = cx.attr_or_ints("axes", 13, 1)?.unwrap_or_default();
    let (ty, axes) = (cx.hint(x), shape::axis_set(&given, cx.rank(x))?);
    if let Some(axis) = axes.iter().find(|&&axis| ty.shape[axis] != 1) {
        bail!("axis {axis} of {ty} cannot be squeezed");
    }
    let own = cx.sizes(x);
    let stays = |axis: &usize| match axes[..] {
        [] => !own[*axis].equals(1),
        _ => !axes.contains(axis),
    };
    let shape: Shape = (0..ty.rank()).filter(stays).map(|axis| own[axis].clone()).collect();
    cx.reshape(x, shape)
}

fn lower_unsqueeze(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let given = cx.attr_or_ints("axes", 13, 1)?.ok_or_else(|| error!("the axes are missing"))?;
    let (rank, limit) = (cx.rank(x) + given.len(), tenon_ir::MAX_RANK);
    ensure!(rank <= limit, "rank {rank} is above the limit of {limit}");
    let (mut axes, mut shape) = (shape::axes(&given, rank)?, cx.sizes(x));
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1.into()));
    cx.reshape(x, shape)
}

core_ops!(Identity, Reorder, Reshape);
constant_checks!("Reshape" => check_wanted_shape);

onnx_ops! {
    "Identity" => |cx| Ok(cx.item(0).clone()),
    "Reshape" => lower_reshape,
    "Squeeze" => lower_squeeze,
    "Unsqueeze" => lower_unsqueeze,
    "Flatten" => |cx| {
        let (x, axis) = (cx.input(0)?, cx.attr("axis", 1)?);
        flatten(cx, x, axis)
    },
}

/// The type after a reshape, if one axis of the result spans the whole of the channels' axis.
fn reshaped(ty: &AffineType, axis: usize, from: &[usize], to: &[usize]) -> Option<AffineType> {
    let (before, len, after) = shape::split_at_axis(from, axis);
    (0..to.len()).find_map(|axis| {
        let (outer, size, inner) = shape::split_at_axis(to, axis);
        let spans = before % outer == 0 && after % inner == 0;
        spans.then(|| ty.select(axis, (0..size).map(|index| index / (after / inner) % len)))
    })
}

quant_rules! { Selects:
    Identity => |_, cx| cx.moved(|ty, _| Some(ty.clone())),
    Reshape => |Reshape { shape }, cx| {
        let from = cx.hint(cx.operand(0).value).shape.clone();
        cx.moved(|ty, axis| reshaped(ty, axis, &from, &shape))
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn reshape(from: &[usize], to: &[i64], allowzero: bool) -> Result<Tensor> {
        onnx(
            "Reshape",
            14,
            Attrs::new().with("allowzero", allowzero),
            &[counting(from), vector(to)],
        )
    }

    #[test]
    fn sizes_are_copied_and_inferred() {
        assert_eq!(reshape(&[2, 3, 4], &[0, -1, 2], false).unwrap(), counting(&[2, 6, 2]));
        assert_eq!(reshape(&[0, 3, 4], &[0, -1], false).unwrap(), counting(&[0, 12]));
        assert_eq!(reshape(&[3, 0], &[0, 5], true).unwrap(), counting(&[0, 5]));
        assert_eq!(reshape(&[1], &[], false).unwrap(), counting(&[]));
        assert_exports(Reshape { shape: vec![0, 5] }, &[counting(&[3, 0])]);
    }

    #[test]
    fn a_shape_must_hold_the_elements() {
        for to in [&[4, -1][..], &[-1, -1], &[-2, -3], &[6, 0], &[7], &[i64::MAX, i64::MAX, -1]] {
            assert_refused(
                reshape(&[6], to, false),
                &format!("f32[6] cannot be reshaped to {to:?}"),
            );
        }
    }

    #[test]
    fn axes_of_size_one_come_and_go() {
        let (x, ends) = (counting(&[1, 3, 1]), vector(&[-1_i64, 0]));
        assert_eq!(newest("Unsqueeze", &[counting(&[3]), ends]), x);
        assert_eq!(newest("Squeeze", &[counting(&[1, 3, 1])]), counting(&[3]));
        let x = [x];
        let squeeze = |axis: i64| onnx("Squeeze", 11, Attrs::new().with("axes", vec![axis]), &x);
        assert_eq!(squeeze(-1).unwrap(), counting(&[1, 3]));
        assert_refused(squeeze(1), "axis 1 of f32[1, 3, 1] cannot be squeezed");
    }

    #[test]
    fn flattening_takes_either_end() {
        for (axis, shape) in [(0_i64, [1, 6]), (-1, [2, 3]), (2, [6, 1])] {
            let y = onnx("Flatten", 13, Attrs::new().with("axis", axis), &[counting(&[2, 3])]);
            assert_eq!(y.unwrap(), counting(&shape));
        }
    }
}
