//! The warning for a run that leaves much of its work to `reference`.

use tenon_tests::{Case, Sandbox};

use super::options;

#[test]
fn only_more_than_a_tenth_of_the_work_is_warned_of() {
    let case = Case::new("x[200,200]", "p = MatMul(x, x); y = Relu(p); return y");
    let warning = |taken| {
        let session = case.session(options(taken));
        session.run(&case.inputs).unwrap();
        session.slow_path().map(String::from)
    };
    assert_eq!(warning(&["MatMul"]), None);
    let warning = warning(&["Relu"]).unwrap();
    assert!(warning.contains("MatMul (test: MatMul is not supported)"), "{warning}");
}

#[test]
fn the_command_warns_once_unless_reference_was_asked_for() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", "tenon 1 graph(x: f64[99, 99]) opset 17 { y = MatMul(x, x); return y }");
    let warnings = |backends| {
        let mut bench = sandbox.tenon();
        bench.args(["bench", "m.txt", "--seconds=0.05", "--backends", backends]);
        let stderr =
            String::from_utf8(bench.assert().success().get_output().stderr.clone()).unwrap();
        stderr.matches("runs on `reference`, which is slow:\n  MatMul (cpu: f64").count()
    };
    assert_eq!(["cpu", "reference"].map(warnings), [1, 0]);
}
