//! Takes a stage from its normal form to a plan: simplify, partition, compile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_ir::{Graph, Node};
use tenon_manager::{Backend, Executable, Operator, REFERENCE};
use tenon_ops::onnx_operator;
use tenon_partition::{Bans, Partitioned, Policy, Rule, partition, to_abi};
use tenon_passes::{Folder, PassContext, simplify};

use crate::budget::Budget;
use crate::plan::SharedMemory;
use crate::schedule::Schedule;
use crate::{Error, Plan, Result, SessionOptions};

/// What the plans of one model share.
pub struct Planner {
    /// Which backends may take which nodes.
    pub policy: Policy,
    /// How passes run.
    pub passes: PassContext,
    folder: Folder,
    memory: Arc<SharedMemory>,
    pub(crate) budget: Budget,
    /// Whether each placement rule has matched a node of the model, or one made from them.
    matched: Vec<AtomicBool>,
    /// Whether each has matched one that was left to place.
    applied: Vec<AtomicBool>,
}

impl Planner {
    /// A planner for the stages of `model`.
    pub fn new(model: &Graph, SessionOptions { policy, passes }: SessionOptions) -> Self {
        let [matched, applied] =
            [(); 2].map(|()| policy.rules.iter().map(|_| AtomicBool::new(false)).collect());
        let (folder, memory, budget) = (folder_for(model), Arc::default(), Budget::default());
        let planner = Self { policy, passes, folder, memory, budget, matched, applied };
        planner.note(&planner.matched, |rule| rule.matches_graph(model));
        planner
    }

    /// Runs the passes that simplify.
    pub fn simplify(&self, mut graph: Graph) -> Result<Graph> {
        self.note(&self.matched, |rule| rule.matches_graph(&graph));
        simplify(&mut graph, &self.passes, &self.folder)?;
        self.note(&self.applied, |rule| rule.matches_graph(&graph));
        Ok(graph)
    }

    /// Places a simplified graph's nodes, without compiling anything.
    pub fn partition(&self, graph: Graph) -> Result<Partitioned> {
        Ok(partition(graph, &self.policy, &Bans::default(), &self.passes)?)
    }

    /// Partitions and compiles a simplified graph. When a backend fails to compile a region, it
    /// is banned from those nodes and the graph is partitioned again. `policy` has the planner's own
    /// backends.
    pub fn compile(&self, graph: &Graph, policy: &Policy) -> Result<(Plan, Partitioned)> {
        let mut bans = Bans::default();
        loop {
            let partitioned = partition(graph.clone(), policy, &bans, &self.passes)?;
            let (mut executables, mut failed) = (Vec::new(), false);
            for region in partitioned.graph.nodes() {
                match self.compile_region(region) {
                    Ok(executable) => executables.push(executable),
                    Err(Error::Plugin(error)) if !self.policy.strict => {
                        tracing::warn!("{error}; placing those nodes elsewhere");
                        let backend = region.region_backend().unwrap_or_default();
                        bans.ban(&backend, &region.bodies[0].graph, &error.to_string());
                        failed = true;
                    }
                    Err(error) => return Err(error),
                }
            }
            if !failed {
                return Ok((self.link(&partitioned.graph, executables)?, partitioned));
            }
        }
    }

    /// The plan for a graph of regions, given what [`compile_region`](Self::compile_region) made
    /// of each.
    pub fn link(&self, graph: &Graph, executables: Vec<Option<Arc<Executable>>>) -> Result<Plan> {
        let schedule = Schedule::new(graph, executables, self.policy.services.clone())?;
        Ok(Plan::new(schedule, self.memory.clone()))
    }

    /// A region's executable, or `None` if it is on `reference`.
    pub fn compile_region(&self, region: &Node) -> Result<Option<Arc<Executable>>> {
        let Some(backend) = self.backend_of(region) else { return Ok(None) };
        Ok(Some(Arc::new(backend.compile(&to_abi(&region.bodies[0].graph)?)?)))
    }

    /// A region's backend, unless that is `reference`.
    pub(crate) fn backend_of(&self, region: &Node) -> Option<&Backend> {
        let name = region.region_backend()?;
        self.policy.backends.iter().find(|backend| backend.name() == name)
    }

    /// Fails if a node that only the host can run is wanted elsewhere.
    pub fn allow_on_host(&self, node: &Node) -> Result<()> {
        self.note(&self.applied, |rule| rule.matches_node(node));
        let rule = self.policy.rules.iter().rfind(|rule| rule.matches_node(node));
        let demand = match rule {
            Some(rule) if rule.backend() != REFERENCE => format!("the rule `{rule}`"),
            None if node.definition.is_some() => return Ok(()),
            None if self.policy.strict && !self.policy.backends.is_empty() => "--strict".into(),
            _ => return Ok(()),
        };
        Err(Error::HostOnly { node: node.origin.to_string(), reason: why_on_host(node), demand })
    }

    /// Fails if a placement rule has matched nothing, and warns once if its nodes are gone. Ask when
    /// every stage has been simplified.
    pub fn check_rules(&self) -> Result<()> {
        for (index, rule) in self.policy.rules.iter().enumerate() {
            if self.applied[index].load(Ordering::Relaxed) {
                continue;
            }
            if !self.matched[index].load(Ordering::Relaxed) {
                return Err(Error::IdleRule(rule.to_string()));
            }
            self.applied[index].store(true, Ordering::Relaxed);
            tracing::warn!(
                "the rule `{rule}` places nothing: simplifying has made its nodes part of others. \
                 Select them by name or by their new operator, or lower `--opt-level`"
            );
        }
        Ok(())
    }

    fn note(&self, flags: &[AtomicBool], matches: impl Fn(&Rule) -> bool) {
        for (rule, flag) in self.policy.rules.iter().zip(flags) {
            if !flag.load(Ordering::Relaxed) && matches(rule) {
                flag.store(true, Ordering::Relaxed);
            }
        }
    }
}

/// Why no backend is offered a node that runs by itself.
pub fn why_on_host(node: &Node) -> &'static str {
    match onnx_operator(&node.op).map(|op| op.determinacy) {
        Some(determinacy) if determinacy.may_be_random() => "its results are random",
        _ => "its results, or their shapes, are worked out from its data",
    }
}

/// Whose kernel a node that runs by itself has: an operator plugin's, or that of `reference`.
pub fn owner_on_host(node: &Node) -> &str {
    Operator::of(node).map_or(REFERENCE, Operator::plugin)
}

/// Folded weights are worth keeping only for a model that may be planned more than once.
fn folder_for(model: &Graph) -> Folder {
    let is_static = model.inputs.iter().all(|&input| model[input].ty.as_static().is_some())
        && model.nodes().iter().all(|node| node.bodies.is_empty());
    if is_static {
        Folder::default()
    } else {
        let weight_bytes: usize = model.constants().map(|tensor| tensor.ty().byte_size()).sum();
        Folder::keeping(2 * weight_bytes + (16 << 20))
    }
}
