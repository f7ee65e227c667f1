//! Computes with the small tensors in which a model holds sizes, when some of those are free.

use std::ops::RangeInclusive;

use tenon_ir::{Graph, Type};

use super::prelude::*;
use super::{evaluate_node, hinted_operator};

/// The most elements of a tensor that arithmetic is followed through.
const MAX_ELEMENTS: usize = 4 * tenon_ir::MAX_RANK;

impl Op for Sizes {
    const ARITY: RangeInclusive<usize> = 0..=0;
    const IS_PUBLIC: bool = false;

    fn infer(&self, _: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![TensorType::new(DType::I64, [self.values.len()])])
    }

    fn shapes(&self, _: &Node, _: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![vec![self.values.len().into()]])
    }

    fn run(&self, _: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        outputs[0].raw().copy_from_slice(&self.values);
        Ok(())
    }
}

core_ops!(Sizes);

/// The elements of a value, if it is nothing but a list of free sizes.
pub fn listed_sizes(graph: &Graph, value: ValueId) -> Option<Vec<Size>> {
    let node = &graph[graph.producer(value)?];
    node.is::<Sizes>().then(|| node.sizes("values"))?
}

/// Whether a tensor of this type is small enough to hold a shape, pads or the like.
pub fn may_hold_sizes(ty: &Type) -> bool {
    matches!(ty, Type::Static(ty) if ty.elements() <= MAX_ELEMENTS)
}

/// The elements of a tensor, if all are whole numbers that convert to i64 and back.
pub fn whole_numbers(tensor: &Tensor) -> Option<Vec<i64>> {
    let tensor = tensor.aligned().ok()?;
    if !tensor.dtype().is_float() {
        return Some(elements(&tensor));
    }
    let range = exact_range(tensor.dtype());
    let whole = |real: f64| {
        let number = real as i64;
        ((number as f64).to_bits() == real.to_bits() && range.contains(&number)).then_some(number)
    };
    elements::<f64>(&tensor).into_iter().map(whole).collect()
}

/// Whole numbers that a type holds exactly, and with which [`Size`] does not saturate.
fn exact_range(dtype: DType) -> RangeInclusive<i64> {
    let bits = match dtype {
        DType::BOOL => 1,
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => 24,
        DType::F64 => 53,
        _ => (8 * dtype.size() - usize::from(dtype.is_signed())).min(62),
    };
    let largest = (1 << bits) - 1;
    if dtype.is_float() || dtype.is_signed() { -largest..=largest } else { 0..=largest }
}

/// The elements of a node's results, given those of its operands.
pub fn apply(graph: &Graph, node: &Node, operands: Vec<Vec<Size>>) -> Option<Vec<Vec<Size>>> {
    if node.is::<Sizes>() {
        return Some(vec![node.sizes("values")?]);
    }
    let op = hinted_operator(node).ok().filter(|_| !graph.has_free_sizes(node))?;
    node.outputs.iter().all(|&output| may_hold_sizes(&graph[output].ty)).then_some(())?;
    match op.kind() {
        Kind::Elementwise => Some(vec![compute(graph, node, &*op, &operands)?]),
        Kind::Movement => rearrange(graph, node, &operands, operands.len()),
        _ if node.is::<Gather>() => rearrange(graph, node, &operands, 1),
        _ => None,
    }
}

fn compute(
    graph: &Graph,
    node: &Node,
    op: &dyn AnyOp,
    operands: &[Vec<Size>],
) -> Option<Vec<Size>> {
    let result = graph.ty(node.outputs[0]);
    let types: Vec<_> = node.inputs.iter().map(|&input| graph.ty(input)).collect();
    let strides =
        Vec::from_iter(types.iter().map(|ty| shape::broadcast_strides(&ty.shape, result.rank())));
    let element = |index: usize| {
        let own = |(sizes, strides): (&Vec<Size>, &Vec<isize>)| {
            sizes[shape::offset(index, &result.shape, strides)].clone()
        };
        let arguments: Vec<_> = operands.iter().zip(&strides).map(own).collect();
        arguments.iter().zip(&types).all(|(size, ty)| is_exact(size, ty.dtype)).then_some(())?;
        op.compute_size(types[0].dtype, &arguments).filter(|size| is_exact(size, result.dtype))
    };
    (0..result.elements()).map(element).collect()
}

fn is_exact(size: &Size, dtype: DType) -> bool {
    let range = exact_range(dtype);
    // Guards for i64 would only repeat, many times over, that sizes are far below its limit.
    match dtype {
        DType::I64 => range.contains(&size.hint()),
        _ => size.at_least(*range.start()) && size.at_most(*range.end()),
    }
}

/// Runs the kernel of an operator that copies elements of its first `copied` operands, with their
/// numbers in a list in place of them. Any other operand must be fixed.
fn rearrange(
    graph: &Graph,
    node: &Node,
    operands: &[Vec<Size>],
    copied: usize,
) -> Option<Vec<Vec<Size>>> {
    // Padding writes zeros.
    let (mut list, mut inputs) = (vec![Size::from(0)], Vec::new());
    for (index, (&input, sizes)) in node.inputs.iter().zip(operands).enumerate() {
        let numbers: Vec<_> = match index < copied {
            true => (list.len() as i64..).take(sizes.len()).collect(),
            false => sizes.iter().map(Size::fixed).collect::<Option<_>>()?,
        };
        list.extend_from_slice(sizes);
        inputs.push(Tensor::new(graph.shape(input), &numbers).ok()?);
    }
    let look_up = |tensor: &Tensor| {
        elements::<i64>(tensor).into_iter().map(|at| list[at as usize].clone()).collect()
    };
    Some(evaluate_node(node, &inputs).ok()?.iter().map(look_up).collect())
}
