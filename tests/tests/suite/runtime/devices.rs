//! Tensors on a device that the host cannot address. Each test has devices of its own, by number.
#![allow(unsafe_code)]

use tenon::{BoundOutput, Choices, DLDevice, Session, Tensor};
use tenon_tests::{Sandbox, failure, library, printed};

const NO_INPUTS: &[(&str, Tensor)] = &[];

/// The backends `left`, which takes Neg, and `right`, which takes Add and Relu.
fn with_model(inputs: &str, body: &str) -> Sandbox {
    let (sandbox, manifest) =
        (Sandbox::default(), include_str!("../../../plugins/remote/remote.toml"));
    for (name, ops) in [("left", "Neg"), ("right", "Add Relu")] {
        let manifest =
            manifest.replace("\"remote\"", &format!("{name:?}")).replace("Relu Neg Add", ops);
        sandbox.write(format!("plugins/{name}.toml"), manifest);
    }
    sandbox.link_library("tenon_test_remote");
    sandbox.write("m.txt", format!("tenon 1 graph({inputs}) opset 17 {{ {body} }}"));
    sandbox
}

fn open(sandbox: &Sandbox, [left, right]: [i32; 2], more: &[&str]) -> Session {
    let mut choices = Choices::default();
    choices.plugin_dirs = vec![sandbox.path("plugins")];
    choices.backends = Some(vec!["left".into(), "right".into()]);
    choices.options = vec![format!("left.device={left}"), format!("right.device={right}")];
    choices.options.extend(more.iter().map(|it| it.to_string()));
    Session::load(sandbox.path("m.txt"), &choices).unwrap()
}

/// How often `work` waits for a device, and copies to it, from it and within it.
fn counts(device: i32, work: impl FnOnce()) -> [usize; 4] {
    // SAFETY: it is the test plugin, whose function has this type.
    let library = unsafe { libloading::Library::new(library("tenon_test_remote")) }.unwrap();
    // SAFETY: as above.
    let count =
        unsafe { library.get::<extern "C" fn(i32, usize) -> usize>("remote_count") }.unwrap();
    let before = [0, 1, 2, 3].map(|what| count(device, what));
    work();
    [0, 1, 2, 3].map(|what| count(device, what) - before[what])
}

fn vector(elements: &[f32]) -> Tensor {
    Tensor::new([elements.len()], elements).unwrap()
}

fn run(session: &Session, x: &[f32]) -> Vec<f32> {
    session.run(&[("x", vector(x))]).unwrap()[0].1.to_vec().unwrap()
}

/// Fifteen times `v = x - v`, from `v = Relu(x)`, which gives `x - Relu(x)`.
fn alternating() -> String {
    let step = |at| format!("n{at} = Neg(v{at}); v{} = Add(n{at}, x);", at + 1);
    format!("v0 = Relu(x); {} return v15", String::from_iter((0..15).map(step)))
}

#[test]
fn thirty_regions_on_one_device_copy_only_inputs_and_outputs() {
    let sandbox = with_model("x: f32[n]", &alternating());
    let report = printed(sandbox.tenon().args([
        "explain",
        "m.txt",
        "--backends=left,right",
        "--size=n=3",
        "--all",
    ]));
    assert!(
        report.contains("left: 15 nodes in 15 regions")
            && report.contains("right: 16 nodes in 16 regions"),
        "{report}"
    );
    let expected = "transfers\n  `x` from cpu to ext:0 for region 0: 12 bytes\n  `v15` from ext:0 to cpu: 12 bytes\n\n";
    assert!(report.contains(expected), "{report}");

    let session = &open(&sandbox, [1, 1], &[]);
    assert_eq!(counts(1, || assert_eq!(run(session, &[2., -3.]), [0., -3.])), [2, 1, 1, 0]);
    let repeat = |thread: usize| {
        for turn in 1..=20 {
            let x = vec![-((100 * thread + turn) as f32); 1 + (thread + turn) % 3 * 500];
            assert_eq!(run(session, &x), x);
        }
    };
    let together =
        || std::thread::scope(|scope| (0..8).for_each(|it| _ = scope.spawn(move || repeat(it))));
    assert_eq!(counts(1, together)[1..], [160, 160, 0]);
}

#[test]
fn a_value_is_copied_once_for_each_memory_that_needs_it() {
    let body = "a = Neg(x); b = Relu(a); c = Abs(a); d = Add(b, c); e = Neg(d); y = Add(e, a); return y, a";
    let sandbox = with_model("x: f32[2]", body);
    let session = open(&sandbox, [2, 3], &[]);
    let mut on_right = [0; 4];
    let on_left =
        counts(2, || on_right = counts(3, || assert_eq!(run(&session, &[1., -2.]), [-2., -2.])));
    // The left gets x and d, and gives a and e. The right gets a, c and e, and gives d and y.
    assert_eq!([&on_left[1..], &on_right[1..]], [[2, 2, 0], [3, 2, 0]]);
    let report = printed(sandbox.tenon().args([
        "explain",
        "m.txt",
        "--all",
        "--backends=left,right",
        "--option=right.device=1",
    ]));
    assert_eq!(report.matches(": 8 bytes").count(), 9, "{report}");
}

#[test]
fn a_value_stays_on_its_device_through_a_loop() {
    let body = "turns: i64[] = 7; a = Relu(x)
        y = Loop(turns, _, a) body(turn: i64[], go: bool[], v: f32[2]) { w = Add(v, v); return go, w }
        return y";
    let session = open(&with_model("x: f32[2]", body), [4, 4], &[]);
    assert_eq!(counts(4, || assert_eq!(run(&session, &[1., -1.]), [128., 0.]))[1..], [1, 1, 0]);
}

