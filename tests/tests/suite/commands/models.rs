//! `run`, `bench`, `explain`, `verify`, `opt` and `emit`, as a user calls them.

use serde_json::Value;
use tenon::Tensor;
use tenon_formats::{read_npz, write_npz};
use tenon_tests::{Sandbox, model, repository};

/// A folder with `m.txt` and `in.npz`, in which the bundled plugins are found.
struct Folder(Sandbox);

impl Folder {
    fn with(inputs: &str, body: &str) -> Self {
        let folder = Self(Sandbox::default());
        folder.0.write("m.txt", model(inputs, body).to_string());
        folder.save("in.npz", "x", &[-1., 2.]);
        folder
    }

    fn new() -> Self {
        Self::with("x: f32[n]", "r = Relu(x); y = Floor(r); return y")
    }

    fn save(&self, file: &str, name: &str, values: &[f32]) {
        let tensor = Tensor::new([values.len()], values).unwrap();
        write_npz(self.0.path(file), &[(name.into(), tensor)]).unwrap();
    }

    /// Standard output and then standard error of a command that must end with `status`.
    #[track_caller]
    fn tenon(&self, status: i32, arguments: &str) -> String {
        let mut command = self.0.tenon();
        command.env("TENON_PLUGIN_PATH", repository().join("manifests"));
        let done = command.args(arguments.split(' ')).assert().code(status);
        String::from_utf8([&done.get_output().stdout[..], &done.get_output().stderr].concat())
            .unwrap()
    }

    #[track_caller]
    fn fails(&self, arguments: &str, message: &str) {
        let said = self.tenon(1, arguments);
        assert!(said.contains(message), "{said}");
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.tenon(0, arguments)).unwrap()
    }
}

#[test]
fn run_prints_the_placement_and_writes_the_outputs() {
    let folder = Folder::new();
    let said = folder.tenon(0, "run m.txt --inputs in.npz --outputs out.npz --backends example");
    let lines = "example: 1 node in 1 region (1 Relu)\nreference: 1 node in 1 region (1 Floor)\n";
    assert_eq!(said, format!("{lines}output `y`: f32[2] [0.0, 2.0]\n"));
    let expected = ("y".into(), Tensor::new([2], &[0f32, 2.]).unwrap());
    assert_eq!(read_npz(folder.0.path("out.npz")).unwrap(), [expected]);
}

#[test]
fn a_wrong_input_names_what_the_model_wants() {
    let folder = Folder::with("x: f32[3], z: f32[n]", "y = Add(x, z); return y");
    folder.fails("run m.txt --inputs in.npz", "in.npz: input `x` must be f32[3], but is f32[2]");
    folder.save("in.npz", "x", &[1., 2., 3.]);
    folder.fails("run m.txt --inputs in.npz", "input `z` is missing");
    folder.save("in.npz", "X", &[1., 2., 3.]);
    folder.fails(
        "run m.txt --inputs in.npz",
        "no input `X`; the model takes `x`: f32[3], `z`: f32[n]",
    );
    folder.fails("run m.txt --shape w=3", "no input `w`");
    folder.fails("run m.txt --shape z=2", "Add `y`: shapes [[3], [2]] do not broadcast");
    folder.fails("run m.txt --shape z=9999999999999", "too large");
}

#[test]
fn a_size_sets_a_named_dimension_of_every_input() {
    let folder = Folder::with("x: f32[n], z: f32[rows, n]", "y = Add(x, z); return y");
    let said = folder.tenon(0, "run m.txt --size n=3 --size rows=0 --size rows=4");
    assert!(said.contains("output `y`: f32[4, 3]") && !said.contains("warning"), "{said}");
    assert!(folder.tenon(0, "opt m.txt --size n=3").contains("z: f32[1, 3]"));
    folder.fails("run m.txt --size m=3", "no dimension `m`: they name `n`, `rows`");
    folder.fails("run m.txt --size n=3 --shape x=2", "`x` must be f32[3], but is f32[2]");
    folder.fails("run m.txt --size n=3 --inputs in.npz", "`x` must be f32[3], but is f32[2]");
    folder.fails("run m.txt --size n=9999999999999", "too large");
}

