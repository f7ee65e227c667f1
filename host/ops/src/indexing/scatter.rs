//! Operators that write the places which indices name.

use tenon_plugin_api::attrs::{Attr, AttrValue};

use super::mean;
use super::places::{self, Visit};
use crate::attention::cache::update_cache;
use crate::framework::prelude::*;

impl Op for ScatterElements {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        places::check_elements(inputs[0], inputs[1], self.axis)?;
        result_type(inputs, inputs[1].with_dtype(inputs[0].dtype))
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        shape::are_equal(&places::elements_shape(inputs, self.axis)?, &inputs[2])
            .then(|| vec![inputs[0].clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let walk = |visit: Visit| places::visit_elements(&inputs[0], inputs[1], self.axis, visit);
        scatter(inputs, &mut outputs[0], self.reduction, 1, &walk)
    }
}

impl Op for ScatterND {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        result_type(inputs, places::slices_type(inputs[0], inputs[1], 0)?)
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        shape::are_equal(&places::slices_shape(inputs, 0)?, &inputs[2])
            .then(|| vec![inputs[0].clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let len = places::slice_len(&inputs[0], &inputs[1], 0);
        let walk = |visit: Visit| places::visit_slices(&inputs[0], inputs[1], 0, visit);
        scatter(inputs, &mut outputs[0], self.reduction, len, &walk)
    }
}

fn result_type(inputs: &[&TensorType], updates: TensorType) -> Result<Vec<TensorType>> {
    ensure!(*inputs[2] == updates, "the updates must be {updates}, but are {}", inputs[2]);
    Ok(vec![inputs[0].clone()])
}

/// Copies the data, and combines `len` updates with each place that `walk` visits, in order.
fn scatter(
    inputs: &[View],
    output: &mut ViewMut,
    reduction: ScatterReduction,
    len: usize,
    walk: &dyn Fn(Visit) -> Result<()>,
) -> Result<()> {
    let (data, updates) = (inputs[0], inputs[2]);
    with_number!(data.dtype, N => {
        let combine = match reduction {
            ScatterReduction::None => return replace(data, updates, output, len, walk),
            ScatterReduction::Add => N::plus,
            ScatterReduction::Mul => N::times,
            ScatterReduction::Max => N::larger,
            ScatterReduction::Min => N::smaller,
        };
        let updates = updates.numbers::<N>()?;
        let mut updates = updates.iter();
        output.write(|out: &mut [N]| {
            N::widen(data.dtype, data.bytes, out);
            walk(&mut |start| {
                let pairs = out[start..][..len].iter_mut().zip(&mut updates);
                pairs.for_each(|(y, &update)| *y = combine(*y, update));
            })
        })
    })
}

fn replace(
    data: View,
    updates: View,
    output: &mut ViewMut,
    len: usize,
    walk: &dyn Fn(Visit) -> Result<()>,
) -> Result<()> {
    output.bytes.copy_from_slice(data.bytes);
    with_bits!(data.dtype, B => {
        let (out, mut rest) = (output.raw::<B>(), updates.raw::<B>());
        walk(&mut |start| match rest.split_off(..len).expect("the places tile the updates") {
            [one] => out[start] = *one,
            many => out[start..][..len].copy_from_slice(many),
        })
    })
}

fn lower_elements(cx: &mut Lowering) -> Result<ValueId> {
    let (data, indices, updates) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let axis = cx.axis(data, 0)?;
    lower_reduction(cx, [data, updates], &|b, [data, updates], reduction| {
        b.apply(ScatterElements { axis, reduction }, &[data, indices, updates])
    })
}

fn lower_nd(cx: &mut Lowering) -> Result<ValueId> {
    let (data, indices, updates) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    places::require_indices(cx.hint(indices))?;
    let indices = cx.cast(indices, DType::I64)?;
    lower_reduction(cx, [data, updates], &|b, [data, updates], reduction| {
        b.apply(ScatterND { reduction }, &[data, indices, updates])
    })
}

/// Appends a scatter of the given data and updates, at the places that its node names.
type Scatter<'a> = &'a dyn Fn(&mut Builder, [ValueId; 2], ScatterReduction) -> Result<ValueId>;

fn lower_reduction(cx: &mut Lowering, operands: [ValueId; 2], scatter: Scatter) -> Result<ValueId> {
    match if cx.opset < 16 { None } else { cx.optional_attr("reduction")? } {
        None => scatter(cx, operands, ScatterReduction::None),
        Some(Attr::Text(name)) if name == "mean" && cx.opset >= 29 => {
            mean::lower(cx, operands, &|b, operands| scatter(b, operands, ScatterReduction::Add))
        }
        Some(name) => scatter(cx, operands, ScatterReduction::from_attr(&name)?),
    }
}

fn read_circular(cx: &mut Lowering) -> Result<bool> {
    match cx.optional_attr::<String>("mode")?.as_deref() {
        None | Some("linear") => Ok(false),
        Some("circular") => Ok(true),
        Some(other) => bail!("mode `{other}` is neither linear nor circular"),
    }
}

/// The write indices stay operands, so that one plan serves every step of a decoder.
fn lower_tensor_scatter(cx: &mut Lowering) -> Result<ValueId> {
    let (cache, update) = (cx.input(0)?, cx.input(1)?);
    let (axis, mut shape) = (cx.axis(cache, -2)?, cx.shape(cache));
    ensure!(axis != 0, "the sequence axis cannot be the batch axis");
    let (capacity, rank) = (shape[axis], shape.len());
    shape[axis] = cx.ty(update).shape.get(axis).map_or(0, |&len| len.min(capacity));
    let (given, room) = (cx.ty(update), cx.ty(cache));
    ensure!(given.shape == shape, "the update {given} does not fit {room} along axis {axis}");
    let (starts, circular) = (cx.optional(2)?, read_circular(cx)?);
    if shape.contains(&0) {
        return Ok(cache);
    }
    if let (Some(starts), 4, 2, false) = (starts, rank, axis, circular) {
        return update_cache(cx, [update, starts], &[cache], &capacity.into());
    }
    let mut places = cx.positions(shape[axis], axis, rank)?;
    if let Some(starts) = starts {
        let starts = cx.reshape(starts, shape::along(shape[0], 0, rank))?;
        places = cx.apply(Add, &[starts, places])?;
    }
    if circular {
        places = cx.with_scalar(Mod { fmod: false }, places, capacity as f64)?;
    }
    let indices = cx.expand(places, shape)?;
    cx.apply(ScatterElements { axis, reduction: ScatterReduction::None }, &[cache, indices, update])
}

core_ops!(ScatterElements, ScatterND);

onnx_ops! {
    "Scatter" => lower_elements,
    "ScatterElements" => lower_elements,
    "ScatterND" => lower_nd,
    "TensorScatter" => lower_tensor_scatter,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn updates_of_one_place_combine_in_order() {
        use ScatterReduction::*;
        for (reduction, y) in [(None, 2), (Add, 10), (Mul, 30), (Max, 5), (Min, 2_i16)] {
            for (op, shape) in [("ScatterElements", &[2][..]), ("ScatterND", &[2, 1])] {
                let inputs =
                    [vector(&[7_i16, 3]), tensor(shape, &[1_i64, -1]), vector(&[5_i16, 2])];
                let got = onnx(op, 18, Attrs::new().with("reduction", reduction), &inputs);
                assert_eq!(got.unwrap(), vector(&[7, y]), "{op} with {reduction:?}");
            }
        }
    }

    #[test]
    fn updates_must_fit_the_slices() {
        let scatter = |updates| {
            onnx("ScatterND", 13, Attrs::new(), &[counting(&[2, 2]), vector(&[1_i64]), updates])
        };
        assert_eq!(scatter(counting(&[2])).unwrap(), whole(DType::F32, &[2, 2], &[0, 1, 0, 1]));
        assert_refused(scatter(counting(&[3])), "the updates must be f32[2], but are f32[3]");
    }

    #[test]
    fn only_a_circular_cache_wraps_around() {
        let update = whole(DType::F32, &[2, 2, 1], &[10, 11, 12, 13]);
        let inputs = [counting(&[2, 3, 1]), update, vector(&[0_i64, 2])];
        let y =
            onnx("TensorScatter", 24, Attrs::new().with("mode", "circular".to_owned()), &inputs);
        assert_eq!(y.unwrap(), whole(DType::F32, &[2, 3, 1], &[10, 11, 2, 13, 4, 12]));
        let linear = onnx("TensorScatter", 24, Attrs::new(), &inputs);
        assert_refused(linear, "index 3 is out of range for axis 1 of f32[2, 3, 1]");
    }
}
