//! A model that is too large for one protobuf message.

use std::fs;

use tenon::read_npz;
use tenon_tests::{Sandbox, printed, repository, test_python};

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_model_of_over_two_gigabytes_runs() {
    let sandbox = Sandbox::default();
    let mut make = sandbox.command(&test_python());
    printed(make.arg(repository().join("tests/models/make_large.py")));
    assert!(fs::metadata(sandbox.path("weights")).unwrap().len() > 1 << 31);
    printed(sandbox.tenon().args(["run", "large.onnx", "--inputs=in.npz", "--outputs=out.npz"]));
    let y = read_npz(sandbox.path("out.npz")).unwrap()[0].1.to_vec::<f32>().unwrap();
    assert_eq!(y, [[0.; 1024], [7.; 1024]].concat());
}
