//! Feeds Tenon's parsers damaged input. An error is fine; a panic, a hang or runaway memory is not.
//!
//! Inputs that draw a new message are kept and damaged further, which leads past the first checks.
//! It works in the current folder, where the file `input` is the one that was tried last.

mod impostor;
mod protobuf;
mod targets;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use clap::Parser;
use targets::Target;

const HANG: Duration = Duration::from_secs(20);
const MAX_RESIDENT_KIB: u64 = 2 << 20;
const MAX_CORPUS: usize = 20_000;

#[derive(Parser)]
struct Args {
    target: Target,
    /// The folder of ONNX's operator tests, whose models are the first inputs
    cases: PathBuf,
    /// Stop after this long
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Stop after this many inputs
    #[arg(long, default_value_t = usize::MAX)]
    rounds: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Ends the process if the messages stop coming.
fn watchdog() -> Sender<()> {
    let (alive, signs) = mpsc::channel();
    thread::spawn(move || {
        while let Ok(()) = signs.recv_timeout(HANG).inspect_err(|why| {
            if *why == RecvTimeoutError::Timeout {
                eprintln!("`input` hangs");
                process::exit(1);
            }
        }) {}
    });
    alive
}

fn peak_resident_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn main() {
    impostor::play_if_asked();
    let Args { target, cases, seconds, rounds, seed } = Args::parse();
    let (mut corpus, rng) = (target.seeds(&cases), &mut fastrand::Rng::with_seed(seed));
    let (start, alive, mut seen, mut accepted) = (Instant::now(), watchdog(), HashSet::new(), 0);
    let mut count = 0;
    while count < rounds && start.elapsed().as_secs() < seconds {
        let [input, donor] = [(); 2].map(|()| &corpus[rng.usize(..corpus.len())]);
        let input = target.damage(input, donor, rng);
        fs::write("input", &input).unwrap();
        let outcome = target.try_input(&input);
        assert!(peak_resident_kib() < MAX_RESIDENT_KIB, "`input` takes too much memory");
        alive.send(()).unwrap();
        (count, accepted) = (count + 1, accepted + usize::from(outcome.is_ok()));
        // Names and numbers do not make a message new.
        let message = outcome.err().unwrap_or_default();
        let kind: String = message.split(['`', '"']).step_by(2).collect();
        if seen.insert(kind.replace(char::is_numeric, "")) && corpus.len() < MAX_CORPUS {
            corpus.push(input);
        }
    }
    let (kinds, mib) = (seen.len(), peak_resident_kib() >> 10);
    println!("{count} inputs, {accepted} accepted, {kinds} kinds of message, at most {mib} MiB");
}