#[test]
fn emit_fixes_a_dimension_that_has_a_size_but_not_one_that_has_an_example() {
    let folder = Folder::new();
    for (option, shape) in [("--size n=3", "[3]"), ("--shape x=3", "[None]")] {
        folder.tenon(0, &format!("emit m.txt --backend torch --out out {option}"));
        let source = std::fs::read_to_string(folder.0.path("out/model.py")).unwrap();
        assert!(source.contains(&format!(r#"("x", "float32", {shape})"#)), "{source}");
    }
}

#[test]
fn wrong_usage_has_its_own_status() {
    let folder = Folder::new();
    for wrong in [
        "--shape x",
        "--size n=-1",
        "--opt-level 3",
        "--disable-pass fold",
        "--place Relu",
        "--threads 0",
    ] {
        folder.tenon(2, &format!("run m.txt {wrong}"));
    }
}

#[test]
fn placement_options_are_obeyed_or_refused() {
    let folder = Folder::new();
    let run = "run m.txt --inputs in.npz";
    assert!(folder.tenon(0, &format!("{run} --place r=example")).contains("example: 1 node"));
    folder.fails(&format!("{run} --place op:Conv=example"), "`op:Conv=example` matches no node");
    folder.fails(&format!("{run} --place y=example"), "`example` declines Floor `y`");
    folder.fails(&format!("{run} --backends example --strict"), "Floor `y`");
    folder.fails(&format!("{run} --backends reference,example"), "only be the last");
    folder.fails(&format!("{run} --backends dnnl"), "tenon setup dnnl");
    folder.fails(&format!("{run} --pass-option speed=9"), "pass option `speed`");

    let folded = Folder::with("x: f32[2]", "s = Sigmoid(x); y = Mul(x, s); return y");
    let said = folded.tenon(0, &format!("{run} --place op:Sigmoid=reference --place y=reference"));
    assert!(said.contains("`op:Sigmoid=reference` places nothing") && !said.contains("`y="));
}

#[test]
fn explain_needs_no_runtime() {
    let report = Folder::new().json("explain m.txt --shape x=4 --backends dnnl --json");
    assert_eq!(
        (&report["regions"][0]["backend"], &report["regions"][0]["ops"][0]),
        (&"dnnl".into(), &"Relu".into())
    );
}

#[test]
fn bench_reports_percentiles_and_kernels() {
    let report = Folder::new()
        .json("bench m.txt --shape x=4 --backends reference --seconds 0 --profile --json");
    let times = ["min_ms", "median_ms", "p99_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(times.is_sorted() && report["first_result_ms"].is_f64(), "{report}");
    let sizes = ["idle_memory_mib", "peak_memory_mib"].map(|key| report[key].as_f64().unwrap());
    assert!(sizes[0] > 0. && sizes.is_sorted(), "{report}");
    assert_eq!(report["kernels"][1]["node"], "y");
}

#[test]
fn verify_fails_on_a_mismatch() {
    let folder = Folder::new();
    let said = folder.tenon(0, "verify m.txt --inputs in.npz");
    assert!(said.starts_with("output `y`: right, equal\n"), "{said}");
    folder.save("expected.npz", "y", &[0., 4.]);
    folder.fails(
        "verify m.txt --inputs in.npz --expected expected.npz",
        "WRONG, relative error 5.0e-1",
    );
}

#[test]
fn opt_keeps_free_sizes_unless_a_pass_needs_them_fixed() {
    let folder =
        Folder::with("x: f32[n]", "k: f32[] = 4; r = Sqrt(k); y: f32[n] = Mul(x, r); return y");
    folder.tenon(0, "opt m.txt -o m.ONNX");
    let text = folder.tenon(0, "opt m.ONNX --passes dead-code");
    assert!(text.contains("x: f32[n]") && !text.contains("Sqrt"), "{text}");
    assert!(folder.tenon(0, "run m.ONNX --inputs in.npz").contains("[-2.0, 4.0]"));
    folder.fails("opt m.txt --passes fuse-ops", "input `x` is f32[n]: give --shape");
    assert!(folder.tenon(0, "opt m.txt --passes fuse-ops --shape x=2").contains("Composite"));
}

#[test]
fn emit_refuses_what_is_not_one_static_region() {
    let emit = "emit m.txt --backend dnnl --out out";
    let folder = Folder::with("x: f32[2]", "a = Tan(x); y = Cos(a); return y");
    folder.fails(emit, "`dnnl` cannot take the whole model:\n  Tan `a`");
    Folder::with("x: f32[2]", "y = NonZero(x); return y")
        .fails(emit, "NonZero `y` depends on values");
    let folder = Folder::with("x: f32[2], s: i64[1]", "y = Expand(x, s); return y");
    folder.fails(emit, "the contents of input `s` decide a shape: give --inputs");
    assert!(!folder.0.path("out").exists());
}
