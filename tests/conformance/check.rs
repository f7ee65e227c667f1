//! Runs one case in every way that was asked for.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenon_formats::{open_model, read_npz};
use tenon_ir::{Graph, Origin, Tensor, TensorType, Type};
use tenon_manager::{Backend, Need, REFERENCE, Registry, Services};
use tenon_partition::{Policy, Report, Rule};
use tenon_passes::{Folder, Instrument, PassContext, simplify, specialize};
use tenon_runtime::{Session, SessionOptions, order_inputs};

use crate::compare::Tolerance;
use crate::decoy::decoys;
use crate::emitted;
use crate::{Outcome, Result, Tally, Verdict};

#[derive(clap::Args)]
pub struct Settings {
    /// The backends in order of priority [default: the available in-process ones]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    backends: Option<Vec<String>>,

    /// Refuse a case rather than fall back to `reference`
    #[arg(long)]
    strict: bool,

    /// Run each case at each of these optimisation levels
    #[arg(long, value_name = "0,1,2", value_delimiter = ',', default_value = "2", value_parser = clap::value_parser!(u8).range(0..=2))]
    opt_level: Vec<u8>,

    /// Also run each case this many times with a random half of its nodes on `reference`
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "strict")]
    scatter: usize,

    /// Give each session other contents and sizes first, and ignore what it makes of them
    #[arg(long)]
    decoys: bool,

    /// Seeds --sample and --scatter
    #[arg(long, default_value_t = 0)]
    pub seed: u64,

    /// How floats are compared
    #[arg(long, value_enum, default_value_t = Tolerance::Element)]
    tolerance: Tolerance,

    /// Set one of a backend's options; may be repeated
    #[arg(long, value_name = "BACKEND.KEY=VALUE")]
    option: Vec<String>,

    /// How many threads compute [default: one for each processor]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Also export each case that passes, as general.onnx and normal.onnx in its folder
    #[arg(long)]
    export: bool,
}

pub struct Checker<'a> {
    settings: &'a Settings,
    backends: Vec<Backend>,
}

struct Case {
    graph: Graph,
    own: Request,
    /// Requests at other sizes, whatever the model declares.
    others: Vec<Request>,
    counter: Arc<Counter>,
}

pub struct Request {
    pub inputs: Named,
    /// There is none if the inputs break the model, or have no well-defined answer.
    pub expected: Option<Named>,
    pub bounds: Named,
}

type Named = Vec<(String, Tensor)>;

impl Request {
    fn read(folder: &Path) -> Result<Self, Outcome> {
        let optional = |name| Some(folder.join(name)).filter(|path| path.exists()).map(read_npz);
        Ok(Self {
            inputs: read_npz(folder.join("inputs.npz")).map_err(refused)?,
            expected: optional("expected.npz").transpose().map_err(refused)?,
            bounds: optional("bounds.npz").transpose().map_err(refused)?.unwrap_or_default(),
        })
    }
}

#[derive(Default)]
struct Counter(Mutex<Tally>);

impl Counter {
    fn add(&self, what: String, count: usize) {
        *self.0.lock().unwrap().entry(what).or_default() += count;
    }
}

impl Instrument for Counter {
    fn after_pass(&self, pass: &str, graph: &Graph, _: Duration) {
        if pass == "partition" && graph.value_ids().any(|value| graph[value].ty.is_symbolic()) {
            self.add("plans with free sizes".into(), 1);
        }
    }

    fn allow_rewrite(&self, rewrite: &str, _: &Origin) -> bool {
        self.add(format!("rewrites by {rewrite}"), 1);
        true
    }
}

