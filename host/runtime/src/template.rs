//! A stage that is placed once for all the sizes that pass its guards, and is then bound to each.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashSet;
use tenon_ir::{Def, Graph, Tensor};
use tenon_manager::Executable;
use tenon_ops::{Recheck, evaluate_graph};
use tenon_partition::{Answers, Bans, Policy, Report, partition};
use tenon_passes::signature::Arguments;
use tenon_passes::{Prelude, split_prelude};

use crate::budget::BYTES_PER_NODE;
use crate::free_region::FreeRegion;
use crate::slow_path::Workload;
use crate::{Control, Plan, Planner, Result};

/// A simplified and placed stage that has free sizes.
pub struct Template {
    identity: u64,
    /// The nodes that were placed. The results of the prelude are its last inputs.
    pub(crate) graph: Graph,
    pub(crate) report: Arc<Report>,
    /// At the sizes that it was planned with.
    pub(crate) workload: Workload,
    prelude: Prelude,
    /// The symbols that a binding depends on, by index.
    bound_symbols: Vec<usize>,
    recheck: Recheck,
    answers: Option<Arc<Answers>>,
    /// The graph of regions, without the nodes that backends compile.
    outline: Graph,
    /// There is none for a region on `reference`.
    regions: Vec<Option<FreeRegion>>,
    /// The binding that was used last. It keeps the packed weights alive, whatever else is dropped.
    latest: Mutex<Option<Arc<Binding>>>,
}

/// A template at one size.
pub struct Binding {
    /// The values of the symbols that it depends on.
    key: Vec<i64>,
    /// About how much memory it holds.
    pub(crate) bytes: usize,
    prelude_results: Vec<Tensor>,
    plan: Plan,
    regions: Vec<Option<BoundRegion>>,
}

#[derive(Clone)]
struct BoundRegion {
    numbers: Vec<i64>,
    executable: Arc<Executable>,
}

impl Template {
    /// Places a simplified graph. `recheck` covers the graph that it was simplified from.
    pub(crate) fn new(
        planner: &Planner,
        policy: &Policy,
        mut graph: Graph,
        mut recheck: Recheck,
        symbol_count: usize,
    ) -> Result<Self> {
        static TEMPLATES: AtomicU64 = AtomicU64::new(0);
        let mut prelude = split_prelude(&mut graph);
        align_constants(&mut prelude.graph)?;
        let partitioned = partition(graph.clone(), policy, &Bans::default(), &planner.passes)?;
        recheck.add(&prelude.graph);
        recheck.add(&partitioned.graph);
        let attributes = prelude.graph.nodes().iter().flat_map(|node| &node.free_attrs);
        let mut sizes: FxHashSet<_> = attributes.flat_map(|(_, sizes)| sizes).cloned().collect();
        sizes.extend(graph.inputs.iter().flat_map(|&input| graph.sizes(input)));
        let is_bound = |&symbol: &usize| {
            sizes.iter().any(|it| it.mentions(symbol)) || recheck.mentions(symbol)
        };
        let bound_symbols = (0..symbol_count).filter(is_bound).collect();
        let report = Arc::new(Report::of(&partitioned));
        let workload = Workload::of(&partitioned.graph, &report);
        let (mut outline, mut regions) = (partitioned.graph, Vec::new());
        for id in outline.node_ids() {
            let backend = planner.backend_of(&outline[id]).cloned();
            let body = &mut outline[id].bodies[0].graph;
            regions.push(match backend {
                Some(backend) => {
                    let region = FreeRegion::new(backend, body)?;
                    body.take_nodes(0);
                    body.remove_unused_values();
                    Some(region)
                }
                None => {
                    drop_custom_attributes(body);
                    align_constants(body).map(|()| None)?
                }
            });
        }
        outline.remove_unused_values();
        let (identity, answers) = (TEMPLATES.fetch_add(1, Ordering::Relaxed), partitioned.answers);
        Ok(Self {
            identity,
            graph,
            report,
            workload,
            prelude,
            bound_symbols,
            recheck,
            answers,
            outline,
            regions,
            latest: Mutex::default(),
        })
    }

