//! The process that runs generated Python, and every way in which it can end.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use tenon::Tensor;
use tenon_runtime::Session;
use tenon_tests::{Sandbox, model, repository, tenon, tenon_binary, test_python};

use super::{BACKENDS, environment, strictly};

const LOOKUP: (&str, &str) = (
    "x: f32[3], i: i64[1]",
    "a = Relu(x) from before; b = Gather(a, i) from lookup; y = Neg(b) from after; return y",
);
/// At 2,000 by 2,000 this takes many minutes and little memory.
const SLOW: (&str, &str) = (
    "x: f32[1, 1, n, n]",
    "a = Relu(x); b = MaxPool(a, kernel_shape=[999, 999]) from slow; y = Neg(b); return y",
);

/// A backend's environment under a path of its own, so that it gets a worker of its own.
struct OwnPython {
    backend: &'static str,
    sandbox: Sandbox,
}

impl OwnPython {
    fn new(backend: &'static str) -> Self {
        let sandbox = Sandbox::default();
        symlink(environment(backend), sandbox.path("env")).unwrap();
        Self { backend, sandbox }
    }

    fn option(&self) -> String {
        format!("{}.python={}", self.backend, self.sandbox.path("env/bin/python").display())
    }

    fn session(&self, (inputs, body): (&str, &str), timeout: u32) -> Session {
        let options = [self.option(), format!("{}.timeout={timeout}", self.backend)];
        Session::new(model(inputs, body), strictly(&[self.backend], &options, 3)).unwrap()
    }