#[test]
fn state_never_leaves_its_device() {
    let sandbox =
        with_model("sum: f32[2], x: f32[2]", "next = Add(sum, x); y = Neg(x); return next, y");
    let session = open(&sandbox, [5, 5], &[]);
    let memory = &session.device_memories().unwrap()[0];
    let mut state = [BoundOutput::state("sum", "next", memory.upload(&vector(&[1., 2.])).unwrap())];
    let mut x = memory.upload(&vector(&[10., 20.])).unwrap();
    let steps = || {
        for _ in 0..3 {
            x = session
                .run_on_devices(&[("x", x.clone())], &mut state, &|| false)
                .unwrap()
                .remove(0)
                .1;
        }
    };
    assert_eq!(counts(5, steps)[1..], [0, 0, 0]);
    assert_eq!(x.location().0, DLDevice::named("ext", 5).unwrap());
    assert_eq!(
        [&state[0].tensor, &x].map(|it| it.to_vec::<f32>().unwrap()),
        [[11., 22.], [-10., -20.]]
    );

    let error = session.run_into(&[("x", state[0].tensor.clone())], &mut state).unwrap_err();
    assert_eq!(error.to_string(), "output `next` shares memory on ext:5 with `x`");

    // Each side may be in either memory, whatever the backend's is.
    for options in [&[][..], &["right.ops=Relu"]] {
        let session = open(&sandbox, [5, 5], options);
        for sum in [vector(&[1., 2.]), memory.upload(&vector(&[1., 2.])).unwrap()] {
            let y = memory.upload(&vector(&[0., 0.])).unwrap();
            let mut bound = [BoundOutput::state("sum", "next", sum), BoundOutput::new("y", y)];
            (0..2).for_each(|_| _ = session.run_into(&[("x", x.clone())], &mut bound).unwrap());
            assert_eq!(
                bound.map(|it| it.tensor.to_vec::<f32>().unwrap()),
                [[-19., -38.], [10., 20.]]
            );
        }
    }
}

#[test]
fn a_device_that_fails_to_give_a_tensor_fails_the_run() {
    let session = open(&with_model("x: f32[2]", "y = Abs(x); return y"), [6, 6], &[]);
    let ty = vector(&[0., 0.]).ty().clone();
    // SAFETY: the simulated device checks each address.
    let x = unsafe { session.device_memories().unwrap()[0].borrow(ty, 256, ()) }.unwrap();
    let error = session.run(&[("x", x)]).unwrap_err().to_string();
    assert!(error.contains("`left`") && error.contains("no 8 bytes at 0x100"), "{error}");
    assert!(session.run(NO_INPUTS).is_err() && run(&session, &[-1., 2.]) == [1., 2.]);
}

#[test]
fn a_full_device_is_an_error_that_the_session_survives() {
    let sandbox = with_model("x: f32[n]", &alternating());
    let session = open(&sandbox, [7, 7], &["left.capacity=100000", "right.capacity=100000"]);
    for length in [1000, 3000, 2000, 4000] {
        let error = session.run(&[("x", vector(&[1.; 20_000]))]).unwrap_err().to_string();
        assert!(
            error.contains("`allocate`") && error.contains("bytes on ext:7: out of memory"),
            "{error}"
        );
        assert_eq!(run(&session, &vec![-1.; length]), vec![-1.; length]);
    }
}

#[test]
fn a_missed_wait_spoils_the_result() {
    let sandbox = with_model("x: f32[64]", "a = Neg(x); b = Abs(a); y = Neg(b); return y");
    let outputs = |skipped| {
        let flags = ["--backends=left", &format!("--option=left.skipped_wait={skipped}")];
        sandbox.tenon().args(["run", "m.txt"]).args(flags).output().unwrap().stdout
    };
    let reference = printed(sandbox.tenon().args(["run", "m.txt", "--backends=reference"]));
    let is_right = |skipped| {
        outputs(skipped).ends_with(&reference.as_bytes()[reference.find("output").unwrap()..])
    };
    // The second ends the stage, and the output then follows on the same stream. There is no fourth.
    assert_eq!([1, 3, 4].map(is_right), [false, false, true]);
}

#[test]
fn a_region_that_does_not_pay_for_its_copies_stays_on_the_processor() {
    let sandbox = with_model("x: f32[64]", "a = Exp(x); b = Neg(a); y = Tanh(b); return y");
    let explain = |flags: &[&str]| printed(sandbox.tenon().args(["explain", "m.txt"]).args(flags));
    let report = explain(&["--backends=left,cpu"]);
    assert!(
        report.starts_with("cpu: 3 nodes in 1 region") && report.contains("copying 512 bytes"),
        "{report}"
    );
    assert!(explain(&["--backends=left,cpu", "--place=op:Neg=left"]).contains("left: 1 node"));
    assert!(explain(&["--backends=left"]).contains("left: 1 node"));
}

#[test]
fn check_tries_the_device_and_isolation_copies() {
    let sandbox = with_model("x: f32[9]", &alternating());
    printed(sandbox.tenon().args([
        "verify",
        "m.txt",
        "--backends=left,right",
        "--strict",
        "--isolate",
    ]));
    let check = ["plugin", "check", "right", "--only=Relu,Add", "--sample=30"];
    printed(sandbox.tenon().args(check));
    let report = failure(sandbox.tenon().args(check).arg("--option=right.skipped_wait=1"));
    assert!(report.contains("its device: copying 1 bytes"), "{report}");
    let profile = printed(sandbox.tenon().args([
        "bench",
        "m.txt",
        "--backends=left",
        "--profile",
        "--all",
        "--seconds=0.05",
    ]));
    assert!(profile.contains("transfer"), "{profile}");
}
