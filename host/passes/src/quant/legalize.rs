//! `qnn-legalize`: makes the lookup tables, and gives integer operators the form that backends have
//! fast kernels for: signed symmetric weights, with bias, clamp and rounding inside.

use tenon_ir::{DType, Graph, Node, Size, Tensor, ValueId};
use tenon_ops::elements;
use tenon_plugin_api::ops::*;

use super::boundary::affine_type;
use super::canonicalize::is_quantized;
use super::table::tabulate;
use crate::rewrite::{Replacement, Rewriter, Rule, apply_rules};
use crate::site::{Site, either_order, replace_by};
use crate::{Folder, PassContext, Result};

const RULES: &[(&str, Rule)] = &[
    ("signed-weights", signed_weights),
    ("dynamic-product", dynamic_product),
    ("fuse-bias", fuse_bias),
    ("fuse-clamp", fuse_clamp),
    ("fuse-rounding", fuse_rounding),
];

/// The pass.
pub fn legalize(graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
    if !graph.nodes().iter().any(|node| is_quantized(node) || node.is_nest()) {
        return Ok(());
    }
    let mut rewriter = Rewriter::new(graph, cx);
    while let Some((node, _)) = rewriter.next_node() {
        match tabulate(rewriter.graph, &node, cx)? {
            Some(results) => rewriter.replace(node, &results),
            None => rewriter.keep(node),
        }
    }
    rewriter.finish();
    apply_rules(graph, cx, folder, RULES)
}

/// The axis of the result's channels, if a node is a quantised product.
fn channel_axis(site: &Site, node: &Node) -> Option<usize> {
    if node.is::<QMatMul>() || node.is::<DynamicQMatMul>() {
        return Some(site.rank(node.outputs[0]) - 1);
    }
    (node.is::<QConv>() || node.is::<QConvTranspose>()).then_some(1)
}

/// The node that computes `value` for one user, and how it rounds.
fn rounder(site: &Site, value: ValueId) -> Option<(Node, Rounding)> {
    let node = site.node(value).filter(|_| site.uses(value) == 1)?;
    let output = node.attrs.get("output").ok()?;
    Some((node.clone(), output.or(node.is::<DynamicQMatMul>().then_some(Rounding::REAL))?))
}

/// Appends a copy of `node` that rounds in another way.
fn rebuild(site: &mut Site, mut node: Node, output: Rounding) -> Replacement {
    if !(node.is::<DynamicQMatMul>() && output.is_real()) {
        node.attrs = node.attrs.with("output", output);
    }
    let results = site.apply_named(&node.op, node.attrs, &node.inputs).ok()?;
    let id = site.graph.producer(results[0])?;
    site.graph[id].origin.op = node.origin.op;
    Some(results)
}

/// Constant weights that fit i8 once their one zero point is taken off are stored so.
fn signed_weights(site: &mut Site, node: &Node) -> Replacement {
    channel_axis(site, node)?;
    let (w, zero_points) =
        (site.graph.constant(node.inputs[1])?, site.graph.constant(node.inputs[3])?);
    let zero_points = elements::<i64>(zero_points);
    let zero_point = *zero_points.first()?;
    let is_legal = w.dtype() == DType::I8 && zero_point == 0;
    (!is_legal && zero_points.iter().all(|&other| other == zero_point)).then_some(())?;
    let shifted = elements::<i64>(w).into_iter().map(|w| i8::try_from(w - zero_point).ok());
    let shifted = Tensor::new(w.shape(), &shifted.collect::<Option<Vec<_>>>()?).ok()?;
    let shifted = shifted.with_key(Tensor::derive_key(("signed-weights", w.key(), zero_point)));
    let mut node = node.clone();
    node.inputs[1] = site.constant(shifted);
    node.inputs[3] = site.tensor(&[zero_points.len()], &vec![0i8; zero_points.len()]).ok()?;
    let output = node.attrs.get("output").ok()?.unwrap_or(Rounding::REAL);
    rebuild(site, node, output)
}

