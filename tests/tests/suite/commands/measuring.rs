//! `--tune`, `--precision` and the profile. None of these tests depends on which backend is faster.

use std::fs;

use serde_json::Value;
use tenon::Tensor;
use tenon_formats::{read_npz, write_npz};
use tenon_tests::{Sandbox, failure, printed, processor_has, repository, tenon};

const ELEMENTWISE: &str = "tenon 1 graph(x: f32[64, 1024]) opset 17 {
    a = Relu(x); b = Add(a, x); c = Tanh(b); d = Mul(c, a); y = Relu(d); return y }";

fn command(sandbox: &Sandbox, arguments: &str) -> assert_cmd::Command {
    let mut command = sandbox.tenon();
    command.args(arguments.split(' ')).arg("--plugin-dir").arg(repository().join("manifests"));
    command
}

fn json(command: &mut assert_cmd::Command) -> Value {
    serde_json::from_str(&printed(command.arg("--json"))).unwrap()
}

#[test]
fn tuning_takes_the_fastest_keeps_it_and_rebuilds_a_damaged_cache() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", ELEMENTWISE);
    let tuned = || {
        json(&mut command(&sandbox, "explain m.txt --backends=example,cpu --tune=5"))["tuning"][0]
            .clone()
    };
    let first = tuned();
    let times = first["whole"]["ms"].as_object().unwrap();
    let chosen = times[first["whole"]["chosen"].as_str().unwrap()].as_f64().unwrap();
    assert!(times.contains_key("example") && times.contains_key("cpu"), "{first}");
    assert!(times.values().all(|ms| chosen * 0.97 <= ms.as_f64().unwrap()), "{first}");
    let ms = |tuned: &Value| format!("{:.9}", tuned["whole"]["ms"]["cpu"].as_f64().unwrap());
    assert_eq!(ms(&tuned()), ms(&first));
    printed(&mut command(&sandbox, "verify m.txt --backends=example,cpu --tune=5"));

    let cache = fs::read_dir(sandbox.path("cache/tuning")).unwrap().next().unwrap().unwrap().path();
    fs::write(&cache, "{ \"parts\": [").unwrap();
    assert!(tuned()["whole"]["ms"]["cpu"].is_number());
    assert!(serde_json::from_slice::<Value>(&fs::read(cache).unwrap()).is_ok());
}

#[test]
fn tuning_obeys_rules_and_a_spent_budget() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", ELEMENTWISE);
    let explain = |rest: &str| {
        json(&mut command(&sandbox, &format!("explain m.txt --backends=example,cpu {rest}")))
    };
    let pinned = explain("--tune=5 --place=op:Mul=example");
    let has_mul = |region: &&Value| region["ops"].as_array().unwrap().contains(&"Mul".into());
    assert_eq!(
        pinned["regions"].as_array().unwrap().iter().find(has_mul).unwrap()["backend"],
        "example"
    );
    assert_eq!(explain("--tune=0")["regions"], explain("--strict")["regions"]);
}

const PRODUCT: &str = "tenon 1 graph(x: f32[32, 64]) opset 17 {
    w: f32[64, 48] = 0.3; y = MatMul(x, w) from dense; return y }";

#[test]
fn the_profile_has_each_kernels_share_of_the_peak_and_a_trace() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", PRODUCT);
    let results = json(&mut command(&sandbox, "bench m.txt --seconds=0 --profile --trace=t.json"));
    let kernels = results["kernels"].as_array().unwrap();
    assert!(kernels.iter().any(|it| it["node"] == "dense" && it["peak_share"].as_f64() > Some(0.)));
    let trace = fs::read_to_string(sandbox.path("t.json")).unwrap();
    assert!(serde_json::from_str::<Value>(&trace).is_ok() && trace.contains("dense"), "{trace}");
}

#[test]
fn a_precision_that_no_backend_offers_is_refused() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", PRODUCT);
    let said = failure(&mut command(&sandbox, "run m.txt --backends=cpu --precision=bf16"));
    assert!(said.contains("none of the backends in use computes in bf16; `dnnl` does"), "{said}");
}

/// A command that runs [`PRODUCT`] on `dnnl`, with inputs that bf16 cannot hold.
fn product_on_dnnl(sandbox: &Sandbox, precision: &str) -> assert_cmd::Command {
    let x = Tensor::new([32, 64], &[0.1f32; 32 * 64]).unwrap();
    write_npz(sandbox.path("in.npz"), &[("x".into(), x)]).unwrap();
    let mut run = tenon();
    run.arg("run").arg(sandbox.write("m.txt", PRODUCT)).arg("--backends=dnnl");
    run.arg("--inputs").arg(sandbox.path("in.npz")).arg("--outputs").arg(sandbox.path("out.npz"));
    run.args((precision != "f32").then(|| format!("--precision={precision}")));
    run
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn bf16_rounds_only_on_request_and_is_refused_without_avx512() {
    let sandbox = Sandbox::default();
    let assert_gives = |precision: &str, expected: f32| {
        product_on_dnnl(&sandbox, precision).assert().success();
        let y = read_npz(sandbox.path("out.npz")).unwrap()[0].1.to_vec::<f32>().unwrap();
        assert!(y.iter().all(|got| (got - expected).abs() < 1e-5), "{precision}: {}", y[0]);
    };
    assert_gives("f32", 64.0 * 0.1 * 0.3);

    let mut bf16 = product_on_dnnl(&sandbox, "bf16");
    if processor_has(&["avx512f", "avx512bw", "avx512dq", "avx512vl"]) {
        // These are the numbers of eight significant bits that are nearest to 0.1 and 0.3.
        assert_gives("bf16", 64.0 * (205.0 / 2048.0) * (154.0 / 512.0));
        bf16.env("ONEDNN_MAX_CPU_ISA", "AVX2");
    }
    let said = failure(&mut bf16);
    assert!(said.contains("oneDNN needs AVX-512 for bf16"), "{said}");
}
