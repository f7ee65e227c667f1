//! `tenon bench`: times a model.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;
use tenon_formats::{NamedTensors, write_atomically};
use tenon_manager::{Need, Registry};
use tenon_runtime::Session;
use tenon_tools::{Latency, Profile, ProfileRow, measure, profile, trace};

use crate::compare::Comparison;
use crate::error::Result;
use crate::options::{Model, Planning, parse_seconds};
use crate::summary::{Cost, write_costs, write_reasons};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// How long to run for
    #[arg(long, value_name = "S", default_value = "3", value_parser = parse_seconds)]
    seconds: Duration,

    /// Also time each kernel, for as long again
    #[arg(long)]
    profile: bool,

    /// After the profile's summary, list every kernel
    #[arg(long, requires = "profile")]
    all: bool,

    /// Time each available backend, or each of --backends, side by side
    #[arg(long, conflicts_with_all = ["profile", "trace", "place", "tune", "precision"])]
    compare: bool,

    /// Write one run's kernels as a trace for Chrome or Perfetto
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    planning: Planning,
}

#[derive(Serialize)]
struct Results {
    version: u32,
    /// From opening the file to the first outputs, less the time for the inputs and for loading
    /// the backends' libraries.
    first_result_ms: f64,
    /// The most that this process has held, without the processes of workers.
    peak_memory_mib: f64,
    /// The part of that which is the program and the backends' libraries, with no model.
    idle_memory_mib: f64,
    #[serde(flatten)]
    latency: Latency,
    #[serde(flatten)]
    profile: Option<Profile>,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        if self.compare {
            let comparison =
                Comparison::measure((&self.model, &self.planning), registry, self.seconds)?;
            match self.json {
                true => writeln!(out, "{}", serde_json::to_string_pretty(&comparison)?)?,
                false => comparison.print(out)?,
            }
            return comparison.check();
        }
        let program = memory_mib("VmRSS:")?;
        let start = Instant::now();
        let model = self.model.open_for(self.trace.as_deref(), registry)?;
        let opening = start.elapsed();
        let inputs = self.model.inputs(&model.graph)?;
        let before_libraries = memory_mib("VmRSS:")?;
        let (options, services) =
            self.planning.load((&model, self.model.ranges()), registry, Need::Run)?;
        let libraries = memory_mib("VmRSS:")? - before_libraries;
        let start = Instant::now();
        let session = Session::new(model.graph, options)?;
        session.run(&inputs)?;
        let results = Results {
            version: 1,
            first_result_ms: (opening + start.elapsed()).as_secs_f64() * 1e3,
            latency: measure(&session, &inputs, self.seconds)?,
            peak_memory_mib: memory_mib("VmHWM:")?,
            idle_memory_mib: program + libraries,
            profile: self
                .profile
                .then(|| profile(&session, &inputs, services.threads(), self.seconds))
                .transpose()?,
        };
        if let Some(path) = &self.trace {
            let events = trace(&session, &inputs)?;
            write_atomically(path, |file| Ok(file.write_all(events.as_bytes())?))?;
        }
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&results)?)?);
        }
        results.print(out)?;
        match results.profile {
            Some(profile) => self.print_profile(profile, (&session, &inputs), out),
            None => Ok(()),
        }
    }

    fn print_profile(
        &self,
        profile: Profile,
        (session, inputs): (&Session, &NamedTensors),
        out: &mut dyn Write,
    ) -> Result {
        let costs = profile.kernels.iter().map(|row| Cost {
            backend: &row.backend,
            op: if row.computes { &row.op } else { "copy" },
            node: &row.node,
            amount: row.ms,
        });
        write_costs(out, "time", &Vec::from_iter(costs))?;
        write_reasons(out, &session.run_reporting(inputs)?.1, session.backends())?;
        let (percent, count) = (profile.compute_share * 100., profile.kernels.len());
        writeln!(out, "\n{percent:.1}% of a run is in backends' compute kernels")?;
        match self.all {
            true => print_kernels(profile.kernels, out),
            false => Ok(writeln!(out, "--all lists every kernel, of which there are {count}")?),
        }
    }
}

/// One of the sizes that Linux keeps for this process.
fn memory_mib(key: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(kib.ok_or_else(|| format!("/proc/self/status has no {key}"))?.parse::<f64>()? / 1024.)
}

impl Results {
    fn print(&self, out: &mut dyn Write) -> Result {
        let Latency { runs, min_ms, median_ms, p90_ms, p99_ms, .. } = self.latency;
        writeln!(out, "median {median_ms:.3} ms over {runs} runs")?;
        writeln!(out, "fastest {min_ms:.3} ms, 90% {p90_ms:.3} ms, 99% {p99_ms:.3} ms")?;
        Ok(writeln!(out, "first result after {:.1} ms", self.first_result_ms)?)
    }
}

fn print_kernels(mut kernels: Vec<ProfileRow>, out: &mut dyn Write) -> Result {
    kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    let width = kernels.iter().map(|row| row.kernel.len()).max().unwrap_or(0);
    writeln!(
        out,
        "\n{:>9} {:>6} {:>7}  {:10} {:width$}  node",
        "ms", "share", "of peak", "backend", "kernel"
    )?;
    for row in kernels {
        let (ms, share) = (row.ms, row.share * 100.);
        let peak = if row.peak_share > 0. {
            format!("{:.0}%", row.peak_share * 100.)
        } else {
            String::new()
        };
        writeln!(
            out,
            "{ms:9.3} {share:5.1}% {peak:>7}  {:10} {:width$}  {}",
            row.backend, row.kernel, row.node
        )?;
    }
    Ok(())
}
