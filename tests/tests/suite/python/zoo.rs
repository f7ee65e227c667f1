//! Real models through the Python backends, against ONNX Runtime's outputs.

use std::fs;
use std::path::PathBuf;

use tenon_formats::{open_model, read_npz};
use tenon_runtime::Session;
use tenon_tests::{Sandbox, zoo_model};

use super::{assert_close, emit, python, strictly};

const TRAIN: &str = "
import sys, numpy as np, torch
from model import load_model
model, image = load_model().train(), torch.from_numpy(np.load(sys.argv[1])['image'])
assert 'layer2.0.downsample.0.weight' in model.state_dict()
assert [block.conv2.out_channels for block in model.layer3] == [256, 256]
loss = lambda: torch.nn.functional.cross_entropy(model(image), torch.tensor([7]))
before = loss()
before.backward()
assert all(parameter.grad is not None for parameter in model.parameters())
torch.optim.SGD(model.parameters(), lr=1e-5).step()
assert loss() < before, (loss(), before)
assert model.to('meta')(image.to('meta')).shape == (1, 1000)
";

fn emit_from_zoo(name: &str, backend: &str, sandbox: &Sandbox) -> PathBuf {
    let (folder, project) = (zoo_model(name), sandbox.path(backend));
    let mut command = emit(&folder.join("model.onnx"), backend, &project);
    command.arg("--inputs").arg(folder.join("inputs.npz")).assert().success();
    project
}

#[test]
#[ignore = "needs the zoo, oneDNN and the frameworks: run scripts/test"]
fn resnet50_is_right_when_split_over_four_backends() {
    let (folder, names) = (zoo_model("resnet50"), ["dnnl", "torch", "relax", "tensorflow"]);
    let model = open_model(folder.join("model.onnx")).unwrap();
    let mut options = strictly(&names, &[], 2);
    let convolutions = model.nodes().iter().filter(|node| &*node.op == "Conv");
    let rules =
        convolutions.enumerate().map(|(i, node)| format!("{}={}", node.name(), names[i / 7 % 4]));
    options.policy.rules = rules.map(|rule| rule.parse().unwrap()).collect();
    let inputs = read_npz(folder.join("inputs.npz")).unwrap();
    let (outputs, report) = Session::new(model, options).unwrap().run_reporting(&inputs).unwrap();
    assert_close("all four", &outputs, &read_npz(folder.join("expected.npz")).unwrap());
    for name in names {
        assert!(report.regions.iter().any(|region| region.backend == name), "{}", report.summary());
    }
}

#[test]
#[ignore = "needs the zoo and PyTorch: run scripts/test"]
fn the_emitted_resnet18_trains_and_moves() {
    let sandbox = Sandbox::default();
    let mut python = python("torch", &emit_from_zoo("resnet18", "torch", &sandbox));
    python.args(["-c", TRAIN]).arg(zoo_model("resnet18").join("inputs.npz")).assert().success();
}

#[test]
#[ignore = "needs the zoo: run scripts/test"]
fn tensorflow_transposes_only_the_image() {
    for name in ["resnet50", "efficientnet_b0"] {
        let sandbox = Sandbox::default();
        let project = emit_from_zoo(name, "tensorflow", &sandbox);
        let source = fs::read_to_string(project.join("model.py")).unwrap();
        assert_eq!(source.matches("tf.transpose(").count(), 1, "{name}");
    }
}
