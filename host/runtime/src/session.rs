//! A model that is ready to run.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tenon_formats::open_model;
use tenon_ir::{Graph, Node, Tensor, Type};
use tenon_manager::{Backend, REFERENCE};
use tenon_partition::{Policy, Report};
use tenon_passes::check_model;
use tenon_passes::signature::Arguments;

use crate::products::Products;
use crate::tune::Tuner;
use crate::{
    Binding, Engine, Error, Plan, Planner, Program, Reports, Result, SessionOptions, Template,
    Timing, order_inputs,
};

/// A model with its backends. The first run plans for its input shapes, and the first with others
/// plans for all sizes. A warm run allocates no tensor memory. Several threads may run one session at once.
pub struct Session {
    program: Program<Compiled>,
    planner: Planner,
    tuner: Tuner,
}

struct Compiled {
    plan: Plan,
    report: Arc<Report>,
    products: Products,
}

/// Tensors under a model's own names.
type Named = Vec<(String, Tensor)>;

impl Session {
    /// Opens an ONNX file or a text graph that has no custom operators.
    pub fn open(path: impl AsRef<Path>, options: SessionOptions) -> Result<Self> {
        Self::new(open_model(path.as_ref())?, options)
    }

    /// Takes a graph of either form.
    pub fn new(mut graph: Graph, options: SessionOptions) -> Result<Self> {
        tenon_ops::infer_types(&mut graph)?;
        let planner = Planner::new(&graph, options);
        let program = Program::new(graph);
        check_model(&program.graph)?;
        Ok(Self { planner, tuner: Tuner::default(), program })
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
    pub fn backends(&self) -> &[Backend] {
        &self.planner.policy.backends
    }

    /// The model.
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
    pub fn run_reporting(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<(Named, Report)> {
        let runner = Runner { reports: Some(RefCell::default()), ..Runner::new(self) };
        let outputs = self.run_with(&runner, inputs)?;
        Ok((outputs, runner.reports.unwrap_or_default().into_inner().report))
    }

    /// Runs once, and gives the time of each kernel in order.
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

    /// Runs a stage, and records what was asked for. `attribute` adds the arithmetic to its timings.
    fn record(
        &self,
        report: &Arc<Report>,
        run: impl FnOnce(Option<&mut Vec<Timing>>) -> Result<Vec<Tensor>>,
        attribute: impl FnOnce(&mut [Timing]),
    ) -> Result<Vec<Tensor>> {
        if let Some(reports) = &self.reports {
            reports.borrow_mut().add_stage(report);
        }
        let Some(all) = &self.timings else { return run(None) };
        let mut timings = Vec::new();
        let outputs = run(Some(&mut timings))?;
        attribute(&mut timings);
        all.borrow_mut().append(&mut timings);
        Ok(outputs)
    }
}

impl Engine for Runner<'_> {
    type Plan = Compiled;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, graph: Graph, inputs: &[Tensor]) -> Result<Compiled> {
        let (plan, report) = self.tuner.compile(self.planner, &graph, inputs)?;
        Ok(Compiled { plan, report: Arc::new(report), products: Products::of(&graph) })
    }

    fn run(&self, compiled: &Compiled, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let run =
            |timings: Option<&mut _>| compiled.plan.run_polling(inputs, timings, &|| self.poll());
        self.record(&compiled.report, run, |timings| compiled.products.attribute(timings))
    }

    fn policy_for_templates(&self) -> Option<Policy> {
        Some(self.tuner.policy(self.planner))
    }

    fn run_bound(
        &self,
        template: &Template,
        binding: &Binding,
        arguments: &Arguments,
    ) -> Result<Vec<Tensor>> {
        let run =
            |timings: Option<&mut _>| template.run(binding, arguments, timings, &|| self.poll());
        let attribute =
            |timings: &mut _| Products::of(&template.graph.at(&arguments.sizes)).attribute(timings);
        self.record(&template.report, run, attribute)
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
