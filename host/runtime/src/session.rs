//! A model that is ready to run.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_ir::{Graph, Node, Origin, Tensor, Type};

use super::tune::Tuner;
use super::work::Work;
use super::{Choices, Engine, Error, Plan, Planner, Program, Reports, Result, order_inputs};
use crate::files::{Access, FileError, Metadata, Model, open_model};
use crate::partition::{Policy, Report};
use crate::passes::{PassContext, check_model};
use crate::plugins::{Device, Need, REFERENCE, Registry, Services};

/// How a model is planned. The default runs everything on `reference`.
#[derive(Clone, Default)]
pub struct SessionOptions {
    /// Which backends may take which nodes.
    pub policy: Policy,
    /// How passes run.
    pub passes: PassContext,
}

/// The time that one kernel took in one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The backend that ran it.
    pub backend: String,
    /// What the backend calls it.
    pub kernel: String,
    /// The model's node that it works for.
    pub node: String,
    /// Whether it computes, as opposed to only changing a layout or copying.
    pub computes: bool,
    /// How long it took.
    pub time: Duration,
    /// The multiplications and additions of the products that it computes, done directly.
    pub operations: u64,
    /// Whether those are on 8-bit integers.
    pub is_integer: bool,
}

impl Timing {
    pub(super) fn of_node(backend: &str, origin: &Origin, time: Duration) -> Self {
        let (kernel, node) = (origin.op.to_string(), origin.name().into());
        Self {
            backend: backend.into(),
            kernel,
            node,
            computes: true,
            time,
            operations: 0,
            is_integer: false,
        }
    }
}

/// A model with its backends. The first run with some input shapes plans for them; later ones
/// reuse the plan, and allocate no tensor memory. Several threads may run one session at once.
pub struct Session {
    program: Program<Compiled>,
    planner: Planner,
    tuner: Tuner,
    metadata: Metadata,
}

struct Compiled {
    plan: Plan,
    report: Arc<Report>,
    work: Work,
}

/// Tensors under a model's own names.
type Named = Vec<(String, Tensor)>;

impl Session {
    /// Opens an ONNX file, a text graph or a bundle, with the plugins that Tenon finds.
    pub fn load(path: impl AsRef<Path>, choices: &Choices) -> Result<Self> {
        let access = if choices.map_weights { Access::Shared } else { Access::Private };
        Self::load_with(choices, |registry| Model::open(path, access, registry))
    }

    /// Like [`load`](Self::load), for a model in memory, which cannot have external data.
    pub fn load_bytes(bytes: Vec<u8>, choices: &Choices) -> Result<Self> {
        Self::load_with(choices, |registry| Model::from_bytes(bytes, registry))
    }

    fn load_with(
        choices: &Choices,
        open: impl FnOnce(&Registry) -> Result<Model, FileError>,
    ) -> Result<Self> {
        let registry = Registry::discover(&choices.plugin_dirs)?;
        let registry = choices.device.into_iter().fold(registry, Registry::defaulting_to);
        let (model, services) = (open(&registry)?, Services::new(choices.threads));
        let mut passes = PassContext::default();
        passes.opt_level = choices.opt_level.unwrap_or(passes.opt_level);
        let options = choices.for_model(&model, passes, (&registry, &services), Need::Run)?;
        Ok(Self { metadata: model.metadata, ..Self::new(model.graph, options)? })
    }

    /// Opens an ONNX file or a text graph that has no custom operators.
    #[doc(hidden)]
    pub fn open(path: impl AsRef<Path>, options: SessionOptions) -> Result<Self> {
        Self::new(open_model(path.as_ref())?, options)
    }

    /// Takes a graph of either form.
    #[doc(hidden)]
    pub fn new(mut graph: Graph, options: SessionOptions) -> Result<Self> {
        tenon_ops::infer_types(&mut graph)?;
        let planner = Planner::new(&graph, options);
        let program = Program::new(graph);
        check_model(&program.graph)?;
        Ok(Self { planner, tuner: Tuner::default(), program, metadata: Metadata::default() })
    }

