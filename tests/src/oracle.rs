//! What ONNX Runtime makes of a model, on inputs that a test has made.

use std::path::Path;

use tenon_formats::read_npz;

use crate::{Named, Sandbox, printed, test_python};

const RUN: &str = "
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
results = session.run(None, dict(np.load(sys.argv[2])))
np.savez('out.npz', **{port.name: it for port, it in zip(session.get_outputs(), results)})
";

/// ONNX Runtime's outputs for the inputs in an `.npz` file.
pub fn onnx_runtime_outputs(model: &Path, inputs: &Path) -> Named {
    let sandbox = Sandbox::default();
    printed(sandbox.command(&test_python()).args(["-c", RUN]).args([model, inputs]));
    read_npz(sandbox.path("out.npz")).unwrap()
}
