//! Softmax, LayerNormalization and reductions, which accumulate in f64.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, ops};

use crate::bug::Bug;
use crate::program::Kernel;
use crate::walk::{Walk, count, fill};

/// Unlike `f64::max`, this keeps a NaN.
pub fn maximum(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

/// A walk whose inner loops are `axes`, and the number of elements in those loops.
fn lanes(shape: &[usize], axes: &[usize]) -> (Walk, usize) {
    let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let perm = Vec::from_iter(kept.chain(axes.iter().copied()));
    (Walk::permuted(shape, &perm), axes.iter().map(|&axis| shape[axis]).product())
}

pub fn softmax(bug: Bug, node: Node) -> Result<Kernel> {
    let (ops::Softmax { axis }, x) = (node.decode()?, node.input(0));
    let end = if bug == Bug::SoftmaxFlattens { x.rank() } else { axis + 1 };
    let (x, (walk, len)) = (x.id(), lanes(x.shape(), &Vec::from_iter(axis..end)));
    Ok(Box::new(move |values, out| {
        let x = values.floats(x);
        for start in (0..x.len()).step_by(len) {
            let lane = (start..start + len).map(|position| walk.at(position));
            let top = lane.clone().map(|i| x[i].into()).fold(f64::NEG_INFINITY, maximum) as f32;
            let shift = if bug == Bug::SoftmaxUnshifted { 0.0 } else { top };
            let power = |i: usize| f64::from((x[i] - shift).exp());
            let sum: f64 = lane.clone().map(power).sum();
            lane.for_each(|i| out[i] = (power(i) / sum) as f32);
        }
        Ok(())
    }))
}

pub fn layer_norm(bug: Bug, node: Node) -> Result<Kernel> {
    let ops::LayerNormalization { axis, epsilon } = node.decode()?;
    let epsilon = f64::from(if bug == Bug::FixedEpsilon { 1e-5 } else { epsilon });
    let (x, scale) = (node.input(0).id(), node.input(1).id());
    let bias = node.optional_input(2).map(|bias| bias.id());
    let len = count(&node.input(0).shape()[axis..]);
    Ok(Box::new(move |values, out| {
        let (scale, bias) = (values.floats(scale), bias.map(|id| values.floats(id)));
        for (x, out) in values.floats(x).chunks(len).zip(out.chunks_mut(len)) {
            let mean = x.iter().map(|&x| f64::from(x)).sum::<f64>() / len as f64;
            let variance = if bug == Bug::OnePassVariance {
                let squares = x.iter().map(|x| x * x).sum::<f32>() / len as f32;
                (squares - (mean as f32).powi(2)).max(0.0).into()
            } else {
                x.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / len as f64
            };
            let normal = |i: usize| ((f64::from(x[i]) - mean) / (variance + epsilon).sqrt()) as f32;
            fill(out, |i| normal(i) * scale[i] + bias.map_or(0.0, |bias| bias[i]));
        }
        Ok(())
    }))
}

pub fn reduce(bug: Bug, node: Node) -> Result<Kernel> {
    let axes = match node.op() {
        "ReduceSum" => node.decode::<ops::ReduceSum>()?.axes,
        "ReduceMean" => node.decode::<ops::ReduceMean>()?.axes,
        _ => node.decode::<ops::ReduceMax>()?.axes,
    };
    let (x, shape) = (node.input(0).id(), node.input(0).shape());
    let (mut walk, len) = lanes(shape, &axes);
    if bug == Bug::AxesAssumedAdjacent {
        let outer = count(&shape[..axes[0]]);
        walk = lanes(&[outer, len, count(shape) / outer / len], &[1]).0;
    }
    let largest = node.is::<ops::ReduceMax>();
    let divisor = if node.is::<ops::ReduceMean>() { len as f64 } else { 1.0 };
    let least = if bug == Bug::ReduceMaxFromTiny { f32::MIN_POSITIVE } else { f32::NEG_INFINITY };
    Ok(Box::new(move |values, out| {
        let x = values.floats(x);
        fill(out, |i| {
            let lane = (i * len..(i + 1) * len).map(|position| f64::from(x[walk.at(position)]));
            let total = if largest { lane.fold(least.into(), maximum) } else { lane.sum() };
            (total / divisor) as f32
        });
        Ok(())
    }))
}
