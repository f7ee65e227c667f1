//! The commands of the manual, from `new` to `remove`, outside the checkout.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use tenon::Tensor;
use tenon_formats::{read_npz, write_npz};
use tenon_tests::{Sandbox, failure, printed, with_cargo};

use super::RELU;

const SCALE: &str =
    "tenon 1 graph(x: f32[4]) opset 17 { y = \"acme::Scale\"(x, factor=3.0); return y }";

const MSC: &str = r#"{ "MyPool": {
    "describe": "Pools \"well\"", "version": 1, "options": {},
    "inputs": [{ "name": "data", "dtype": "T", "ndim": 4 }, { "name": "rois", "dtype": "int32" }],
    "outputs": [{ "name": "out", "dtype": "T", "device": "cpu" }],
    "buffers": [{ "name": "work", "dtype": "float32" }],
    "attrs": [
        { "name": "ratio", "type": "float", "default_value": "0.5f" },
        { "name": "sizes", "type": "list(int)", "default_value": "{2, 3}" },
        { "name": "mode", "type": "string" }
    ],
    "support_dtypes": { "T": ["float", "float16"] },
    "externs": {
        "infer_output": { "name": "pool_infer", "header": "pool.h" },
        "cuda_compute": { "name": "pool_cuda", "header": "pool.h", "source": "pool.cu" }
    }
} }"#;

fn plugin(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.tenon();
    with_cargo(&mut command).arg("plugin").args(arguments.split(' '));
    command
}

/// Goes through the commands, and gives the model's output with the installed plugin.
fn walk(sandbox: &Sandbox, options: &str, model: &str, backends: &str) -> Vec<f32> {
    let new = format!("new acme {options}");
    for step in [
        &new,
        "build acme",
        "check acme --only=Relu,Add --sample=40",
        "pack acme -o acme.pack",
        "install acme.pack",
    ] {
        printed(&mut plugin(sandbox, step));
    }
    sandbox.write("m.txt", model);
    let x = Tensor::new([4], &[-1f32, 2., -3., 4.]).unwrap();
    write_npz(sandbox.path("x.npz"), &[("x".into(), x)]).unwrap();
    let run = ["run", "m.txt", "--inputs=x.npz", "--outputs=y.npz", "--strict", backends];
    printed(sandbox.tenon().args(run));
    printed(&mut plugin(sandbox, "remove acme"));
    assert_eq!(fs::read_dir(sandbox.path("plugins")).unwrap().count(), 0);
    assert!(failure(sandbox.tenon().args(run)).contains("acme"));
    read_npz(sandbox.path("y.npz")).unwrap()[0].1.to_vec().unwrap()
}

#[test]
fn plugins_in_c_or_cpp_work_as_they_are() {
    for language in ["c", "C++"] {
        let options = format!("--kind operators --language {language}");
        let y = walk(&Sandbox::default(), &options, SCALE, "--backends=reference");
        assert_eq!(y, [-3., 6., -9., 12.]);
        let options = format!("--kind backend --language {language}");
        assert_eq!(walk(&Sandbox::default(), &options, RELU, "--backends=acme"), [0., 2., 0., 4.]);
    }
}

#[test]
#[ignore = "builds Rust projects: run scripts/test"]
fn plugins_in_rust_work_as_they_are() {
    let sandbox = Sandbox::default();
    assert_eq!(walk(&sandbox, "--kind backend", RELU, "--backends=acme"), [0., 2., 0., 4.]);
    let mut test = sandbox.command(Path::new(env!("CARGO")));
    with_cargo(&mut test).args(["test", "--release", "shares"]).current_dir(sandbox.path("acme"));
    assert!(printed(&mut test).contains("it_shares_a_model_with_cpu ... ok"));

    let sandbox = Sandbox::default();
    let y = walk(&sandbox, "--kind operators", SCALE, "--backends=reference");
    assert_eq!(y, [-3., 6., -9., 12.]);
    let source = fs::read_to_string(sandbox.path("acme/src/lib.rs")).unwrap();
    assert!(source.lines().count() < 40);
    let mut test = sandbox.command(Path::new(env!("CARGO")));
    with_cargo(&mut test).args(["test", "--release"]).current_dir(sandbox.path("acme"));
    assert!(printed(&mut test).contains("the_plugin_conforms ... ok"));
    sandbox.write("acme/src/lib.rs", source.replace("x * self", "x + self"));
    test.assert().failure();

    sandbox.write("pool.json", MSC);
    printed(&mut plugin(&sandbox, "new --from-msc pool.json --language rust"));
    printed(&mut plugin(&sandbox, "build pool"));
}

#[test]
fn an_msc_description_becomes_a_project_that_builds() {
    let sandbox = Sandbox::default();
    sandbox.write("pool.json", format!("\u{feff}{}", MSC.replace('\n', "\r\n")));
    let said = printed(&mut plugin(&sandbox, "new --from-msc pool.json"));
    for work in [
        "MyPool: port `pool_infer` in pool.h to `infer_outputs`",
        "MyPool: write `compute`",
        "MyPool: write `infer_scratch`",
        "MyPool: port `pool_cuda` in pool.cu to `compute_cuda`",
    ] {
        assert!(said.contains(work), "{said}");
    }
    printed(&mut plugin(&sandbox, "build pool"));
    let info = printed(&mut plugin(&sandbox, "info pool --plugin-dir pool"));
    let signature = "pool::MyPool(data: T f32|f16, rois: i32 i32, ratio: float, sizes: list(int32), \
                     mode: string) -> (out: T f32|f16)";
    assert!(info.contains(signature), "{info}");
    let manifest = fs::read_to_string(sandbox.path("pool/plugin.toml")).unwrap();
    assert!(manifest.contains("default = 0.5") && manifest.contains("default = [2, 3]"));
    assert!(failure(&mut plugin(&sandbox, "check pool")).contains("has not been ported"));
}

#[test]
fn new_refuses_what_it_cannot_make_and_overwrites_nothing() {
    let sandbox = Sandbox::default();
    sandbox.write("taken/mine.txt", "");
    sandbox.write("evil.json", MSC.replace("MyPool", "a); exit("));
    for (arguments, expected) in [
        ("new taken --kind operators", "is not empty"),
        ("new 9lives --kind operators", "is not a name"),
        ("new --from-msc evil.json", "is not a name"),
    ] {
        let error = failure(&mut plugin(&sandbox, arguments));
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}
