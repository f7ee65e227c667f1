//! Sessions that live long. Each test has a process to itself, whose memory and time it measures.

use std::fs;
use std::thread::{scope, sleep};
use std::time::Duration;

use tenon::{Choices, Session, Tensor};
use tenon_tests::printed;

/// Whether this is a process that runs only the calling test. If not, it has run in one.
fn is_alone() -> bool {
    if std::env::var_os("TENON_TEST_ALONE").is_some() {
        return true;
    }
    let mut again = assert_cmd::Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current();
    again.args(["--exact", test.name().unwrap()]).env("TENON_TEST_ALONE", "1");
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
    if !is_alone() {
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
    if !is_alone() {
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
