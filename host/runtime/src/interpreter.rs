//! Walks a general graph stage by stage, with a bounded cache of plans for each starting point.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Graph, Node, Symbols, Table, Tensor, ValueId};
use tenon_ops::{Dependence, Item, Values, evaluate_onnx_node};
use tenon_partition::Policy;
use tenon_passes::freedom::{Freedom, Ranges};
use tenon_passes::signature::{Arguments, Known, Scope, Signature};
use tenon_passes::specialize::{Stage, last_uses, next_stage, runs_alone};
use tenon_plugin_api::abi::Key;
use tenon_plugin_api::error;

use crate::budget::{BYTES_PER_NODE, Charge};
use crate::plan_cache::{PlanCache, Query};
use crate::{Binding, Control, Planner, Result, Template, control, sequences};

/// What a [`Program`] does with its stages: runs them, or also explains or checks them.
pub trait Engine {
    /// What is kept of a stage.
    type Plan;

    /// What simplifies the stages, and knows the user's wishes.
    fn planner(&self) -> &Planner;

    /// Plans a simplified stage, which is about to run on `inputs`.
    fn plan(&self, graph: Graph, inputs: &[Tensor]) -> Result<Self::Plan>;

    /// Is told which values of `graph` the outputs of the next stage to run stand for.
    fn announce(&self, _graph: &Graph, _writes: &[(ValueId, Item<usize>)]) {}

    /// Computes a stage's outputs.
    fn run(&self, plan: &Self::Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// How to place a stage whose sizes have changed, once for all of them. Without a policy, the
    /// engine is asked for a plan for each size.
    fn policy_for_templates(&self) -> Option<Policy> {
        None
    }

    /// Computes the outputs of a stage that was placed in that way.
    fn run_bound(
        &self,
        template: &Template,
        binding: &Binding,
        arguments: &Arguments,
    ) -> Result<Vec<Tensor>> {
        template.run(binding, arguments, Control { poll: &|| self.poll(), ..Control::default() })
    }

    /// Fails if the run is to stop.
    fn poll(&self) -> Result<()> {
        Ok(())
    }

    /// Does the `work` of a node that is in no stage and has no bodies.
    fn run_alone<T>(&self, _node: &Node, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work()
    }
}

/// How often each node that runs by itself has done so, in one run of a model. Each run has its own,
/// so seeded random numbers depend on no other run.
#[derive(Default)]
struct Turns(RefCell<FxHashMap<*const Node, u64>>);

impl Turns {
    /// Counts a turn of `node`, and says how many came before it.
    fn next(&self, node: &Node) -> u64 {
        let mut counts = self.0.borrow_mut();
        let count = counts.entry(node).or_default();
        *count += 1;
        *count - 1
    }
}

/// A graph with the plans that it has needed so far. Runs may overlap.
pub struct Program<P> {
    /// The graph.
    pub graph: Graph,
    last_uses: Table<ValueId, usize>,
    /// The programs of the bodies of the node at each position.
    bodies: FxHashMap<usize, Vec<Program<P>>>,
    plans: PlanCache<Planned<P>>,
    /// The constants of each stage's first plan, which later plans share and are not charged for.
    weights: Mutex<FxHashMap<usize, FxHashSet<Key>>>,
}

struct Planned<P> {
    work: StageWork<P>,
    /// Its guards. If its hints are not the sizes that it was made for, those may have broken one.
    symbols: Option<Symbols>,
    /// Whether each output turned out to depend on no data.
    constant: Vec<bool>,
    end: usize,
    writes: Vec<(ValueId, Item<usize>)>,
    _charge: Charge,
}

enum StageWork<P> {
    /// The stage holds no node.
    Nothing,
    Fixed(P),
    Free(Box<Template>),
    /// It could not be planned with free sizes, so each size needs its own plan.
    Refused,
}

impl<P> Program<P> {
    /// A program with no plans yet.
    pub fn new(mut graph: Graph) -> Self {
        graph.remove_dead_nodes();
        let nested = graph.nodes().iter().enumerate().filter(|_| graph.opset.is_some());
        let bodies = nested.filter(|(_, node)| !node.bodies.is_empty()).map(|(position, node)| {
            (position, node.bodies.iter().map(|body| Self::new(body.graph.clone())).collect())
        });
        let (bodies, last_uses) = (bodies.collect(), last_uses(&graph));
        Self { graph, last_uses, bodies, plans: PlanCache::default(), weights: Mutex::default() }
    }

