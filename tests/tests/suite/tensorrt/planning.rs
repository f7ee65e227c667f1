//! What `tensorrt` does with no library and no GPU: checking, splitting and writing source.

use std::fs;

use assert_cmd::Command;
use serde_json::Value;
use tenon_tests::simulator::{in_home, real_runtime, stderr, stdout};
use tenon_tests::{Case, Sandbox, tenon_binary};

fn tenon(sandbox: &Sandbox, verb: &str, model: &str) -> Command {
    let mut tenon = in_home(tenon_binary(), &sandbox.path(""));
    tenon.arg(verb).arg(sandbox.write("model.txt", model));
    tenon
}

fn explain(inputs: &str, body: &str) -> Value {
    let model = format!("tenon 1\ngraph({inputs}) opset 22 {{ {body} }}");
    let sandbox = Sandbox::default();
    let report =
        tenon(&sandbox, "explain", &model).args(["--backends=tensorrt", "--json"]).assert();
    serde_json::from_str(&stdout(&report.success())).unwrap()
}

fn reason_listed(mut tenon: Command) -> String {
    let list = tenon.args(["plugin", "list", "--json"]).assert().success();
    let list: Vec<Value> = serde_json::from_str(&stdout(&list)).unwrap();
    let entry = list.iter().find(|entry| entry["name"] == "tensorrt").unwrap();
    assert_eq!(entry["available"], false);
    entry["reason"].as_str().unwrap().into()
}

#[test]
fn a_model_is_split_around_what_tensorrt_lacks() {
    // One region for the Relu and the Add would both feed the Mod and wait for it.
    let body = "a = Relu(x); b = Mod(a, x, fmod=1) from odd; y = Add(a, b); return y";
    let report = explain("x: f32[4]", body);
    let regions = report["regions"].as_array().unwrap().iter();
    let regions: Vec<_> = regions.map(|it| format!("{} {}", it["backend"], it["ops"])).collect();
    assert_eq!(
        regions,
        [r#""tensorrt" ["Relu"]"#, r#""reference" ["Mod"]"#, r#""tensorrt" ["Add"]"#]
    );
    let declined = &report["declined"][0];
    assert_eq!(declined["node"], "odd");
    assert!(declined["reason"].as_str().unwrap().contains("TensorRT has no remainder"));
}

#[test]
fn checkers_give_their_reasons() {
    for (inputs, statement, reason) in [
        ("x: f64[2]", "Exp(x)", "has no type f64"),
        ("x: f32[1,1,1,1,1,1,1,1,2]", "Exp(x)", "more than TensorRT's 8 axes"),
        ("x: i32[2,2]", "MatMul(x, x)", "MatrixMultiply takes [f32, f16, bf16], not i32"),
        ("x: i32[2], z: i32[2]", "BitwiseAnd(x, z)", "BitwiseAnd is not supported"),
        ("x: f32[1,1,5,5]", "MaxPool(x, kernel_shape=[2,2], dilations=[2,2])", "no dilations"),
        ("x: f32[1,1,2,2]", "ConvTranspose(x, x, strides=[2,2], dilations=[2,2])", "not both"),
        ("x: f32[1,1,2,2,2,2]", "Conv(x, x)", "2 or 3 axes, not 4"),
        ("x: f32[1,1,2,2]", "Conv(x, x, strides=[1,2147483648])", "does not fit in 32 bits"),
        ("x: f32[2], i: i64[2]", "ScatterElements(x, i, x, reduction=\"add\")", "reduction `add`"),
    ] {
        let declined =
            explain(inputs, &format!("y = {statement}; return y"))["declined"].to_string();
        assert!(declined.contains(reason), "{statement}: {declined}");
    }
}

#[test]
fn source_is_written_without_the_library() {
    let case = Case::new(
        "x[1,3,8,8] Weight[4,3,3,3] Bias[4] Head[4,5] Shift[5]",
        "a = Conv(x, Weight, Bias, strides=[2,2], pads=[1,1,1,1]) from stem/conv
         input = Relu(a); pooled = GlobalAveragePool(input); flat = Flatten(pooled)
         product = MatMul(flat, Head) from head; class = Add(product, Shift)
         y = Softmax(class); return y as \"scores\\\"\"",
    );
    let sandbox = Sandbox::default();
    let mut emit = tenon(&sandbox, "emit", &case.text);
    emit.args(["--backend=tensorrt", "--option=tensorrt.precision=f16", "--out"]);
    emit.arg(sandbox.path("project")).assert().success();
    insta::assert_snapshot!(fs::read_to_string(sandbox.path("project/model.hpp")).unwrap());
}

#[test]
fn a_missing_or_broken_library_is_named() {
    let sandbox = Sandbox::default();
    let reason = || reason_listed(in_home(tenon_binary(), &sandbox.path("")));
    let missing = reason();
    assert!(missing.contains("libtensorrt_rtx.so is not in"), "{missing}");
    assert!(missing.contains("tenon setup tensorrt"), "{missing}");

    sandbox.write("runtimes/tensorrt/tensorrt/lib/libnvinfer.so", "");
    assert!(reason().contains("NvInfer.h is not in"));
    for file in
        ["tensorrt/include/NvInfer.h", "cuda/include/cuda_runtime_api.h", "cuda/lib/libcudart.so"]
    {
        sandbox.write(format!("runtimes/tensorrt/{file}"), "");
    }
    assert!(reason().contains("libcudart.so: file too short"));
}

#[test]
#[ignore = "needs TensorRT: run scripts/test"]
fn without_a_gpu_it_says_why_and_is_no_default() {
    let sandbox = Sandbox::default();
    fs::create_dir(sandbox.path("runtimes")).unwrap();
    std::os::unix::fs::symlink(real_runtime(), sandbox.path("runtimes/tensorrt")).unwrap();
    let without_gpu = |mut tenon: Command| {
        tenon.env("CUDA_VISIBLE_DEVICES", "");
        tenon
    };
    let reason = reason_listed(without_gpu(in_home(tenon_binary(), &sandbox.path(""))));
    assert!(reason.contains("can emit source and build engines, but not run"), "{reason}");
    assert!(reason.contains("CUDA error"), "{reason}");

    let model = Case::new("x[4]", "y = Relu(x); return y").text;
    let run = || without_gpu(tenon(&sandbox, "run", &model));
    assert!(!stdout(&run().assert().success()).contains("tensorrt"));
    assert!(stderr(&run().arg("--backends=tensorrt").assert().code(1)).contains(&reason));
}
