//! Every emitter that keeps sizes free: a project is written once, and run at other sizes.

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use tenon::Tensor;
use tenon_formats::{open_model, read_npz, write_npz};
use tenon_manager::Home;
use tenon_tests::{Named, Sandbox, failure, onnx_runtime_outputs, printed, tenon, zoo_model};
use tenon_tools::{compare, random_inputs};

const EMITTERS: [&str; 4] = ["torch", "relax", "tensorflow", "dnnl"];

/// Runs `model.py` on several pairs of files, so that its framework is imported once.
const RUN_EACH: &str = "
import sys, model
run = model.load()
for inputs, outputs in zip(sys.argv[1::2], sys.argv[2::2]):
    model.write_outputs(outputs, run(*model.read_inputs(inputs)))
";

/// The outline of a text recogniser: strided convolutions, a gate from a global pool, and attention
/// along the width under a causal mask.
const RECOGNISER: &str = "tenon 1
graph(x: f32[batch, 2, height, width]) opset 23 {
  w: f32[4, 2, 1, 3] = [1, -2, 3, 1, 0, -1, 2, 2, -3, 1, 1, 0, -1, 0, 2, 3, -2, 1, 0, 1, -1, 2, 1, -2]
  twice: f32[4] = [1, 1, 1, 2]; rows: i64[1] = 2; zero: i64[] = 0; one: i64[] = 1; heads: i64[4] = [0, 0, 2, 2]
  small = Conv(x, w, strides=[1, 2], pads=[0, 1, 0, 1]); active = Tanh(small)
  mean = GlobalAveragePool(active); gate = Sigmoid(mean); gated = Mul(active, gate)
  large = Resize(gated, _, twice, coordinate_transformation_mode=\"asymmetric\", nearest_mode=\"floor\")
  line = ReduceMean(large, rows, keepdims=0); tokens = Transpose(line, perm=[0, 2, 1])
  shape: i64[3] = Shape(tokens); length = Gather(shape, one); places = Range(zero, length, one)
  real = Cast(places, to=f32); wave = Sin(real); last: i64[1] = 1; column = Unsqueeze(wave, last)
  placed = Add(tokens, column); split = Reshape(placed, heads); q = Transpose(split, perm=[0, 2, 1, 3])
  y: f32[batch, 2, n, 2] = Attention(q, q, q, is_causal=1); shares: f32[batch, 4, n] = Softmax(line)
  return y, shares, shape
}";

struct Project {
    sandbox: Sandbox,
    emitter: &'static str,
}

impl Project {
    fn new(model: &Path, emitter: &'static str, arguments: &[&str]) -> Self {
        let sandbox = Sandbox::default();
        let mut emit = tenon();
        emit.arg("emit").arg(model).args(["--backend", emitter, "--build"]).args(arguments);
        let emitted = emit.arg("--out").arg(sandbox.path("project")).assert().success();
        let warnings = String::from_utf8_lossy(&emitted.get_output().stderr).into_owned();
        assert!(!warnings.contains("is fixed"), "{emitter}: {warnings}");
        Self { sandbox, emitter }
    }

    /// The commands that write the outputs for each file of inputs to `0.npz`, `1.npz` and so on.
    fn commands(&self, requests: &[PathBuf]) -> Vec<Command> {
        let files = requests
            .iter()
            .zip(0..)
            .map(|(inputs, index)| [inputs.clone(), self.sandbox.path(format!("{index}.npz"))]);
        let command = |program: PathBuf, arguments: Vec<PathBuf>| {
            let mut command = Command::new(program);
            command.current_dir(self.sandbox.path("project")).args(arguments);
            command
        };
        if self.emitter == "dnnl" {
            return files
                .map(|it| command(self.sandbox.path("project/model"), it.into()))
                .collect();
        }
        let python = Home::from_env().unwrap().runtimes().join(self.emitter).join("bin/python");
        let arguments = ["-c".into(), RUN_EACH.into()].into_iter().chain(files.flatten());
        vec![command(python, arguments.collect())]
    }

    fn assert_right(&self, requests: &[PathBuf], expected: &[Named]) {
        self.commands(requests).iter_mut().for_each(|command| drop(printed(command)));
        for (index, expected) in expected.iter().enumerate() {
            let outputs = read_npz(self.sandbox.path(format!("{index}.npz"))).unwrap();
            for (name, expected) in expected {
                let (_, got) = outputs.iter().find(|(own, _)| own == name).unwrap();
                let difference = compare(got, expected);
                assert!(
                    difference.is_within(None),
                    "{}: `{name}` of request {index} {difference}",
                    self.emitter
                );
            }
        }
    }
}

fn write(sandbox: &Sandbox, inputs: &Named) -> PathBuf {
    let path = sandbox.path(format!("{:?}.npz", inputs[0].1.shape()));
    write_npz(&path, inputs).unwrap();
    path
}

/// Sentences of random tokens, of which the first is half padding.
fn sentences(batch: usize, length: usize) -> Named {
    let mut random = fastrand::Rng::with_seed(0);
    let mut tensor = |name: &str, element: &mut dyn FnMut(&mut fastrand::Rng, usize) -> i64| {
        let elements = Vec::from_iter((0..batch * length).map(|index| element(&mut random, index)));
        (name.into(), Tensor::new([batch, length], &elements).unwrap())
    };
    vec![
        tensor("input_ids", &mut |random, _| random.i64(0..30000)),
        tensor("attention_mask", &mut |_, index| (index <= length / 2 || index >= length).into()),
        tensor("token_type_ids", &mut |_, _| 0),
    ]
}

#[test]
#[ignore = "needs the zoo and every runtime: run scripts/test"]
fn a_transformer_takes_any_batch_and_any_length_that_its_table_has() {
    let (sandbox, model) = (Sandbox::default(), zoo_model("minilm").join("model.onnx"));
    let requests = [(1, 1), (3, 19), (2, 140)]
        .map(|(batch, length)| write(&sandbox, &sentences(batch, length)));
    let expected = requests.each_ref().map(|inputs| onnx_runtime_outputs(&model, inputs));
    let too_long = [write(&sandbox, &sentences(1, 513))];
    for emitter in EMITTERS {
        let project = Project::new(&model, emitter, &[]);
        project.assert_right(&requests, &expected);
        let complaint = failure(&mut project.commands(&too_long)[0]);
        assert!(
            complaint.contains("do not meet `sequence_length <= 512`"),
            "{emitter}: {complaint}"
        );
    }
}

#[test]
#[ignore = "needs every runtime: run scripts/test"]
fn an_image_model_takes_any_batch_height_and_width() {
    let sandbox = Sandbox::default();
    let (text, model) = (sandbox.write("model.txt", RECOGNISER), sandbox.path("model.onnx"));
    printed(tenon().arg("opt").arg(&text).args(["--passes=dead-code", "-o"]).arg(&model));
    let graph = open_model(&model).unwrap();
    let requests = [[1, 2, 1, 1], [3, 2, 4, 9], [2, 2, 40, 70]].map(|shape| {
        write(&sandbox, &random_inputs(&graph, &[("x".into(), shape.into())]).unwrap())
    });
    let expected = requests.each_ref().map(|inputs| onnx_runtime_outputs(&model, inputs));
    for emitter in EMITTERS {
        Project::new(&model, emitter, &["--shape=x=1x2x8x8"]).assert_right(&requests, &expected);
    }
}