    /// The binding for values of the symbols that pass the guards. There is none if an operator or a
    /// backend refuses them, and a plan for exactly those sizes must then find the error or another
    /// placement.
    pub(crate) fn bind(&self, planner: &Planner, sizes: &[i64]) -> Option<Arc<Binding>> {
        let (latest, key) = (self.latest().clone(), self.key(sizes));
        if latest.as_ref().is_some_and(|latest| latest.key == key) {
            return latest;
        }
        let binding = planner.budget.binding((self.identity, key), || {
            let binding = self.make_binding(planner, sizes, latest.as_deref());
            binding
                .inspect_err(|why| tracing::debug!("these sizes need their own plan: {why}"))
                .ok()
        })?;
        let _replaced = self.latest().replace(binding.clone());
        Some(binding)
    }

    fn make_binding(
        &self,
        planner: &Planner,
        sizes: &[i64],
        earlier: Option<&Binding>,
    ) -> Result<Binding> {
        self.recheck.check(sizes)?;
        self.confirm_placement(sizes)?;
        let prelude_results = evaluate_graph(&self.prelude.graph.at(sizes), &[])?;
        let mut bytes = prelude_results.iter().map(|tensor| tensor.bytes().len()).sum();
        let mut regions = Vec::new();
        for (index, region) in self.regions.iter().enumerate() {
            let Some(region) = region else {
                regions.push(None);
                continue;
            };
            let numbers = region.numbers(sizes);
            let unchanged =
                earlier.and_then(|it| it.regions[index].clone()).filter(|it| it.numbers == numbers);
            regions.push(Some(match unchanged {
                Some(unchanged) => unchanged,
                None => BoundRegion { numbers, executable: Arc::new(region.bind(sizes)?) },
            }));
            bytes += BYTES_PER_NODE * region.node_count();
        }
        let executables = regions.iter().map(|it| Some(it.as_ref()?.executable.clone())).collect();
        let plan = planner.link(&self.outline.at(sizes), executables)?;
        Ok(Binding { key: self.key(sizes), bytes, prelude_results, plan, regions })
    }

    /// Asks each backend again that will be shown a region with these numbers in it.
    fn confirm_placement(&self, sizes: &[i64]) -> Result<()> {
        let Some(answers) = &self.answers else { return Ok(()) };
        answers.confirm_rewrites(sizes)?;
        let regions = self.regions.iter().flatten();
        let backends: FxHashSet<_> = regions.filter_map(|it| it.backend_to_ask(sizes)).collect();
        Ok(backends.into_iter().try_for_each(|backend| answers.confirm(backend, sizes))?)
    }

    /// Does what [`Plan::run_under`] does, with the binding for the arguments' sizes.
    pub fn run(
        &self,
        binding: &Binding,
        Arguments { inputs, sizes }: &Arguments,
        control: Control,
    ) -> Result<Vec<Tensor>> {
        let mut inputs = [&inputs[..], &binding.prelude_results].concat();
        for list in &self.prelude.lists {
            inputs.push(Tensor::new(
                [list.len()],
                &Vec::from_iter(list.iter().map(|it| it.at(sizes))),
            )?);
        }
        binding.plan.run_under(&inputs, control)
    }

    fn key(&self, sizes: &[i64]) -> Vec<i64> {
        self.bound_symbols.iter().map(|&symbol| sizes[symbol]).collect()
    }

    fn latest(&self) -> MutexGuard<'_, Option<Arc<Binding>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A custom node's definition holds its attributes too. They can be as large as a forest, and every
/// binding would copy them.
fn drop_custom_attributes(graph: &mut Graph) {
    for id in graph.node_ids() {
        if graph[id].definition.is_some() {
            graph[id].attrs = Default::default();
        }
    }
}

/// Copies each constant that lies unaligned in its file, which every binding would otherwise do.
fn align_constants(graph: &mut Graph) -> Result<()> {
    for value in graph.value_ids() {
        if let Def::Constant(tensor) = &mut graph[value].def {
            *tensor = tensor.aligned()?;
        }
    }
    Ok(())
}