    /// The name and declared type of each input.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        let graph = self.graph();
        graph.inputs.iter().map(|&input| (&*graph[input].name, &graph[input].ty))
    }

    /// The name and declared type of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        let graph = self.graph();
        graph.output_names.iter().zip(&graph.outputs).map(|(name, &it)| (&**name, &graph[it].ty))
    }

    /// The backends in order of priority. `reference` follows them all.
    pub fn backends(&self) -> impl Iterator<Item = &str> {
        self.planner.policy.backends.iter().map(|backend| backend.name())
    }

    /// The device that each of the [`backends`](Self::backends) computes on.
    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.planner.policy.backends.iter().map(|backend| backend.device())
    }

    /// What the model says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The model.
    #[doc(hidden)]
    pub fn graph(&self) -> &Graph {
        &self.program.graph
    }

    /// The model's outputs, in order and under their names.
    pub fn run(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Named> {
        self.run_with(&Runner::new(self), inputs)
    }

    /// Like [`run`](Self::run), but gives [`Error::Cancelled`] once `should_stop` says so. That is
    /// asked between regions, and in each turn of a loop.
    pub fn run_until(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Named> {
        self.run_with(&Runner { should_stop, ..Runner::new(self) }, inputs)
    }

    /// Like [`run`](Self::run), and says where the nodes of this run were placed.
    #[doc(hidden)]
    pub fn run_reporting(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<(Named, Report)> {
        let runner = Runner { reports: Some(RefCell::default()), ..Runner::new(self) };
        let outputs = self.run_with(&runner, inputs)?;
        Ok((outputs, runner.reports.unwrap_or_default().into_inner().report))
    }

    /// Runs once, and gives the time of each kernel in order.
    #[doc(hidden)]
    pub fn profile(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Timing>> {
        let runner = Runner { timings: Some(RefCell::default()), ..Runner::new(self) };
        self.run_with(&runner, inputs)?;
        Ok(runner.timings.unwrap_or_default().into_inner())
    }

    fn run_with(&self, runner: &Runner, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Named> {
        let outputs = self.program.run_model(runner, &order_inputs(self.graph(), inputs)?)?;
        self.planner.check_rules()?;
        Ok(self.graph().output_names.iter().map(|name| name.to_string()).zip(outputs).collect())
    }
}

/// One run of a session, and what it is asked to record.
struct Runner<'a> {
    planner: &'a Planner,
    tuner: &'a Tuner,
    should_stop: &'a dyn Fn() -> bool,
    timings: Option<RefCell<Vec<Timing>>>,
    reports: Option<RefCell<Reports>>,
}

impl<'a> Runner<'a> {
    fn new(session: &'a Session) -> Self {
        Self {
            planner: &session.planner,
            tuner: &session.tuner,
            should_stop: &|| false,
            timings: None,
            reports: None,
        }
    }
}

impl Engine for Runner<'_> {
    type Plan = Compiled;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, graph: Graph, inputs: &[Tensor]) -> Result<Compiled> {
        let (plan, report) = self.tuner.compile(self.planner, &graph, inputs)?;
        Ok(Compiled { plan, report: Arc::new(report), work: Work::of(&graph) })
    }

    fn run(&self, compiled: &Compiled, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Some(reports) = &self.reports {
            reports.borrow_mut().add_stage(&compiled.report);
        }
        let Some(all) = &self.timings else {
            return compiled.plan.run_polling(inputs, None, &|| self.poll());
        };
        let mut timings = Vec::new();
        let outputs = compiled.plan.run(inputs, Some(&mut timings))?;
        compiled.work.attribute(&mut timings);
        all.borrow_mut().append(&mut timings);
        Ok(outputs)
    }

    fn poll(&self) -> Result<()> {
        if (self.should_stop)() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn run_alone<T>(&self, node: &Node, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let results = work()?;
        if let Some(timings) = &self.timings {
            timings.borrow_mut().push(Timing::of_node(REFERENCE, &node.origin, start.elapsed()));
        }
        if let Some(reports) = &self.reports {
            reports.borrow_mut().add_node(node, &self.planner.policy);
        }
        Ok(results)
    }
}
