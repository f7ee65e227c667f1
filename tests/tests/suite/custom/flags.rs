//! Operators in C++ with optional, variadic and early inputs, and with shapes that depend on data.

use tenon::Tensor;
use tenon_formats::{read_npz, write_npz};
use tenon_tests::{
    Sandbox, custom_text, failure, onnx_runtime_outputs, printed, with_mix, with_project,
};
use tenon_tools::random_inputs;

fn with_model(sandbox: &Sandbox, inputs: &str, body: &str) {
    sandbox.write("m.txt", format!("tenon 1 graph({inputs}) opset 17 {{ {body} }}"));
}

/// The model runs on the plugin, and agrees with ONNX Runtime's own kernel.
fn assert_agrees(sandbox: &Sandbox, inputs: &[(String, Tensor)]) {
    write_npz(sandbox.path("in.npz"), inputs).unwrap();
    printed(sandbox.tenon().args(["opt", "m.txt", "--opt-level=0", "-o", "m.onnx"]));
    let expected = onnx_runtime_outputs(&sandbox.path("m.onnx"), &sandbox.path("in.npz"));
    write_npz(sandbox.path("out.npz"), &expected).unwrap();
    for more in [&[][..], &["--isolate"]] {
        let flags = ["m.onnx", "--inputs=in.npz", "--strict"];
        let report = printed(sandbox.tenon().arg("run").args(flags).args(more));
        assert!(report.contains("contrib: 1 node"), "{report}");
        printed(sandbox.tenon().arg("verify").args(flags).args(more).arg("--expected=out.npz"));
    }
}

#[test]
#[ignore = "needs ONNX Runtime: run scripts/test"]
fn optional_operands_and_results_agree_with_onnx_runtime() {
    let sandbox = with_project("tests/c/operators");
    let inputs = "x: f32[2, 3, 8], skip: f32[2, 3, 8], g: f32[8], beta: f32[8], bias: f32[8]";
    for (results, operands, returned) in [
        ("y", "", "y"),
        ("y", ", beta", "y"),
        ("y, _, _, sum", ", _, bias", "y, sum"),
        ("y, _, _, sum", ", beta, bias", "y, sum"),
    ] {
        let typed = results.replace('y', "y: f32[2, 3, 8]").replace("sum", "sum: f32[2, 3, 8]");
        let body = format!(
            "{typed} = com.microsoft::SkipLayerNormalization(x, skip, g{operands}, epsilon=0.01); return {returned}"
        );
        with_model(&sandbox, inputs, &body);
        assert_agrees(
            &sandbox,
            &random_inputs(&tenon_tests::model(inputs, "return x"), &[]).unwrap(),
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime: run scripts/test"]
fn a_shape_that_depends_on_data_agrees_with_onnx_runtime() {
    let sandbox = with_project("tests/c/operators");
    with_model(
        &sandbox,
        "x: f32[n]",
        "a = Abs(x); u, index: i64[n], counts: i64[m] = com.microsoft::Unique(a); y: f32[m] = Neg(u); return y, index, counts",
    );
    for x in [&[2f32, -1., 1., 3., -2., 2.][..], &[5., 5.]] {
        assert_agrees(&sandbox, &[("x".into(), Tensor::new([x.len()], x).unwrap())]);
    }
    write_npz(sandbox.path("in.npz"), &[("x".into(), Tensor::new([1], &[f32::NAN]).unwrap())])
        .unwrap();
    let error = failure(sandbox.tenon().args(["run", "m.txt", "--inputs=in.npz"]));
    assert!(
        error.contains("plugin `contrib`") && error.contains("threw: NaN equals nothing"),
        "{error}"
    );
}

#[test]
fn state_is_prepared_once_from_constants() {
    let sandbox = with_project("tests/c/operators");
    let vector = |name: &str, x: &[f32]| (name.to_string(), Tensor::new([x.len()], x).unwrap());
    let blend = r#"length: i64[] = 2; y, z = "test::Blend"(length, s, a, b, weights="f32[2] = [1, 10]"); return y, z"#;
    let inputs = [vector("a", &[1., 2., 3.]), vector("b", &[4., 5., 6.]), vector("s", &[2.])];
    for (more, constant, count) in [("", "s: f32[1] = 2;", 2), (", s: f32[1]", "", 3)] {
        with_model(
            &sandbox,
            &format!("a: f32[3], b: f32[3]{more}"),
            &format!("{constant} {blend}"),
        );
        write_npz(sandbox.path("in.npz"), &inputs[..count]).unwrap();
        printed(sandbox.tenon().args([
            "run",
            "m.txt",
            "--inputs=in.npz",
            "--outputs=y.npz",
            "--strict",
        ]));
        for (_, y) in read_npz(sandbox.path("y.npz")).unwrap() {
            assert_eq!(y.to_vec::<f32>().unwrap(), [82., 104.]);
        }
        let bench = sandbox
            .tenon()
            .args(["bench", "m.txt", "--inputs=in.npz", "--seconds=0.2"])
            .assert()
            .success();
        let times = String::from_utf8_lossy(&bench.get_output().stderr).matches("prepared").count();
        assert!(if count == 2 { times == 1 } else { times >= 5 }, "{times}");
    }
}

#[test]
fn they_conform() {
    printed(with_project("tests/c/operators").tenon().args(["plugin", "check", "contrib"]));
    printed(tenon_tests::tenon().args(["plugin", "check", "onnx-ml"]));
}

#[test]
fn a_kernel_runs_unless_its_manifest_prefers_the_decomposition() {
    let sum = "decomposition = 'tenon 1 graph(x, w) opset 17 { y = Add(x, w); return y }'";
    for (prefers, expected) in [(false, "mix: 1 node"), (true, "cpu: 1 node")] {
        let sandbox = with_mix("", "", "", &format!("{sum}\nprefer_decomposition = {prefers}"));
        sandbox.write("m.txt", custom_text("x: f32[4]", "y = @Mix(x, x); return y"));
        let report = printed(sandbox.tenon().args(["run", "m.txt", "--strict"]));
        assert!(report.starts_with(expected), "{report}");
    }
}

#[test]
fn one_plan_serves_a_kernel_at_every_size() {
    let sandbox = with_mix("", "", "", "");
    sandbox.write("m.txt", custom_text("x: f32[rows, 2]", "y = @Mix(x, x); return y"));
    let report = printed(sandbox.tenon().args(["explain", "m.txt", "--size=rows=3", "--all"]));
    assert!(report.contains("`y` f32[rows, 2]"), "{report}");

    let mut choices = tenon::Choices::default();
    choices.plugin_dirs = vec![sandbox.path("plugins")];
    let session = tenon::Session::load(sandbox.path("m.txt"), &choices).unwrap();
    for rows in [3, 5, 1, 40] {
        let x = Tensor::new([rows, 2], &vec![rows as f32; 2 * rows]).unwrap();
        let y = session.run(&[("x", x)]).unwrap()[0].1.to_vec::<f32>().unwrap();
        assert_eq!(y, vec![2. * rows as f32; 2 * rows]);
    }
}