impl<'a> Checker<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let mut names = settings.backends.clone();
        names.iter_mut().for_each(|names| names.retain(|name| name != REFERENCE));
        let services = Services::new(settings.threads.unwrap_or(0));
        let registry = Registry::discover(&[])?;
        let backends =
            registry.backends(names.as_deref(), &settings.option, &services, Need::Run)?;
        Ok(Self { settings, backends })
    }

    pub fn check(&self, folder: &Path) -> Outcome {
        match panic::catch_unwind(AssertUnwindSafe(|| self.check_all(folder))) {
            Ok(Ok(tally)) => Outcome { verdict: Verdict::Passed, reason: String::new(), tally },
            Ok(Err(failure)) => failure,
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                Outcome::failure(Verdict::Crashed, format!("panicked: {text}"))
            }
        }
    }

    fn check_all(&self, folder: &Path) -> Result<Tally, Outcome> {
        let others = (0..).map(|index: usize| folder.join("requests").join(index.to_string()));
        let others = others.take_while(|path| path.exists()).map(|path| Request::read(&path));
        let case = Case {
            graph: open_model(folder.join("model.onnx")).map_err(|error| refused(error.reason))?,
            own: Request::read(folder)?,
            others: others.collect::<Result<_, _>>()?,
            counter: Arc::default(),
        };
        let mut rng =
            fastrand::Rng::with_seed(self.settings.seed ^ case.graph.nodes().len() as u64);
        let mut sizes = 1;
        for &opt_level in &self.settings.opt_level {
            let scatterings = if self.backends.is_empty() { 0 } else { self.settings.scatter };
            let scattered = (0..scatterings).map(|_| scatter(&case.graph, &mut rng));
            for rules in std::iter::once(Vec::new()).chain(scattered) {
                let places: String =
                    rules.iter().map(|rule| format!(" --place '{rule}'")).collect();
                let options = self.options(&case, opt_level, rules);
                let report = self.run(&case, options.clone());
                let both = report.and_then(|it| Ok((it, self.run_others(&case, &options)?)));
                let report;
                (report, sizes) = both.map_err(|failure| Outcome {
                    reason: format!("{} (--opt-level {opt_level}{places})", failure.reason),
                    ..failure
                })?;
                for region in report.regions {
                    case.counter.add(format!("nodes on {}", region.backend), region.ops.len());
                }
            }
        }
        if !case.own.bounds.is_empty() {
            case.counter.add("outputs with bounds".into(), case.own.bounds.len());
        }
        if sizes > 1 {
            case.counter.add("other sizes compared".into(), sizes - 1);
            case.counter
                .add("graphs compared at five sizes or more".into(), usize::from(sizes >= 5));
        }
        if !case.others.is_empty() {
            let compared =
                emitted::check(&case.graph, &case.own, &case.others, self.settings.tolerance)?;
            case.counter.add("sizes compared in the graph for `emit`".into(), compared);
        }
        if self.settings.export {
            export(&case, folder).map_err(refused)?;
        }
        Ok(case.counter.0.lock().unwrap().clone())
    }

    fn options(&self, case: &Case, opt_level: u8, rules: Vec<Rule>) -> SessionOptions {
        let strict = self.settings.strict && !self.backends.is_empty();
        let policy = Policy { backends: self.backends.clone(), rules, strict, ..Policy::default() };
        let instruments = vec![case.counter.clone() as _];
        let passes = PassContext { opt_level, instruments, verify: true, ..PassContext::default() };
        SessionOptions { policy, passes }
    }

    /// Runs the other requests and then the case's own in one session, and says how many it compared.
    ///
    /// They are not valid by construction, and ONNX Runtime runs some that ONNX forbids. So one may
    /// fail if it also fails in a new session, which plans for exactly its sizes.
    fn run_others(&self, case: &Case, options: &SessionOptions) -> Result<usize, Outcome> {
        if case.others.is_empty() {
            return Ok(1);
        }
        let mut graph = case.graph.clone();
        for input in graph.inputs.clone() {
            graph[input].ty = Type::Unknown;
        }
        let open = |options| Session::new(graph.clone(), options).map_err(refused);
        let (session, mut compared) = (open(options.clone())?, 0);
        // Simplifying may drop a node whose fault a request has.
        let mut unsimplified = options.clone();
        unsimplified.passes.opt_level = 0;
        for (index, request) in case.others.iter().chain([&case.own]).enumerate() {
            let wrong =
                |how| Outcome::failure(Verdict::Wrong, format!("in request {index}, {how}"));
            match (session.run(&request.inputs), &request.expected) {
                (Ok(outputs), Some(expected)) => {
                    self.settings
                        .tolerance
                        .compare(&outputs, expected, &request.bounds)
                        .map_err(wrong)?;
                    compared += 1;
                }
                (Err(error), _) if is_panic(&error.to_string()) => {
                    return Err(refused(format!("in request {index}, {error}")));
                }
                (Err(error), _) if open(unsimplified.clone())?.run(&request.inputs).is_ok() => {
                    return Err(refused(format!("in request {index}, {error}")));
                }
                (Err(_), _) => {}
                (Ok(outputs), None) => match open(options.clone())?.run(&request.inputs) {
                    Err(error) => return Err(wrong(format!("it missed that {error}"))),
                    Ok(exact) if types(&outputs) != types(&exact) => {
                        return Err(wrong(format!("it gives {outputs:?}, not {exact:?}")));
                    }
                    Ok(_) => {}
                },
            }
        }
        Ok(compared)
    }

    fn run(&self, case: &Case, options: SessionOptions) -> Result<Report, Outcome> {
        let Request { inputs, expected, bounds } = &case.own;
        let expected = expected.as_ref().ok_or_else(|| refused("expected.npz is missing"))?;
        let session = Session::new(case.graph.clone(), options).map_err(refused)?;
        for decoy in self.settings.decoys.then(|| decoys(&case.graph, inputs)).iter().flatten() {
            if let Some(error) = session.run(decoy).err().filter(|it| is_panic(&it.to_string())) {
                return Err(refused(error));
            }
        }
        let (first, report) = session.run_reporting(inputs).map_err(refused)?;
        // A failed `compile` is no error to the session, which plans again.
        if let Some(declined) = report.declined.iter().find(|it| is_panic(&it.reason)) {
            return Err(refused(&declined.reason));
        }
        let compare = |outputs: &[_]| self.settings.tolerance.compare(outputs, expected, bounds);
        compare(&first).map_err(|how| Outcome::failure(Verdict::Wrong, how))?;
        // The second run finds its memory as the first left it.
        drop(first);
        compare(&session.run(inputs).map_err(refused)?)
            .map_err(|how| Outcome::failure(Verdict::Wrong, format!("in a second run, {how}")))?;
        Ok(report)
    }
}

