//! The command's streams, flags and exit status.

use tenon::write_npz;
use tenon_tests::{Sandbox, failure, model, printed};

use super::vector;

#[test]
fn the_verdict_is_on_standard_output_and_progress_on_standard_error() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", model("x: f32[2]", "y = Relu(x); return y").to_string());
    let done = sandbox.tenon().args(["verify", "m.txt"]).assert().success();
    let done = done.stdout("output `y`: right, equal\n");
    let progress = String::from_utf8_lossy(&done.get_output().stderr);
    assert!(progress.contains("checking each node"), "{progress}");
    sandbox.tenon().args(["verify", "m.txt", "--tolerance=-1"]).assert().code(2);
}

#[test]
fn a_lower_precision_is_granted_its_own_rounding() {
    let sandbox = Sandbox::default();
    let offer = "[options.precision]\ntype = 'string'\ndefault = 'f32'\nchoices = ['f32', 'bf16']
                 description = 'The type that it may compute in'";
    let manifest = include_str!("../../../../manifests/example.toml");
    sandbox.write("plugins/example.toml", format!("{manifest}\n{offer}"));
    sandbox.link_library("tenon_example_backend");
    sandbox.write("m.txt", model("x: f32[1]", "y = Add(x, x); return y").to_string());
    write_npz(sandbox.path("in.npz"), &vector("x", &[0.5])).unwrap();
    let verify = |expected: f32, precision: &str| {
        write_npz(sandbox.path("out.npz"), &vector("y", &[expected])).unwrap();
        let mut verify = sandbox.tenon();
        verify.args(["verify", "m.txt", "--backends=example", precision]);
        verify.args(["--inputs=in.npz", "--expected=out.npz"]);
        verify
    };
    // The sum is 1, and the next number in bf16 is 1.0078.
    assert!(failure(&mut verify(1.0078, "--precision=f32")).contains("WRONG"));
    printed(&mut verify(1.0078, "--precision=bf16"));
    printed(&mut verify(1.0078, "--option=example.precision=bf16"));
    assert!(failure(&mut verify(1.2, "--precision=bf16")).contains("WRONG"));
}
