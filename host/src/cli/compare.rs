//! `tenon bench --compare`: times a model on one backend after another.

use std::io::Write;
use std::time::{Duration, Instant};

use serde::Serialize;
use tenon_formats::NamedTensors;
use tenon_manager::{Kind, Need, REFERENCE, Registry};
use tenon_runtime::{Choices, Session};
use tenon_tools::{Difference, Latency, compare, measure};

use crate::error::Result;
use crate::options::{Model, Planning};

/// The backend that the others are measured against, and that takes the nodes which they decline.
const BASELINE: &str = "cpu";

#[derive(Serialize)]
pub struct Comparison {
    version: u32,
    backends: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    backend: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Timed(Figures),
    Skipped { skipped: String },
}

#[derive(Serialize)]
struct Figures {
    /// The first timed backend's median, divided by its own.
    speedup: f64,
    /// The part of the estimated work that the backend took itself.
    work_share: f64,
    /// Planning, compiling and the first run.
    first_run_ms: f64,
    /// How its outputs differ from the first timed backend's, where they differ most.
    difference: String,
    #[serde(flatten)]
    latency: Latency,
}

impl Comparison {
    /// Times each backend that `--backends` names, or else each that can run here.
    pub fn measure(
        (source, planning): (&Model, &Planning),
        registry: &Registry,
        time: Duration,
    ) -> Result<Self> {
        let model = source.open(registry)?;
        let inputs = source.inputs(&model.graph)?;
        let choices = planning.choices(source.ranges());
        // A wrong name or option is the user's mistake, and no backend's.
        for name in choices.backends.iter().flatten().filter(|name| *name != REFERENCE) {
            registry.find(name)?;
        }
        let backends = choices.backends.clone().unwrap_or_else(|| available(registry));
        for &owner in registry.check_options(&choices.options)?.keys() {
            if owner != BASELINE && !backends.iter().any(|it| it.eq_ignore_ascii_case(owner)) {
                tracing::warn!("backend `{owner}` is not timed, so its options have no effect");
            }
        }
        let (mut rows, mut first) = (Vec::new(), None::<(f64, NamedTensors)>);
        for backend in backends {
            tracing::info!("timing {backend}");
            let mut figures = || -> Result<Figures> {
                let choices = with_first(&backend, &choices, registry);
                let (options, _) = planning.load_with(&choices, &model, registry, Need::Run)?;
                let start = Instant::now();
                let session = Session::new(model.graph.clone(), options)?;
                let (outputs, report) = session.run_reporting(&inputs)?;
                let first_run_ms = start.elapsed().as_secs_f64() * 1e3;
                let (mut own, mut total) = (None, 0.);
                for region in &report.regions {
                    let work: f64 = region.work.iter().map(|&work| work as f64).sum();
                    total += work;
                    if region.backend.eq_ignore_ascii_case(&backend) {
                        *own.get_or_insert(0.) += work;
                    }
                }
                let own = own.ok_or("it takes no node of this model")?;
                let latency = measure(&session, &inputs, time)?;
                let (base_ms, expected) = first.get_or_insert((latency.median_ms, outputs.clone()));
                Ok(Figures {
                    speedup: *base_ms / latency.median_ms,
                    work_share: if total > 0. { own / total } else { 1. },
                    first_run_ms,
                    difference: largest_difference(&outputs, expected).to_string(),
                    latency,
                })
            };
            let skipped =
                |why: Box<dyn std::error::Error>| Outcome::Skipped { skipped: why.to_string() };
            let outcome = figures().map_or_else(skipped, Outcome::Timed);
            rows.push(Row { backend, outcome });
        }
        Ok(Self { version: 1, backends: rows })
    }

    /// Fails unless a backend ran the model.
    pub fn check(&self) -> Result {
        let is_timed = |row: &Row| matches!(row.outcome, Outcome::Timed(_));
        self.backends.iter().any(is_timed).then_some(()).ok_or("no backend ran the model".into())
    }

    pub fn print(&self, out: &mut dyn Write) -> Result {
        let width = self.backends.iter().map(|row| row.backend.len()).fold(7, usize::max);
        writeln!(out, "{:width$}  median ms  speedup  first run ms  its work  outputs", "backend")?;
        for Row { backend, outcome } in &self.backends {
            match outcome {
                Outcome::Skipped { skipped } => writeln!(out, "{backend:width$}  {skipped}")?,
                Outcome::Timed(Figures {
                    speedup,
                    work_share,
                    first_run_ms,
                    difference,
                    latency,
                }) => {
                    let (ms, percent) = (latency.median_ms, 100. * work_share);
                    writeln!(
                        out,
                        "{backend:width$} {ms:10.3} {speedup:7.2}x {first_run_ms:13.1} \
                         {percent:8.1}%  {difference}"
                    )?
                }
            }
        }
        Ok(())
    }
}

/// The backends that can run here: the baseline, and then the others by name.
fn available(registry: &Registry) -> Vec<String> {
    let plugins = registry.plugins().iter().filter(|plugin| {
        plugin.shadowed_by().is_none()
            && plugin.manifest().is_ok_and(|manifest| manifest.plugin.kind == Kind::Backend)
            && plugin.probe().is_ok()
    });
    let mut names = Vec::from_iter(plugins.map(|plugin| plugin.name().to_string()));
    names.sort_by_key(|name| (name != BASELINE, name.clone()));
    names
}

/// The user's choices, for a backend and then the baseline.
fn with_first(backend: &str, choices: &Choices, registry: &Registry) -> Choices {
    let mut names = vec![backend.to_string()];
    if backend != REFERENCE && registry.find(BASELINE).is_ok() {
        names.push(BASELINE.into());
    }
    let mut choices = choices.clone();
    let is_in_use = |owner: &str| names.iter().any(|name| name.eq_ignore_ascii_case(owner));
    choices.options.retain(|option| is_in_use(option.split('.').next().unwrap_or_default()));
    choices.backends = Some(names);
    choices
}

fn largest_difference(got: &NamedTensors, expected: &NamedTensors) -> Difference {
    let size = |difference: &Difference| match *difference {
        Difference::Relative(_, error) => error,
        Difference::Count(0) => 0.,
        _ => f64::INFINITY,
    };
    let differences = got.iter().zip(expected).map(|(got, expected)| compare(&got.1, &expected.1));
    differences.max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(Difference::Count(0))
}