    /// The outputs of a model, whose inputs and outputs are all tensors.
    pub fn run_model(
        &self,
        engine: &impl Engine<Plan = P>,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let inputs = inputs.iter().map(Known::data).map(Item::Tensor);
        let outputs = self.run(engine, &Turns::default(), inputs)?;
        let tensor = |(item, name)| match item {
            Item::Tensor(Known { tensor, .. }) => Ok(tensor),
            _ => Err(error!("output `{name}` is not a tensor").into()),
        };
        outputs.into_iter().zip(&self.graph.output_names).map(tensor).collect()
    }

    /// The outputs of a model or a body.
    fn run(
        &self,
        engine: &impl Engine<Plan = P>,
        turns: &Turns,
        inputs: impl IntoIterator<Item = Item<Known>>,
    ) -> Result<Vec<Item<Known>>> {
        let (mut scope, mut position) = (Scope::new(&self.graph, inputs), 0);
        engine.poll()?;
        while position < self.graph.nodes().len() {
            let end = match self.run_stage(engine, &mut scope, position)? {
                Some(end) => end,
                None => {
                    self.run_node(engine, turns, &mut scope, position).map(|()| position + 1)?
                }
            };
            let read = self.graph.nodes()[position..end].iter().flat_map(|node| &node.inputs);
            if end < self.graph.nodes().len() {
                read.filter(|&&v| self.last_uses[v] < end).for_each(|&v| scope.set(v, Item::None));
            }
            position = end;
        }
        Ok(self.graph.outputs.iter().map(|&output| scope.get(&self.graph, output)).collect())
    }

    /// Runs the stage at `start` and returns its end, unless the node there must run by itself.
    fn run_stage(
        &self,
        engine: &impl Engine<Plan = P>,
        scope: &mut Scope,
        start: usize,
    ) -> Result<Option<usize>> {
        if self.graph.opset.is_some() && self.needs_no_stage(&self.graph.nodes()[start], scope) {
            return Ok(None);
        }
        for may_be_free in [true, false] {
            let (planned, arguments) =
                self.plan_for(engine, Query { start, scope, may_be_free })?;
            engine.announce(&self.graph, &planned.writes);
            let outputs = match &planned.work {
                _ if planned.symbols.as_ref().is_some_and(|it| !it.admit(&arguments.sizes)) => {
                    continue;
                }
                StageWork::Nothing => return Ok(None),
                StageWork::Fixed(plan) => engine.run(plan, &arguments.inputs)?,
                StageWork::Free(template)
                    if let Some(binding) = template.bind(engine.planner(), &arguments.sizes) =>
                {
                    engine.run_bound(template, &binding, &arguments)?
                }
                StageWork::Free(_) | StageWork::Refused => continue,
            };
            let known =
                |&i: &usize| Known { tensor: outputs[i].clone(), constant: planned.constant[i] };
            planned
                .writes
                .iter()
                .for_each(|(value, indices)| scope.set(*value, indices.map(known)));
            return Ok(Some(planned.end));
        }
        unreachable!("a plan with no free size is never refused")
    }

    fn needs_no_stage(&self, node: &Node, scope: &Scope) -> bool {
        let is_constant = |&v: &ValueId| scope.get(&self.graph, v).tensors().all(|t| t.constant);
        let is_sequence = |&v: &ValueId| scope.holds_sequence(v);
        match node.bodies.is_empty() {
            true if node.inputs.first().is_some_and(is_sequence) && sequences::takes(node) => true,
            // To inline a branch would tie the stage to the length of each sequence that it captures.
            false if node.inputs.iter().any(is_sequence) => true,
            _ => runs_alone(node, || node.inputs.iter().all(is_constant)),
        }
    }

    /// A plan that fits the query, and its arguments.
    fn plan_for(
        &self,
        engine: &impl Engine<Plan = P>,
        query: Query,
    ) -> Result<(Arc<Planned<P>>, Arguments)> {
        let (planner, none) = (engine.planner(), Ranges::new());
        let ranges = if query.start == 0 { &planner.passes.ranges } else { &none };
        let lower = |earlier: &[&Signature]| {
            let is_free = query.may_be_free && !(earlier.is_empty() && ranges.is_empty());
            let policy = is_free.then(|| engine.policy_for_templates()).flatten();
            let Stage { graph, end, signature, writes, recheck } =
                self.lower(query, policy.as_ref().map(|_| earlier), ranges)?;
            let symbols = signature.symbols.clone();
            let free = policy.filter(|_| symbols.is_some()).map(|policy| (policy, recheck));
            Ok((signature, (graph, end, writes, free, symbols)))
        };
        let found = self.plans.get_or_make(
            query,
            lower,
            |(graph, end, writes, free, symbols), arguments| {
                let (mut constant, mut bytes) = (Vec::new(), 0);
                let simplify = || -> Result<Graph> {
                    let graph = planner.simplify(graph)?;
                    (constant, bytes) =
                        (constant_outputs(&graph), self.own_bytes(query.start, &graph));
                    Ok(graph)
                };
                let work = match free {
                    _ if end == query.start => StageWork::Nothing,
                    Some((policy, recheck)) => simplify()
                        .and_then(|it| {
                            Template::new(planner, &policy, it, recheck, arguments.sizes.len())
                        })
                        .inspect_err(|why| tracing::debug!("each size needs its own plan: {why}"))
                        .map_or(StageWork::Refused, |template| StageWork::Free(Box::new(template))),
                    None => StageWork::Fixed(engine.plan(simplify()?, &arguments.inputs)?),
                };
                Ok(Planned {
                    work,
                    symbols,
                    constant,
                    end,
                    writes,
                    _charge: planner.budget.charge_plan(bytes),
                })
            },
        )?;
        self.plans.trim(query.start, || planner.budget.room().is_none());
        Ok(found)
    }

