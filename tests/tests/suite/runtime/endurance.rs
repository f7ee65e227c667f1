//! Long, large and interrupted work. Each runs in a process of its own, whose memory is its own.

use std::fs;
use std::thread::{scope, sleep};
use std::time::Duration;

use tenon::{Choices, Session, Tensor, read_npz};
use tenon_tests::{Sandbox, printed, repository, test_python};

/// Whether this is a process that runs only the test `name`. If not, it has run in one.
fn is_alone(name: &str) -> bool {
    if std::env::var_os("TENON_TEST_ALONE").is_some() {
        return true;
    }
    let mut again = assert_cmd::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", &format!("hardening::{name}")]).env("TENON_TEST_ALONE", "1");
    assert!(printed(&mut again).contains("1 passed"));
    false
}

/// One of this process's numbers, as Linux gives it.
fn own(file: &str, index: usize) -> u64 {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    text.split(' ').nth(index).unwrap().parse().unwrap()
}

fn on_cpu(model: &str) -> Session {
    let mut choices = Choices::default();
    (choices.backends, choices.threads) = (Some(vec!["cpu".into()]), 2);
    Session::load_bytes(model.into(), &choices).unwrap()
}

#[test]
fn a_hundred_thousand_runs_are_right_with_flat_memory() {
    if !is_alone("a_hundred_thousand_runs_are_right_with_flat_memory") {
        return;
    }
    let session = &on_cpu(
        "tenon 1 graph(x: f32[n, 8]) opset 17 {
           w: f32[8, 8] = 0.25; p = MatMul(x, w); r = Relu(p); y = Add(r, x); return y }",
    );
    let pages_after = |runs: usize| {
        let work = move |thread: usize| {
            for turn in 0..runs / 8 {
                // Mostly shapes that have a plan, and now and then one that pushes another out.
                let rows =
                    1 + if turn % 50 == 0 { turn / 50 * 8 + thread } else { turn % 30 } % 200;
                let value = (thread + turn % 7) as f32;
                let x = Tensor::new([rows, 8], &vec![value; rows * 8]).unwrap();
                let y = session.run(&[("x", x)]).unwrap().remove(0).1;
                assert_eq!(y.to_vec::<f32>().unwrap(), vec![3. * value; rows * 8]);
            }
        };
        scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || work(thread))));
        own("statm", 1)
    };
    let (warm, last) = (pages_after(20_000), pages_after(100_000));
    assert!(last < warm + 1024, "it grew from {warm} to {last} pages");
}

#[test]
fn an_idle_session_uses_no_processor_time() {
    if !is_alone("an_idle_session_uses_no_processor_time") {
        return;
    }
    let session = on_cpu("tenon 1 graph(x: f32[256, 256]) opset 17 { y = MatMul(x, x); return y }");
    session.run(&[("x", Tensor::new([256, 256], &vec![1f32; 1 << 16]).unwrap())]).unwrap();
    let [before, after] = [(); 2].map(|()| {
        sleep(Duration::from_millis(500));
        own("stat", 13) + own("stat", 14)
    });
    assert!(after <= before + 1, "{} ticks", after - before);
}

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
