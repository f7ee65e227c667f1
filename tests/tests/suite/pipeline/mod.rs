//! `tenon pipeline`, on a small network whose weights are seeded, and on real ones.

mod models;
mod stages;
mod tools;
mod transformers;
mod unusual;

use std::fs;

use serde_json::Value;
use tenon::Tensor;
use tenon_formats::{open_model, write_npz};
use tenon_ir::Graph;
use tenon_tests::{Sandbox, failure, printed, tenon};

/// A residual add, a concat, a depthwise convolution, a batch norm and a flatten.
const NETWORK: &str = "
    a = Conv(x, w1, b1, pads=[1, 1, 1, 1]) from stem
    n = BatchNormalization(a, gain, shift, mean, variance) from norm
    r = Relu(n) from relu
    c = Conv(r, w2, pads=[1, 1, 1, 1]) from block
    s = Add(c, r) from sum
    e = Conv(r, w3) from side
    j = Concat(s, e, axis=1) from join
    d = Conv(j, w4, group=12, strides=[2, 2]) from depthwise
    f = Flatten(d) from flatten
    y: f32[batch, 5] = Gemm(f, w5, b5, transB=1) from head
    return y";

const WEIGHTS: [(&str, &[usize]); 11] = [
    ("w1", &[8, 3, 3, 3]),
    ("b1", &[8]),
    ("gain", &[8]),
    ("shift", &[8]),
    ("mean", &[8]),
    ("variance", &[8]),
    ("w2", &[8, 8, 3, 3]),
    ("w3", &[4, 8, 1, 1]),
    ("w4", &[12, 1, 3, 3]),
    ("w5", &[5, 48]),
    ("b5", &[5]),
];

fn numbers(count: usize, random: &mut fastrand::Rng) -> Vec<f32> {
    (0..count).map(|_| random.f32() - 0.5).collect()
}

/// The network as text. `change` may alter each named constant.
fn network(change: impl Fn(&str, &mut [f32])) -> String {
    let random = &mut fastrand::Rng::with_seed(8);
    let constant = |(name, shape): (&str, &[usize])| {
        let mut numbers = numbers(shape.iter().product(), random);
        numbers.iter_mut().filter(|_| name == "variance").for_each(|it| *it += 1.);
        change(name, &mut numbers);
        format!("{name}: f32{shape:?} = {numbers:?}\n")
    };
    format!(
        "tenon 1 graph(x: f32[batch, 3, 6, 6]) opset 17 {{ {} {NETWORK} }}",
        WEIGHTS.map(constant).concat()
    )
}

/// A folder with `model.txt`, `data.npz`, and once it has run, `p.toml` and the workspace `w`.
struct Project(Sandbox);

impl Project {
    fn new() -> Self {
        Self::of(&network(|_, _| {}), &[32, 3, 6, 6])
    }

    fn of(model: &str, data: &[usize]) -> Self {
        let project = Self(Sandbox::default());
        project.0.write("model.txt", model);
        let x =
            Tensor::new(data, &numbers(data.iter().product(), &mut fastrand::Rng::with_seed(1)));
        write_npz(project.0.path("data.npz"), &[("x".into(), x.unwrap())]).unwrap();
        project
    }

    /// The command for a file with these keys and tables. It gets the required ones that it lacks.
    fn command(&self, text: &str) -> assert_cmd::Command {
        let unless = |mark: &str, usual: &'static str| if text.contains(mark) { "" } else { usual };
        let model = unless("model =", "model = 'model.txt'");
        let (dataset, compile) =
            (unless("[dataset]", "[dataset]\npath = 'data.npz'"), unless("[compile]", "[compile]"));
        self.0.write(
            "p.toml",
            format!("{model}\n{}\n{dataset}\n{compile}\n", text.replace("; ", "\n")),
        );
        let mut command = tenon();
        command.current_dir(self.0.path("")).args(["pipeline", "p.toml", "--workspace=w"]);
        command
    }

    #[track_caller]
    fn run(&self, text: &str) -> Value {
        printed(&mut self.command(text));
        let report = self.json("w/report.json");
        assert_eq!(report["success"], true);
        report
    }

    /// The report of a run that must fail with this in its message.
    #[track_caller]
    fn refuse(&self, text: &str, expected: &str) -> Value {
        let (said, report) = (failure(&mut self.command(text)), self.json("w/report.json"));
        let cause = report["failure"]["cause"].as_str().unwrap();
        assert!(
            report["success"] == false && said.contains(cause) && cause.contains(expected),
            "{said}"
        );
        report
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&fs::read(self.0.path(path)).unwrap()).unwrap()
    }

    fn result(&self) -> Graph {
        open_model(self.0.path("w/export/model.onnx")).unwrap()
    }
}

#[track_caller]
fn stage<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == name).unwrap()
}

#[track_caller]
fn figure(report: &Value, name: &str, key: &str) -> f64 {
    stage(report, name)[key].as_f64().unwrap()
}

/// The stages that did not come from the cache.
fn rerun(report: &Value) -> String {
    let stages = report["stages"].as_array().unwrap().iter().filter(|it| it["cached"] == false);
    stages.map(|stage| stage["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}
