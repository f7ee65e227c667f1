//! A short run of the fuzzer, which damages each kind of file that Tenon reads.

use tenon_tests::{Sandbox, printed};

#[test]
#[ignore = "needs Python: run scripts/test"]
fn each_fuzz_target_survives_a_short_run() {
    for target in ["onnx", "text", "bundle", "pack", "worker"] {
        let (sandbox, rounds) =
            (Sandbox::default(), if target == "worker" { "40" } else { "1500" });
        let mut fuzz = sandbox.command(env!("CARGO_BIN_EXE_fuzz").as_ref());
        fuzz.arg(target).arg(tenon_tests::operator_cases()).args(["--rounds", rounds]);
        assert!(printed(&mut fuzz).contains(&format!("{rounds} inputs")));
    }
}
