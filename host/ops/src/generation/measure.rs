//! Operators that tell a tensor's shape, which is a constant unless one of its sizes is free.

use crate::framework::prelude::*;

fn lower_shape(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let shape = cx.sizes(x);
    let rank = shape.len() as i64;
    let bounds =
        if cx.opset < 15 { [0, rank] } else { [cx.attr("start", 0)?, cx.attr("end", rank)?] };
    let [start, end] = bounds.map(|i| (if i < 0 { i + rank } else { i }).clamp(0, rank) as usize);
    let sizes = &shape[start..end.max(start)];
    cx.size_tensor(TensorType::new(DType::I64, [sizes.len()]), sizes.into())
}

onnx_ops! {
    "Shape" => lower_shape,
    "Size" => |cx| {
        let x = cx.input(0)?;
        let count: Size = cx.sizes(x).iter().product();
        cx.size_scalar(count, DType::I64)
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn bounds_of_a_shape_are_clamped() {
        let x = [counting(&[2, 3, 4])];
        for (start, end, sizes) in
            [(-2, i64::MAX, &[3_i64, 4][..]), (i64::MIN, 1, &[2]), (2, 1, &[])]
        {
            let attrs = Attrs::new().with("start", start).with("end", end);
            assert_eq!(onnx("Shape", 15, attrs, &x).unwrap(), vector(sizes));
        }
        assert_eq!(newest("Size", &x), Tensor::scalar(24_i64));
    }
}
