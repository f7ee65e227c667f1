//! Reductions.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result, ensure, ops, register};

use super::Builder;
use super::summation::{LONGEST_CHAIN, LONGEST_ROW};
use crate::program::{Algorithm, Primitive, Window};
use crate::tensor::{Desc, Tensor, is_one, product, sizes};

macro_rules! reductions {
    ($($name:ident => $algorithm:ident),+) => {
        register!(Builder, $(OpRule::new(|out, op: &ops::$name, node| {
            lower(out, Algorithm::$algorithm, &op.axes, node)
        })),+);
    };
}

reductions!(
    ReduceSum => REDUCE_SUM,
    ReduceMean => REDUCE_MEAN,
    ReduceProd => REDUCE_PRODUCT,
    ReduceMax => REDUCE_MAX,
    ReduceMin => REDUCE_MIN
);

fn lower(out: &mut Builder, algorithm: Algorithm, axes: &[usize], node: Node) -> Result<()> {
    ensure!(
        out.settings.finite_math
            || !matches!(algorithm, Algorithm::REDUCE_MAX | Algorithm::REDUCE_MIN),
        "oneDNN's {} drops NaN and infinity, which needs `finite_math`",
        node.op()
    );
    let (x, shape) = (out.get(node.input(0))?, &node.output(0).sizes());
    let (rows, rank) = (product(shape), x.rank());
    let is_image_mean = algorithm == Algorithm::REDUCE_MEAN
        && (3..=5).contains(&rank)
        && axes.iter().copied().eq(2..rank)
        && x.desc.has_layout(&Layout::channels_last(rank));
    let len: Size = axes.iter().map(|&axis| &x.shape()[axis]).product();
    let y = if is_one(&len) {
        // oneDNN refuses to reduce nothing.
        x
    } else if is_image_mean {
        global_average_pool(out, &x)
    } else {
        // The fast kernels reduce only the innermost axes.
        let kept = (0..rank).filter(|axis| !axes.contains(axis));
        let x = x.transposed(&kept.chain(axes.iter().copied()).collect::<Vec<_>>());
        let x = out.flatten(&x, &sizes![&rows, &len]);
        match algorithm {
            Algorithm::REDUCE_SUM => out.row_sums(&x),
            Algorithm::REDUCE_MEAN if !out.is_short(&len, LONGEST_ROW) => out.row_means(&x),
            _ => out.call(Primitive::Reduction(algorithm), vec![x], Desc::plain(&sizes![rows, 1])),
        }
    };
    let y = out.reshape(&y, shape);
    out.set(node.output(0), y);
    Ok(())
}

fn global_average_pool(out: &mut Builder, x: &Tensor) -> Tensor {
    let x = out.channels_last(x);
    let (leading, kernel) = x.shape().split_at(2);
    let pixels = product(kernel);
    if !out.is_short(&pixels, LONGEST_CHAIN) {
        let sums = out.sums(&x.view(Desc::plain(&sizes![&leading[0], &pixels, &leading[1]])));
        let count = out.number(&pixels);
        return out.binary(Algorithm::DIV, &sums, &count);
    }
    let window = Window::dense(kernel.len());
    let pooling =
        Primitive::Pooling { algorithm: Algorithm::POOL_MEAN, kernel: kernel.into(), window };
    let result = Desc::channels_last(&[leading, &vec![1.into(); kernel.len()]].concat());
    out.call(pooling, vec![x], result)
}
