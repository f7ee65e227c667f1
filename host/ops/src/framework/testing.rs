//! Runs single operators for their tables of cases.

use tenon_ir::{Graph, Node, Origin};

use super::prelude::*;
use super::{AnyOp, evaluate_graph, evaluate_onnx_node};

/// A tensor with these elements.
pub fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

/// An f32 tensor of varied values between -3 and 3.
pub fn varied(shape: &[usize]) -> Tensor {
    let count = shape.iter().product::<usize>();
    tensor(shape, &(0..count).map(|i| 3. * ((i * i + count) as f32).sin()).collect::<Vec<_>>())
}

/// The first `outputs` results of an ONNX node.
pub fn run_onnx(
    op: (&str, u32),
    attrs: Attrs,
    inputs: &[Tensor],
    outputs: usize,
) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = inputs.iter().cloned().map(Item::Tensor).collect();
    run_on_items(op, attrs, &inputs, outputs)
}

/// Like [`run_onnx`], for operands of any kind.
pub fn run_on_items(
    (op, opset): (&str, u32),
    attrs: Attrs,
    inputs: &[Item<Tensor>],
    outputs: usize,
) -> Result<Vec<Tensor>> {
    let placeholder = Graph::normal().add_value("", tenon_ir::Type::Unknown);
    let node = Node::new(op, [], vec![placeholder; outputs]);
    let node = Node { attrs, origin: Origin::new(op, "test"), ..node };
    let results = evaluate_onnx_node(&node, opset, inputs, 0)?;
    Ok(results.iter().flat_map(Item::tensors).cloned().collect())
}

/// The first result of an ONNX node.
pub fn onnx(op: &str, opset: u32, attrs: Attrs, inputs: &[Tensor]) -> Result<Tensor> {
    Ok(run_onnx((op, opset), attrs, inputs, 1)?.remove(0))
}

/// Checks that two tensors have one type, and agree to about five digits.
#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor) {
    assert_eq!(got.ty(), expected.ty());
    let (got, expected) = (elements::<f64>(got), elements::<f64>(expected));
    let close = |(a, b): (&f64, &f64)| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-5 * (1. + b.abs().min(1e30))
    };
    assert!(got.iter().zip(&expected).all(close), "got {got:?}, expected {expected:?}");
}

/// Checks that an operator's decomposition gives what its kernel gives.
#[track_caller]
pub fn assert_decomposes<O: Op>(op: O, inputs: &[Tensor]) {
    let mut graph = Graph::normal();
    let operands: Vec<_> = inputs.iter().map(|x| graph.add_input("", x.ty().clone())).collect();
    let mut b = Builder::new(&mut graph, Origin::default());
    let parts = op.decomposition(&mut b, &operands).unwrap().expect("a decomposition");
    let whole = b.apply_all(op, &operands).unwrap();
    assert_eq!(parts.len(), whole.len());
    graph.outputs = [parts, whole].concat();
    let results = evaluate_graph(&graph, inputs).unwrap();
    let (parts, whole) = results.split_at(results.len() / 2);
    parts.iter().zip(whole).for_each(|(part, whole)| assert_close(part, whole));
}

/// A tensor of rank 1.
pub fn vector<T: Element>(elements: &[T]) -> Tensor {
    tensor(&[elements.len()], elements)
}

/// An f32 tensor of 0, 1, 2 and so on.
pub fn counting(shape: &[usize]) -> Tensor {
    tabulate(TensorType::new(DType::F32, shape), |i| i as f32).unwrap()
}

/// A tensor of any element type with these whole numbers.
pub fn whole(dtype: DType, shape: &[usize], numbers: &[i64]) -> Tensor {
    assert_eq!(shape.iter().product::<usize>(), numbers.len());
    tabulate(TensorType::new(dtype, shape), |i| numbers[i]).unwrap()
}

/// The first result of an ONNX node that has no attributes, in the newest opset.
#[track_caller]
pub fn newest(op: &str, inputs: &[Tensor]) -> Tensor {
    onnx(op, *crate::OPSETS.end(), Attrs::new(), inputs).unwrap()
}

/// Checks that a node fails with a message that ends in `reason`.
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, reason: &str) {
    let error = result.unwrap_err();
    assert!(error.message().ends_with(reason), "`{error}` does not end in `{reason}`");
}

/// Checks that the ONNX node which an operator exports gives what its kernel gives.
#[track_caller]
pub fn assert_exports<O: Op>(op: O, inputs: &[Tensor]) {
    let node = Node { attrs: op.to_attrs(), ..Node::new(O::NAME, [], []) };
    let expected = super::evaluate_node(&node, inputs).unwrap();
    let types: Vec<_> = inputs.iter().map(Tensor::ty).collect();
    let export = op.to_onnx(&types).unwrap().expect("an ONNX node");
    let mut operands = inputs.to_vec();
    for (position, constant) in export.constants {
        operands.insert(position, constant.expect("no operand is left out"));
    }
    let got = run_onnx((export.op, Export::OPSET), export.attrs, &operands, expected.len());
    assert_eq!(got.unwrap(), expected);
}
