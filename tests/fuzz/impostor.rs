//! This program as the other end of a worker's socket, where it gives damaged replies.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, exit};
use std::time::Duration;
use std::{env, fs, thread};

use fastrand::Rng;
use tenon_formats::open_model_with;
use tenon_ir::Graph;
use tenon_manager::{Isolate, Need, Registry, Services};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{bundled_registry, model, mutate, tenon_binary};
use tenon_tools::random_inputs;

/// The file in which the relay says that the real child crashed, which the host survives.
const CRASH: &str = "crash";
const SIGKILL: i32 = 9;
/// Its custom operator asks for scratch memory.
const CUSTOM_MODEL: &str = r#"tenon 1 graph(x: f32[1, 3, 4, 4]) opset 17 {
    y = "tenon.example::RankFilter"(x); return y
}"#;

/// Runs a model on a plugin whose replies are damaged as the seed in the file `input` says.
pub fn run_against(seed: &[u8]) -> tenon::Result<()> {
    let outcome = run_model(seed);
    if let Ok(status) = fs::read_to_string(CRASH) {
        fs::remove_file(CRASH).unwrap();
        panic!("`input` crashes the child: {status}");
    }
    outcome
}

fn run_model(seed: &[u8]) -> tenon::Result<()> {
    fs::write("program", tenon_binary().as_os_str().as_encoded_bytes()).unwrap();
    let isolate = Isolate { timeout: Some(Duration::from_millis(500)), watch_memory: false };
    let (graph, options) = match seed[0] % 8 {
        0 => {
            let python = format!("torch.python={}", env::current_exe().unwrap().display());
            let options = [python, "torch.timeout=0.2".into(), "torch.compile_timeout=0.2".into()];
            on_backend(&bundled_registry(), "torch", &options)?
        }
        1 | 2 => {
            fs::write("custom.txt", CUSTOM_MODEL).unwrap();
            let graph = open_model_with("custom.txt", &bundled_registry().isolate(isolate))?;
            (graph, SessionOptions::default())
        }
        3 | 4 => on_backend(&bundled_registry().isolate(isolate), "example", &[])?,
        _ => on_backend(&bundled_registry().isolate(isolate), "cpu", &[])?,
    };
    let inputs = random_inputs(&graph, &[])?;
    let session = Session::new(graph, options)?;
    session.run(&inputs)?;
    session.profile(&inputs).map(drop)
}

/// A small model, and the options that offer it to one backend.
fn on_backend(
    registry: &Registry,
    name: &str,
    options: &[String],
) -> tenon::Result<(Graph, SessionOptions)> {
    let mut chosen = SessionOptions::default();
    chosen.policy.backends =
        registry.backends(Some(&[name.into()]), options, &Services::new(1), Need::Run)?;
    let body = "w: f32[3, 3, 1, 1] = 0.5; c = Conv(x, w); s = Add(c, x); y = Relu(s); return y";
    Ok((model("x: f32[1, 3, 4, 4]", body), chosen))
}

/// Never returns if the host has started this program as a worker.
pub fn play_if_asked() {
    let play = match env::args().nth(1).as_deref() {
        Some("-c") => python_worker,
        Some("--serve-plugin") => relay,
        _ => return,
    };
    let seed = u64::from_le_bytes(fs::read("input").unwrap().try_into().unwrap());
    let host = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    exit(play(host, &mut Rng::with_seed(seed)).map_or(1, |()| 0))
}

fn python_worker(mut host: UnixStream, rng: &mut Rng) -> io::Result<()> {
    let failure =
        br#"{"message": "ValueError: no", "stack": "File \"model.py\", line 12, in forward"}"#;
    while let Ok(request) = Frame::read(&mut host) {
        let mut body = if rng.u8(..3) > 0 { b"null".to_vec() } else { failure.to_vec() };
        if body.len() > 4 {
            mutate(&mut body, &request.body, rng);
        }
        host.write_all(&Frame { body, ..request }.to_bytes())?;
    }
    Ok(())
}

/// A message with no blobs, as it lies on the socket.
struct Frame {
    /// The mark and the number of blobs.
    start: [u8; 16],
    body: Vec<u8>,
}

impl Frame {
    fn read(socket: &mut UnixStream) -> io::Result<Self> {
        let (mut start, mut length) = ([0; 16], [0; 8]);
        socket.read_exact(&mut start)?;
        socket.read_exact(&mut length)?;
        let mut body = vec![0; u64::from_le_bytes(length) as usize];
        socket.read_exact(&mut body)?;
        Ok(Self { start, body })
    }

    fn to_bytes(&self) -> Vec<u8> {
        [&self.start[..], &(self.body.len() as u64).to_le_bytes(), &self.body].concat()
    }
}

/// Passes requests on to the real program, and damages some of its replies.
fn relay(mut host: UnixStream, rng: &mut Rng) -> io::Result<()> {
    let (mut real, theirs) = UnixStream::pair()?;
    // The command must not outlive this line, or its copy of the socket would hide a crash.
    let mut child = Command::new(fs::read_to_string("program")?)
        .args(env::args().skip(1))
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    let (mut from, mut to) = (host.try_clone()?, real.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    while let Ok(mut frame) = Frame::read(&mut real) {
        if rng.usize(..200) < frame.body.len().min(100) {
            let donor = frame.body.clone();
            mutate(&mut frame.body, &donor, rng);
        }
        let mut reply = frame.to_bytes();
        if rng.u8(..200) == 0 {
            mutate(&mut reply, &frame.start, rng);
        }
        host.write_all(&reply)?;
    }
    let status = child.wait()?;
    match status.signal() {
        None | Some(SIGKILL) => Ok(()),
        Some(_) => fs::write(CRASH, status.to_string()),
    }
}