fn types(outputs: &Named) -> Vec<&TensorType> {
    outputs.iter().map(|(_, tensor)| tensor.ty()).collect()
}

/// A plugin's panic reaches the host as an error, but is still a crash.
fn refused(error: impl ToString) -> Outcome {
    let reason = error.to_string();
    Outcome::failure(if is_panic(&reason) { Verdict::Crashed } else { Verdict::Refused }, reason)
}

fn is_panic(reason: &str) -> bool {
    reason.contains("panicked")
}

/// Rules that send about half of the nodes to `reference`.
fn scatter(graph: &Graph, rng: &mut fastrand::Rng) -> Vec<Rule> {
    let chosen = graph.nodes().iter().filter(|_| rng.bool());
    chosen.filter_map(|node| format!("{}={REFERENCE}", node.name()).parse().ok()).collect()
}

/// A model with several stages has no normal form.
fn export(case: &Case, folder: &Path) -> Result {
    tenon_formats::onnx::export(&case.graph, &Default::default(), folder.join("general.onnx"))?;
    match specialize(&case.graph, &order_inputs(&case.graph, &case.own.inputs)?) {
        Err(tenon_passes::Error::DataDependent(_)) => {}
        normal => {
            let mut normal = normal?;
            simplify(&mut normal, &PassContext::default(), &Folder::default())?;
            tenon_formats::onnx::export(&normal, &Default::default(), folder.join("normal.onnx"))?;
        }
    }
    Ok(())
}
