//! Integer operators on `dnnl` and `tensorrt`.

use std::collections::BTreeSet;
use std::fmt::Write;

use assert_cmd::Command;
use tenon::Tensor;
use tenon_formats::{read_npz, write_npz};
use tenon_manager::Services;
use tenon_runtime::SessionOptions;
use tenon_tests::simulator::{HOME, assert_covered, generators_used, in_home, on_case, stdout};
use tenon_tests::{Sandbox, dnnl, tenon, tenon_binary};

use super::rules::{INTEGER, WIDE};
use super::steps_apart;
use super::wrapped::{Style, Wrapped, operators};

/// A convolution that is rounded, and then added to a tensor that another one computes.
const RESIDUAL: (&str, &str) = (
    "x[1,16,6,6] W[16,16,3,3]@0 B[16]@0",
    "k: f32[] = 0.31; m: i8[] = 0; c = Conv(x, W, B, pads=[1,1,1,1]); d = Conv(x, W, pads=[2,0,0,2])
     cq = QuantizeLinear(c, k, m); cr = DequantizeLinear(cq, k, m)
     dq = QuantizeLinear(d, k, m); dr = DequantizeLinear(dq, k, m); y = Add(dr, cr)",
);

fn on_dnnl() -> SessionOptions {
    dnnl(&[], &Services::new(2))
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn dnnl_is_within_a_step_on_every_rule() {
    for (index, (tensors, body)) in (0..).zip(INTEGER.iter().chain(WIDE)) {
        for seed in 0..4 {
            let mut options = on_dnnl();
            // A failure to compile would otherwise pass for declining.
            options.policy.strict =
                ["Conv", "Gemm", "MatMul", "Pool", "Add"].iter().any(|it| body.contains(it))
                    && !body.contains("GlobalMax");
            let report = Wrapped::new(index * 100 + seed, Style::Any, tensors, body).check(options);
            let is_integer =
                operators(&report).split(' ').any(|op| op == "QConv" || op == "QMatMul");
            assert!(is_integer || !tensors.contains('W'), "{report}");
        }
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn dnnl_fuses_a_residual_sum() {
    for seed in 0..8 {
        let report = Wrapped::new(seed, Style::Any, RESIDUAL.0, RESIDUAL.1).check(on_dnnl());
        assert_eq!(report.regions[0].patterns, ["dnnl.quantized_residual"]);
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn dnnl_neither_saturates_nor_turns_halves() {
    let text = "tenon 1 graph(x: u8[2,64]) opset 21 {
        w: i8[64,1] = 127; one: f32[] = 1; s: f32[] = 16256; odd: u8[] = 1
        a = DequantizeLinear(x, one); b = DequantizeLinear(w, one); p = MatMul(a, b)
        h: f32[] = 254; q = QuantizeLinear(p, s, odd); r = QuantizeLinear(a, h, odd); return q, r }";
    let x = Tensor::new([2, 64], &[[254u8; 64], [127; 64]].concat()).unwrap();
    let (outputs, _) = Wrapped { text: text.into(), inputs: vec![("x".into(), x)] }.run(on_dnnl());
    assert_eq!(outputs[0].1.bytes()[0], 128);
    assert_eq!((outputs[1].1.bytes()[0], outputs[1].1.bytes()[64]), (2, 1));
}

#[test]
#[ignore = "needs the zoo, oneDNN and Python: run scripts/test"]
fn without_vnni_the_same_holds() {
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args([
        "--include-ignored",
        "quantization::backends::dnnl_",
        "quantization::models::dnnl_",
    ]);
    let said = stdout(&again.env("ONEDNN_MAX_CPU_ISA", "AVX2").assert().success());
    assert!(said.contains("4 passed"), "{said}");
}

fn write(sandbox: &Sandbox, case: &Wrapped) -> std::path::PathBuf {
    let model = sandbox.write("case/model.onnx", &case.text);
    write_npz(model.with_file_name("inputs.npz"), &case.inputs).unwrap();
    sandbox.path("case")
}

#[test]
fn tensorrt_declines_zero_points_and_says_why() {
    let (sandbox, (tensors, body)) = (Sandbox::default(), INTEGER[1]);
    let folder = write(&sandbox, &Wrapped::new(1, Style::Any, tensors, body));
    let said =
        stdout(&on_case(tenon(), "explain", &folder).arg("--backends=tensorrt").assert().success());
    assert!(
        said.starts_with("reference: 1 node") && said.contains("needs symmetric int8"),
        "{said}"
    );
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn tensorrt_is_within_a_step_on_symmetric_models() {
    let sandbox = Sandbox::default();
    let wanted = ["Conv(x, W", "Gemm", "MatMul", "Add", "Sub", "Mul", "Softmax", "Pool", "Flatten"];
    let chosen = INTEGER.iter().filter(|(_, body)| wanted.iter().any(|op| body.contains(op)));
    let others = [
        RESIDUAL,
        ("x[99]", "y = Tanh(x)"),
        ("x[3,4,5]", "a: i64[1] = [1]; y = ReduceMean(x, a, keepdims=0)"),
        ("x[2,3] z[2,5]", "y = Concat(x, z, axis=1)"),
        // It has no rule, so the dequantise and the quantise stay.
        ("x[4,5]", "a: i64[] = 1; y = CumSum(x, a)"),
    ];
    let (mut wrong, mut used) = (String::new(), BTreeSet::new());
    for &(tensors, body) in chosen.chain(&others) {
        let case = Wrapped::new(5, Style::Symmetric, tensors, body);
        let folder = write(&sandbox, &case);
        used.extend(generators_used(&folder, 2));
        let mut run = on_case(in_home(tenon_binary(), &HOME), "run", &folder);
        let outputs = sandbox.path("outputs.npz");
        let run = run
            .args(["--backends=tensorrt", "--strict", "--outputs"])
            .arg(&outputs)
            .output()
            .unwrap();
        if !run.status.success()
            || steps_apart(&read_npz(outputs).unwrap()[0].1, &case.expected()[0].1) > 1
        {
            writeln!(wrong, "{body}\n{}", String::from_utf8_lossy(&run.stderr)).unwrap();
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
    assert_covered("### Integer operators", &used);
}
