//! A model that is ready to run.

use std::cell::RefCell;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tenon_formats::open_model;
use tenon_ir::{FetchFailure, Graph, Node, ResidentTensor, Table, Tensor, Type, ValueId};
use tenon_manager::Backend;
use tenon_ops::Item;
use tenon_partition::{Policy, Report};
use tenon_passes::check_model;
use tenon_passes::signature::Arguments;

use crate::bound::{Bound, Updatable};
use crate::destinations::{Allocate, Destinations};
use crate::planner::owner_on_host;
use crate::products::Products;
use crate::slow_path::Workload;
use crate::tune::Tuner;
use crate::{
    Binding, BoundOutput, Control, Engine, Error, Plan, Planner, Program, Reports, Result,
    SessionOptions, Template, Timing, order_inputs,
};

/// A model with its backends. The first run plans for its input shapes, and the first with others
/// plans for all sizes. A warm run allocates no tensor memory. Several threads may run one session at once.
pub struct Session {
    program: Program<Compiled>,
    planner: Planner,
    tuner: Tuner,
    uses: Table<ValueId, usize>,
    slow_path: OnceLock<String>,
}

struct Compiled {
    plan: Plan,
    report: Arc<Report>,
    workload: Workload,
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
        let uses = program.graph.use_counts();
        Ok(Self { planner, tuner: Tuner::default(), program, uses, slow_path: OnceLock::new() })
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
        self.run_timing(inputs, should_stop, None)
    }

    /// Like [`run_until`](Self::run_until), and adds the time of each kernel to `timings`.
    pub fn run_timing(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        should_stop: &dyn Fn() -> bool,
        timings: Option<&RefCell<Vec<Timing>>>,
    ) -> Result<Named> {
        self.run_with(&Runner { should_stop, timings, ..Runner::new(self) }, inputs)
    }

    /// Like [`run_until`](Self::run_until), but leaves some outputs in their bound tensors, which may
    /// also hold inputs. It gives the other outputs. After a failure the bound tensors may hold anything.
    pub fn run_into(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        outputs: &mut [BoundOutput],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Named> {
        in_main_memory(self.run_on_devices(inputs, outputs, should_stop)?)
    }

    /// Like [`run_into`](Self::run_into), but the other outputs may be left on the devices that made them.
    pub fn run_on_devices(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        outputs: &mut [BoundOutput],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Named> {
        self.run_bound_timing(inputs, outputs, should_stop, None)
    }

    /// Like [`run_on_devices`](Self::run_on_devices), and adds the time of each kernel to `timings`.
    pub fn run_bound_timing(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        outputs: &mut [BoundOutput],
        should_stop: &dyn Fn() -> bool,
        timings: Option<&RefCell<Vec<Timing>>>,
    ) -> Result<Named> {
        let mut bound = Bound::new(self.graph(), outputs)?;
        bound.refuse_overlaps(inputs)?;
        let (results, locations) = {
            let (lent, updatable) = bound.lend(&self.uses)?;
            let given = inputs.iter().map(|(name, tensor)| (name.as_ref(), tensor.clone()));
            let inputs =
                Vec::from_iter(given.chain(lent.iter().map(|(name, it)| (&**name, it.clone()))));
            let runner =
                Runner { should_stop, timings, updatable: Some(updatable), ..Runner::new(self) };
            (
                self.run_model(&runner, &inputs)?,
                Vec::from_iter(inputs.iter().map(|it| it.1.location())),
            )
        };
        bound.settle(results, &locations)
    }

    /// Like [`run`](Self::run), but computes outputs straight into tensors that `allocate` gives, once
    /// their types are known. It is not asked for every output, nor is every tensor used, so compare
    /// the results' locations. An input whose memory it gives may be updated in place.
    pub fn run_allocating(&self, inputs: &[(&str, Tensor)], allocate: Allocate) -> Result<Named> {
        let destinations = Destinations::new(self.graph(), &self.uses, inputs, allocate);
        self.run_with(&Runner { destinations: Some(&destinations), ..Runner::new(self) }, inputs)
    }

    /// The warning that a run has logged because much of its work was on `reference`. Only the first
    /// such run gives one.
    pub fn slow_path(&self) -> Option<&str> {
        self.slow_path.get().map(|message| &**message)
    }

    /// Like [`run`](Self::run), and says where the nodes of this run were placed.
    pub fn run_reporting(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<(Named, Report)> {
        let runner = Runner { reports: Some(RefCell::default()), ..Runner::new(self) };
        let outputs = self.run_with(&runner, inputs)?;
        Ok((outputs, runner.reports.unwrap_or_default().into_inner().report))
    }

    /// Runs once, and gives the time of each kernel in order.
    pub fn profile(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Timing>> {
        let timings = RefCell::default();
        self.run_timing(inputs, &|| false, Some(&timings))?;
        Ok(timings.into_inner())
    }

    fn run_with(&self, runner: &Runner, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Named> {
        in_main_memory(self.run_model(runner, inputs)?)
    }

    fn run_model(&self, runner: &Runner, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Named> {
        let mut inputs = order_inputs(self.graph(), inputs)?;
        for input in inputs.iter_mut().filter(|it| it.device_bytes().is_some()) {
            *input = input.refreshed(Some(&runner.fetch_failure));
        }
        let outputs = self.program.run_model(runner, &inputs);
        if let Some(error) = runner.fetch_failure.get() {
            return Err(error.clone().into());
        }
        let outputs = outputs?;
        self.planner.check_rules()?;
        if let Some(workload) = &runner.workload {
            workload.borrow().warn(&self.slow_path);
        }
        Ok(self.graph().output_names.iter().map(|name| name.to_string()).zip(outputs).collect())
    }
}

fn in_main_memory(mut outputs: Named) -> Result<Named> {
    for (_, output) in outputs.iter_mut().filter(|it| it.1.device_bytes().is_some()) {
        *output = output.to_main_memory()?;
    }
    Ok(outputs)
}

/// One run of a session, and what it is asked to record.
struct Runner<'a> {
    planner: &'a Planner,
    tuner: &'a Tuner,
    should_stop: &'a dyn Fn() -> bool,
    timings: Option<&'a RefCell<Vec<Timing>>>,
    reports: Option<RefCell<Reports>>,
    /// Is there until the session has warned of its slow path.
    workload: Option<RefCell<Workload>>,
    updatable: Option<Updatable>,
    destinations: Option<&'a Destinations<'a>>,
    fetch_failure: FetchFailure,
}

impl<'a> Runner<'a> {
    fn new(session: &'a Session) -> Self {
        Self {
            planner: &session.planner,
            tuner: &session.tuner,
            should_stop: &|| false,
            timings: None,
            reports: None,
            workload: session.slow_path.get().is_none().then(RefCell::default),
            updatable: None,
            destinations: None,
            fetch_failure: FetchFailure::default(),
        }
    }

    /// Runs a stage, and records what was asked for. `attribute` adds the arithmetic to its timings.
    fn record(
        &self,
        (report, workload): (&Arc<Report>, &Workload),
        run: impl FnOnce(Control) -> Result<Vec<Tensor>>,
        attribute: impl FnOnce(&mut [Timing]),
    ) -> Result<Vec<Tensor>> {
        if let Some(reports) = &self.reports {
            reports.borrow_mut().add_stage(report);
        }
        if let Some(total) = &self.workload {
            total.borrow_mut().add(workload);
        }
        let (updatable, fetch_failure) = (self.updatable.as_ref(), Some(&self.fetch_failure));
        let control = Control {
            timings: None,
            poll: &|| self.poll(),
            updatable,
            fetch_failure,
            destinations: self.destinations,
        };
        let Some(all) = &self.timings else { return run(control) };
        let mut timings = Vec::new();
        let outputs = run(Control { timings: Some(&mut timings), ..control })?;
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
        let (plan, report, workload) = self.tuner.compile(self.planner, &graph, inputs)?;
        Ok(Compiled { plan, report: Arc::new(report), workload, products: Products::of(&graph) })
    }

    fn announce(&self, graph: &Graph, writes: &[(ValueId, Item<usize>)]) {
        if let Some(destinations) = self.destinations {
            destinations.announce(graph, writes);
        }
    }

    fn run(&self, compiled: &Compiled, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Compiled { plan, report, workload, products } = compiled;
        self.record(
            (report, workload),
            |control| plan.run_under(inputs, control),
            |it| products.attribute(it),
        )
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
        let run = |control: Control| template.run(binding, arguments, control);
        let attribute =
            |timings: &mut _| Products::of(&template.graph.at(&arguments.sizes)).attribute(timings);
        self.record((&template.report, &template.workload), run, attribute)
    }

    fn poll(&self) -> Result<()> {
        if (self.should_stop)() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn run_alone<T>(&self, node: &Node, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let results = work()?;
        if let Some(timings) = &self.timings {
            timings.borrow_mut().push(Timing::of_node(
                owner_on_host(node),
                &node.origin,
                start.elapsed(),
            ));
        }
        if let Some(reports) = &self.reports {
            reports.borrow_mut().add_node(node, &self.planner.policy);
        }
        Ok(results)
    }
}
