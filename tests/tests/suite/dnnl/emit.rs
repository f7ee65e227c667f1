//! The C++ projects that `dnnl` writes.

use std::fs;

use assert_cmd::Command;
use tenon_formats::{read_npz, write_npz};
use tenon_tests::{Case, Sandbox, tenon};

use super::operators::{IN_BLOCKS, OPERATORS};

const BLOCK: &str = "a = Conv(x, Weight, Bias, strides=[2,2], pads=[1,1,1,1]) from stem/conv
    b = Relu(a); c = Conv(b, Mix) from block/conv; sum = Add(c, b)
    pooled = GlobalAveragePool(sum); flat = Flatten(pooled); class = Gemm(flat, Head, transB=1)
    return class as \"scores\\\"\"";

fn block() -> Case {
    Case::new("x[1,3,8,8] Weight[4,3,3,3] Bias[4] Mix[4,4,1,1] Head[5,4]", BLOCK)
}

fn emit(mut tenon: Command, sandbox: &Sandbox, case: &Case, extra: &[&str]) {
    let model = sandbox.write("model.txt", &case.text);
    let command = tenon.arg("emit").arg(model).args(["--backend", "dnnl", "--out"]);
    command.arg(sandbox.path("project")).args(extra).assert().success();
}

#[test]
fn source_is_written_without_the_library() {
    let (sandbox, mut tenon) = (Sandbox::default(), tenon());
    tenon.env("TENON_HOME", sandbox.path("empty"));
    emit(tenon, &sandbox, &block(), &["--option", "dnnl.finite_math=true"]);
    insta::assert_snapshot!(fs::read_to_string(sandbox.path("project/model.hpp")).unwrap());
}

#[test]
fn a_relu_that_keeps_nan_is_called_a_relu() {
    let sandbox = Sandbox::default();
    emit(tenon(), &sandbox, &block(), &[]);
    let source = fs::read_to_string(sandbox.path("project/model.hpp")).unwrap();
    let (helpers, model) = source.split_once("void build_model").unwrap();
    assert!(helpers.contains("inline PostOps then_relu()"), "{source}");
    assert!(model.contains("{then_relu()}") && !model.contains("eltwise_elu"), "{source}");
}

/// Every operator's case side by side in one model, so that the compiler runs once.
fn every_operator() -> Case {
    let (mut tensors, mut body, mut outputs) = (String::new(), String::new(), Vec::new());
    for (index, (own_tensors, own_body)) in OPERATORS.iter().chain(IN_BLOCKS).enumerate() {
        // The names in those cases are the words of one letter.
        let rename = |text: &str| -> String {
            let pieces = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let renamed = pieces.map(|piece| match piece.as_bytes() {
                [name, end] if name.is_ascii_alphabetic() => {
                    format!("{}{index}{}", *name as char, *end as char)
                }
                _ => piece.into(),
            });
            renamed.collect()
        };
        tensors += &rename(&format!("{own_tensors} "));
        body += &rename(&format!("{own_body}\n"));
        outputs.push(format!("y{index}"));
    }
    let tensors = format!(
        "{tensors} x[1,3,8,8] Weight[4,3,3,3] Bias[4] Mix[4,4,1,1] Head[5,4]
         tenths[1,1,1024,1024] odd[1,1,6]"
    );
    let extremes = "mean = GlobalAveragePool(tenths); gelu = Gelu(odd)
                    maxima = MaxPool(odd, kernel_shape=[2], strides=[2])";
    let outputs = outputs.join(", ");
    let case =
        Case::new(&tensors, &format!("{body}{extremes}; {BLOCK}, mean, gelu, maxima, {outputs}"));
    let (last, infinity) = (case.inputs.len() - 1, f32::INFINITY);
    let odd = [f32::NAN, 1.0, -infinity, -infinity, infinity, 2.0];
    case.filled(last - 1, |_| 0.1).starting_with(last, &odd)
}

#[test]
#[ignore = "needs oneDNN and g++: run scripts/test"]
fn the_project_builds_is_right_and_refuses_bad_input() {
    let (sandbox, case) = (Sandbox::default(), every_operator());
    emit(tenon(), &sandbox, &case, &["--build"]);
    let run =
        || sandbox.command(&sandbox.path("project/model")).args(["in.npz", "out.npz"]).assert();
    write_npz(sandbox.path("in.npz"), &case.inputs).unwrap();
    run().success();
    case.assert_right(&read_npz(sandbox.path("out.npz")).unwrap());

    let complaint = || String::from_utf8(run().code(1).get_output().stderr.clone()).unwrap();
    let whole = fs::read(sandbox.path("in.npz")).unwrap();
    sandbox.write("in.npz", &whole[..whole.len() / 2]);
    assert!(complaint().contains("in.npz is cut short"));
    write_npz(sandbox.path("in.npz"), &case.inputs[1..]).unwrap();
    assert!(complaint().contains("`x0` is missing"));
    let mut inputs = case.inputs.clone();
    inputs[0].1 = inputs[0].1.reshaped([2, 3, 72]).unwrap();
    write_npz(sandbox.path("in.npz"), &inputs).unwrap();
    assert!(complaint().contains("(2, 3, 72), not (2, 3, 9, 8)"));
}