    /// About what a plan for a simplified stage holds besides the weights.
    fn own_bytes(&self, start: usize, graph: &Graph) -> usize {
        let mut stages = self.weights.lock().unwrap_or_else(PoisonError::into_inner);
        let weights =
            stages.entry(start).or_insert_with(|| graph.constants().map(Tensor::key).collect());
        let own = graph.constants().filter(|tensor| !weights.contains(&tensor.key()));
        own.map(|tensor| tensor.ty().byte_size()).sum::<usize>()
            + BYTES_PER_NODE * graph.nodes().len()
    }

    /// The stage that a query asks for, in which whatever differs from `earlier` plans is free.
    /// So is whatever lies in the `ranges`, unless a plan has been found not to hold at these sizes.
    fn lower(
        &self,
        Query { start, scope, .. }: Query,
        earlier: Option<&[&Signature]>,
        ranges: &Ranges,
    ) -> Result<Stage> {
        let lower = |freedom| next_stage(&self.graph, &self.last_uses, (scope, start), &freedom);
        let Some(earlier) = earlier else { return Ok(lower(Freedom::default())?) };
        let since =
            |ranges: &Ranges| Freedom::since(earlier.iter().copied(), &self.graph, scope, ranges);
        let fits = |stage: &Stage| stage.signature.arguments(scope).is_some();
        let guard = earlier.iter().find_map(|signature| signature.broken_guard(scope));
        if guard.is_none() && !ranges.is_empty() {
            let stage = lower(since(ranges))
                .inspect(|stage| stage.signature.keep_in_ranges(&self.graph, ranges))
                .inspect_err(|why| tracing::warn!("the ranges of sizes are not used: {why}"));
            if let Some(stage) = stage.ok().filter(|stage| stage.end > start && fits(stage)) {
                return Ok(stage);
            }
        }
        if !earlier.is_empty() {
            let cause = guard
                .map_or("what it reads has changed".into(), |it| format!("{it} does not hold"));
            tracing::debug!(
                "planning again from {}, because {cause}",
                self.graph.nodes()[start].origin
            );
            // An error is left for fixed sizes to find, so that its message has numbers.
            if let Some(stage) = lower(since(&Ranges::new())).ok().filter(fits) {
                return Ok(stage);
            }
        }
        Ok(lower(Freedom::default())?)
    }

    fn run_node(
        &self,
        engine: &impl Engine<Plan = P>,
        turns: &Turns,
        scope: &mut Scope,
        position: usize,
    ) -> Result<()> {
        let node = &self.graph.nodes()[position];
        let opset = self.graph.opset.expect("a graph in normal form is one stage");
        let inputs: Vec<_> = node.inputs.iter().map(|&v| scope.get(&self.graph, v)).collect();
        let results = match self.bodies.get(&position) {
            Some(bodies) => {
                let run_body = |index: usize, inputs| bodies[index].run(engine, turns, inputs);
                control::run(node, opset, &inputs, &run_body)?
            }
            None if let Some(result) = sequences::run(node, &inputs) => vec![result?],
            None => engine.run_alone(node, || {
                engine.planner().allow_on_host(node)?;
                let inputs: Vec<_> =
                    inputs.iter().map(|item| item.map(|t| t.tensor.clone())).collect();
                let results = evaluate_onnx_node(node, opset, &inputs, turns.next(node))?;
                Ok(results.iter().map(|item| item.map(Known::data)).collect())
            })?,
        };
        node.outputs.iter().zip(results).for_each(|(&output, item)| scope.set(output, item));
        Ok(())
    }
}

/// Whether each output of a simplified graph is a constant, or would be one if its sizes were fixed.
fn constant_outputs(graph: &Graph) -> Vec<bool> {
    let mut values = Values::default();
    let is_constant = |&output: &ValueId| {
        graph.constant(output).is_some() || values.dependence(graph, output) == Dependence::Sizes
    };
    graph.outputs.iter().map(is_constant).collect()
}
