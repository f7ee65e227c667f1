//! `check-cases` runs case folders through Tenon, and gives each a verdict.
//!
//! A case is a folder with `model.onnx`, `inputs.npz` and `expected.npz`. It may also have
//! `bounds.npz`, with the lowest and the highest right value for each element of some outputs. One
//! worker process runs all cases, and is replaced when it crashes or hangs.

mod check;
mod compare;
mod decoy;
mod emitted;
mod supervisor;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use clap::Parser;
use serde::{Deserialize, Serialize};
// Linking it is what registers the built-in backend.
use tenon_cpu as _;

use crate::supervisor::Supervisor;

type Result<T = (), E = Box<dyn Error>> = std::result::Result<T, E>;

/// Runs case folders, and fails if one is wrong or crashes.
#[derive(Parser)]
#[command(name = "check-cases")]
struct Arguments {
    /// Cases, or folders of cases. With none, each line of standard input names a case, and is
    /// answered by a line of JSON
    folders: Vec<PathBuf>,

    /// Check only this many of the cases, chosen by --seed
    #[arg(long, value_name = "N")]
    sample: Option<usize>,

    /// Fail if fewer cases pass
    #[arg(long, value_name = "N", default_value_t = 0)]
    at_least: usize,

    /// How long one case may take before it counts as a crash
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u64,

    #[command(flatten)]
    settings: check::Settings,

    #[arg(long, hide = true)]
    worker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Passed,
    /// Tenon gave an error.
    Refused,
    Wrong,
    /// Tenon or a plugin panicked, died or hung.
    Crashed,
}

/// Counts under names such as `nodes on dnnl` and `rewrites by fold-pad`.
type Tally = BTreeMap<String, usize>;

/// What became of one case.
#[derive(Serialize, Deserialize)]
struct Outcome {
    verdict: Verdict,
    /// Why it did not pass.
    reason: String,
    /// What it exercised.
    tally: Tally,
}

impl Outcome {
    fn failure(verdict: Verdict, reason: impl ToString) -> Self {
        Self { verdict, reason: reason.to_string(), tally: Tally::new() }
    }
}

fn main() -> ExitCode {
    run(&Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.worker {
        let checker = check::Checker::new(&arguments.settings)?;
        println!("{}", supervisor::READY);
        return serve(|case| Ok(checker.check(&case)));
    }
    let mut supervisor = Supervisor::new(Duration::from_secs(arguments.timeout));
    if arguments.folders.is_empty() {
        return serve(|case| supervisor.check(&case));
    }
    let (cases, mut counts) = (find_cases(arguments)?, [0; 4]);
    let mut tally = Tally::new();
    for case in &cases {
        let outcome = supervisor.check(case)?;
        counts[outcome.verdict as usize] += 1;
        for (what, count) in outcome.tally {
            *tally.entry(what).or_default() += count;
        }
        if outcome.verdict != Verdict::Passed {
            let name = case.file_name().unwrap_or_default().display();
            let verdict = format!("{:?}", outcome.verdict).to_lowercase();
            println!("{verdict} {name}: {}", outcome.reason.replace('\n', " "));
        }
    }
    let [passed, refused, wrong, crashed] = counts;
    tally.iter().for_each(|(what, count)| println!("{count:8} {what}"));
    println!(
        "{} cases: {passed} passed, {refused} refused, {wrong} wrong, {crashed} crashed",
        cases.len()
    );
    Ok(ExitCode::from(u8::from(wrong + crashed > 0 || passed < arguments.at_least)))
}

fn serve(mut check: impl FnMut(PathBuf) -> Result<Outcome>) -> Result<ExitCode> {
    for line in io::stdin().lines() {
        println!("{}", serde_json::to_string(&check(line?.into())?)?);
    }
    Ok(ExitCode::SUCCESS)
}

fn find_cases(arguments: &Arguments) -> Result<Vec<PathBuf>> {
    let mut cases = Vec::new();
    for folder in &arguments.folders {
        let entries =
            fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
        cases.extend(entries.flatten().map(|entry| entry.path()).chain([folder.clone()]));
    }
    cases.retain(|case| case.join("model.onnx").is_file());
    cases.sort();
    if let Some(count) = arguments.sample {
        fastrand::Rng::with_seed(arguments.settings.seed).shuffle(&mut cases);
        cases.truncate(count);
        cases.sort();
    }
    if cases.is_empty() { Err("no folder with a model.onnx was found".into()) } else { Ok(cases) }
}