    /// The id of the live process that runs this Python, if there is one.
    fn worker(&self) -> Option<u32> {
        let python = self.sandbox.path("env/bin/python").display().to_string();
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let mut workers = names.filter_map(|name| name.to_str()?.parse().ok()).filter(|&id| {
            let command = proc_file(id, "cmdline");
            command.starts_with(&python) && command.contains("tenon-worker")
        });
        let worker = workers.next();
        assert_eq!(workers.next(), None, "there is one worker for each framework");
        worker
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.worker().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

fn proc_file(process: u32, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{name}")).unwrap_or_default()).into()
}

fn look_up(session: &Session, index: i64) -> Result<f32, String> {
    let (x, i) = (Tensor::new([3], &[1f32, 2., 3.]).unwrap(), Tensor::new([1], &[index]).unwrap());
    let outputs = session.run(&[("x", x), ("i", i)]).map_err(|error| error.to_string())?;
    Ok(outputs[0].1.to_vec().unwrap()[0])
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} in {message}");
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let mut polls = (0..1200).inspect(|_| sleep(Duration::from_millis(100)));
    assert!(polls.any(|_| condition()));
}

#[test]
#[ignore = "needs the frameworks: run scripts/test"]
fn an_exception_names_its_node_and_the_next_run_works() {
    let words = ["index 7 is out of bounds", "index outside 3", "indices[0] = 7 is not in [0, 3)"];
    for (backend, words) in BACKENDS.into_iter().zip(words) {
        let python = OwnPython::new(backend);
        let session = python.session(LOOKUP, 60);
        assert_eq!(look_up(&session, -1), Ok(-3.));
        let first = python.worker();
        let message = look_up(&session, 7).unwrap_err();
        assert_mentions(&message, &[&format!("`{backend}`"), "Gather `lookup`", words]);
        assert_eq!(look_up(&session, 1), Ok(-2.));
        assert_ne!(python.worker(), first);
    }
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn a_worker_that_dies_or_stops_is_replaced() {
    let python = OwnPython::new("torch");
    let session = python.session(LOOKUP, 3);
    for (signal, words) in [("SEGV", "Segmentation fault"), ("STOP", "no answer in 3 s")] {
        assert_eq!(look_up(&session, 0), Ok(-1.));
        python.signal(signal);
        assert_mentions(&look_up(&session, 0).unwrap_err(), &["`torch`", "Relu `before`", words]);
        assert_eq!(python.worker(), None);
    }
    assert_eq!(look_up(&session, 0), Ok(-1.));
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn a_kernel_that_hangs_is_named() {
    let python = OwnPython::new("torch");
    let session = python.session(SLOW, 3);
    let run =
        |n: usize| session.run(&[("x", Tensor::new([1, 1, n, n], &vec![1f32; n * n]).unwrap())]);
    let message = run(2000).unwrap_err().to_string();
    assert_mentions(&message, &["`torch`", "MaxPool `slow`", "hung"]);
    assert_eq!(run(999).unwrap()[0].1.to_vec::<f32>().unwrap(), [-1.]);
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn a_busy_worker_dies_with_its_host() {
    let python = OwnPython::new("torch");
    let model = python.sandbox.write("model", model(SLOW.0, SLOW.1).to_string());
    let mut command = Command::new(tenon_binary());
    command.arg("run").arg(model).arg("--plugin-dir").arg(repository().join("manifests"));
    command.args(["--backends=torch", "--shape=x=1x1x2000x2000", "--option", &python.option()]);
    let mut host = command.stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| {
        python.worker().is_some_and(|id| proc_file(id, "maps").contains("tenon-tensors"))
    });
    sleep(Duration::from_secs(1));
    host.kill().unwrap();
    host.wait().unwrap();
    wait_until(|| python.worker().is_none());
}

#[test]
#[ignore = "needs TVM: run scripts/test"]
fn sessions_and_threads_share_one_worker_with_the_thread_budget() {
    let python = OwnPython::new("relax");
    let sessions = [python.session(LOOKUP, 60), python.session(LOOKUP, 60)];
    std::thread::scope(|scope| {
        for index in 0..3 {
            let session = &sessions[index as usize % 2];
            let expected = Ok(-1. - index as f32);
            scope.spawn(move || {
                (0..200).for_each(|_| assert_eq!(look_up(session, index), expected))
            });
        }
    });
    assert!(proc_file(python.worker().unwrap(), "environ").contains("TVM_NUM_THREADS=3\0"));
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_python_without_the_framework_is_refused_whatever_the_current_folder_holds() {
    let sandbox = Sandbox::default();
    sandbox.write("tvm.py", "open('imported', 'w')");
    let mut command = tenon();
    command
        .current_dir(sandbox.path(""))
        .arg("run")
        .arg(repository().join("tests/models/tiny.txt"));
    command.args([
        "--backends=relax",
        "--option",
        &format!("relax.python={}", test_python().display()),
    ]);
    let failed = command.assert().code(1);
    let message = String::from_utf8_lossy(&failed.get_output().stderr);
    assert_mentions(&message, &["Apache TVM is not installed", "`tenon setup relax`"]);
    assert!(!sandbox.path("imported").exists());
}

#[test]
#[ignore = "needs the frameworks: run scripts/test"]
fn one_program_serves_every_size() {
    // The framework sees only half of the length, so it must be given the length apart.
    let body = "zero: i64[1] = 0; two: i64[1] = 2; far: i64[1] = 9223372036854775807
        even = Slice(x, zero, far, zero, two) from outside; y = Gather(even, i); return y";
    for backend in BACKENDS {
        let python = OwnPython::new(backend);
        let mut options = strictly(&[backend], &[python.option()], 3);
        options.policy.rules.push("outside=reference".parse().unwrap());
        let session = Session::new(model("x: f32[n], i: i64[1]", body), options).unwrap();
        for len in [5, 8, 7, 30, 31] {
            let x = Tensor::new([len], &Vec::from_iter((0..len).map(|it| it as f32))).unwrap();
            let outputs = session.run(&[("x", x), ("i", Tensor::new([1], &[-1_i64]).unwrap())]);
            assert_eq!(
                outputs.unwrap()[0].1.to_vec::<f32>().unwrap(),
                [((len - 1) / 2 * 2) as f32]
            );
        }
        // Each program has its own memory for tensors: one is for the first size, and one for the rest.
        let maps = proc_file(python.worker().unwrap(), "maps");
        assert_eq!(maps.matches("tenon-tensors").count(), 2, "{backend}");
    }
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn pytorch_is_given_its_device() {
    let run = |device: &str| {
        let mut command = tenon();
        command.arg("verify").arg(repository().join("tests/models/tiny.txt"));
        command.args(["--backends=torch", "--strict", &format!("--option=torch.device={device}")]);
        command
    };
    tenon_tests::printed(&mut run("cpu:0"));
    // The PyTorch that `tenon setup` installs has no CUDA.
    let error = tenon_tests::failure(&mut run("cuda"));
    assert!(error.contains("not compiled with CUDA"), "{error}");
}