/// `value` as a vector with one element for each channel of `like`, if it varies along no other axis.
fn per_channel(site: &mut Site, value: ValueId, like: ValueId, axis: usize) -> Option<ValueId> {
    let (shape, full) = (site.sizes(value), site.sizes(like));
    let skipped = full.len().checked_sub(shape.len())?;
    (0..shape.len()).all(|own| shape[own].equals(1) || skipped + own == axis).then_some(())?;
    let flat = site.reshape(value, vec![shape.iter().product::<Size>()]).ok()?;
    site.expand(flat, &full[axis..=axis]).ok()
}

/// `Cast(MatMulInteger(x, w)) * (x_scale * w_scale)`, which dynamic quantisation writes.
fn dynamic_product(site: &mut Site, node: &Node) -> Replacement {
    either_order::<Mul>(node).into_iter().find_map(|[real, scales]| {
        let (Cast { to: DType::F32 }, sums) = site.sole(real)? else { return None };
        let (MatMulInteger, operands) = site.sole(sums[0])?;
        let [x_scale, w_scale] = site
            .operands_of::<Mul>(scales)
            .into_iter()
            .find(|&[x, w]| site.graph.is_single(x) && site.graph.constant(w).is_some())?;
        let axis = site.rank(real) - 1;
        let w_scale = per_channel(site, w_scale, real, axis)?;
        let w_zero_point = per_channel(site, operands[3], real, axis)?;
        let bias = Tensor::zeros(site.ty(w_scale).clone()).ok()?;
        let weights = [w_scale, w_zero_point, site.constant(bias)];
        let input = [site.reshape(x_scale, []).ok()?, site.reshape(operands[2], []).ok()?];
        replace_by(site.apply(DynamicQMatMul, &[&operands[..2], &weights, &input].concat()))
    })
}

/// A constant that is added to the unrounded result of a product becomes part of its bias.
fn fuse_bias(site: &mut Site, node: &Node) -> Replacement {
    let plain = QAdd { a: Affine::REAL, b: Affine::REAL, output: Rounding::REAL };
    let QAdd { a, b, output } = node.as_op().or(node.is::<Add>().then_some(plain))?;
    [(0, b), (1, a)].into_iter().find_map(|(index, affine)| {
        let (sums, term) = (node.inputs[index], node.inputs[1 - index]);
        let (mut product, _) = rounder(site, sums).filter(|(_, rounding)| rounding.is_real())?;
        let axis = channel_axis(site, &product)?;
        let stored = site.graph.constant(term)?;
        let real: Vec<_> = elements(stored).into_iter().map(|it| affine.real(it)).collect();
        let shape = site.shape(term);
        let term = site.tensor(&shape, &real).ok()?;
        let term = per_channel(site, term, sums, axis)?;
        product.inputs[4] = site.apply(Add, &[product.inputs[4], term]).ok()?;
        rebuild(site, product, output)
    })
}

/// The `Max` and `Min` that a Relu or Clip became are bounds of the rounding before them.
fn fuse_clamp(site: &mut Site, node: &Node) -> Replacement {
    [either_order::<Max>(node), either_order::<Min>(node)].concat().into_iter().find_map(
        |[x, bound]| {
            let (producer, output) =
                rounder(site, x).filter(|(_, rounding)| !rounding.is_real())?;
            let (bound, limit) =
                (site.number(bound)? as i32, if node.is::<Max>() { i32::max } else { i32::min });
            let (min, max) = (limit(output.min, bound), limit(output.max, bound));
            rebuild(site, producer, Rounding { min, max, ..output })
        },
    )
}

/// A quantise of a result that is not rounded yet is its rounding.
fn fuse_rounding(site: &mut Site, node: &Node) -> Replacement {
    node.as_op::<QuantizeLinear>()?;
    let (producer, _) = rounder(site, node.inputs[0])?;
    let ty = affine_type(site.graph, node).ok()?;
    rebuild(site, producer, Rounding::new(ty.dtype, ty.as_bytes()?))
}
