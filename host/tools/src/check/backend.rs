//! Offers a backend every case, and compares what it claims with `reference`.

use std::collections::BTreeSet;

use fastrand::Rng;
use tenon_ir::{DType, Graph, Tensor};
use tenon_manager::Backend;
use tenon_ops::evaluate_graph;
use tenon_partition::Policy;
use tenon_passes::PassContext;
use tenon_passes::quant::is_quantized;
use tenon_plugin_api::Result;
use tenon_runtime::{Session, SessionOptions};

use super::cases::{Case, cases};
use super::data::{agree, inputs_of};
use super::findings::Conformance;
use super::graft::{Donor, instance, tangle};
use super::{in_place, sizes};

/// How many graphs are made for each pattern, and how many at random.
const INSTANCES: usize = 6;
const TANGLES: usize = 60;

pub fn check(backend: &Backend, sample: Option<usize>, found: &mut Conformance) {
    let patterns = match backend.patterns() {
        Ok(patterns) => patterns,
        Err(error) => return found.blame(error, None),
    };
    let (mut cases, mut random) = (cases(), Rng::with_seed(1));
    if sample.is_some() {
        random.shuffle(&mut cases);
    }
    let most = sample.unwrap_or(usize::MAX);
    let mut trial = Trial { backend, found, most, met: BTreeSet::new() };
    // Longer graphs get a share of a sample.
    trial.most -= most / 4;
    let claimed: Vec<_> = cases.iter().filter(|case| trial.offer(&case.graph)).collect();
    trial.most = most;
    // A fault of one node would show in every graph that has it.
    if !trial.found.passed() {
        return;
    }

    if backend.takes_free_sizes() {
        for general in claimed.iter().filter_map(|case| case.general.as_ref()) {
            if !trial.found.is_full()
                && let Err(problem) = sizes::check(backend, general)
            {
                trial.found.blame(problem, Some(general));
            }
        }
    }

    let is_main = |(graph, node): &Donor| {
        [DType::F32, DType::U8].contains(&graph.ty(node.outputs[0]).dtype)
            && node.inputs.iter().all(|&input| graph.ty(input).elements() < 1000)
            && (is_quantized(node) || graph.ty(node.outputs[0]).dtype == DType::F32)
    };
    let donors: Vec<_> = cases.iter().filter_map(donor).filter(is_main).collect();
    let smooth = claimed.into_iter().filter(|case| case.is_smooth).filter_map(donor);
    let smooth: Vec<_> = smooth.collect();
    let each = patterns.iter().flat_map(|pattern| [pattern; INSTANCES]);
    let mut longer: Vec<_> = each.filter_map(|it| instance(it, &donors, &mut random)).collect();
    longer.extend((0..TANGLES).filter_map(|_| tangle(&smooth, &mut random)));
    if sample.is_some() {
        random.shuffle(&mut longer);
    }
    for graph in longer.iter().filter(|graph| is_well_conditioned(graph)) {
        trial.offer(graph);
    }

    let names: BTreeSet<_> =
        patterns.iter().map(|it| format!("{}.{}", backend.name(), it.name)).collect();
    if sample.is_none() {
        let unmet = names.difference(&trial.met);
        trial
            .found
            .gaps
            .extend(unmet.map(|name| format!("no case was placed as the pattern `{name}`")));
    }
    if found.claimed == 0 {
        found.blame("it claims none of the cases, so nothing was checked", None);
    }
}

fn donor(case: &Case) -> Option<Donor<'_>> {
    Some((&case.graph, case.graph.nodes().first()?))
}

/// Whether a graph's results hardly change when its inputs are a few roundings off. Otherwise a
/// backend could differ from `reference` and be right.
fn is_well_conditioned(graph: &Graph) -> bool {
    let random = &mut Rng::with_seed(0);
    let mut nudge = |tensor: &Tensor| match tensor.to_vec::<f32>() {
        Ok(exact) => {
            let off = exact.iter().map(|x| x * (1. + (random.f32() - 0.5) * 1e-5));
            Tensor::new(tensor.shape(), &off.collect::<Vec<_>>())
        }
        Err(_) => Ok(tensor.clone()),
    };
    let holds = |inputs: Vec<Tensor>| {
        let nudged = inputs.iter().map(&mut nudge).collect::<Result<Vec<_>>>()?;
        agree(&evaluate_graph(graph, &nudged)?, &evaluate_graph(graph, &inputs)?, "", true)
    };
    rounds(graph).and_then(|rounds| rounds.into_iter().try_for_each(holds)).is_ok()
}

/// The inputs of each run. The second finds what a backend keeps from the first.
fn rounds(graph: &Graph) -> Result<[Vec<Tensor>; 2]> {
    let random = &mut Rng::with_seed(2);
    Ok([inputs_of(graph, random)?, inputs_of(graph, random)?])
}

struct Trial<'a> {
    backend: &'a Backend,
    found: &'a mut Conformance,
    /// How many claims are enough.
    most: usize,
    /// The patterns that have run.
    met: BTreeSet<String>,
}

impl Trial<'_> {
    /// Whether the backend claims the graph and is right.
    fn offer(&mut self, graph: &Graph) -> bool {
        if self.found.is_full() || self.found.claimed >= self.most {
            return false;
        }
        let outcome = self.run(graph);
        match &outcome {
            Ok(false) => self.found.declined += 1,
            _ => self.found.claimed += 1,
        }
        outcome.unwrap_or_else(|problem| {
            self.found.blame(problem, Some(graph));
            false
        })
    }

    fn run(&mut self, graph: &Graph) -> Result<bool> {
        let policy =
            Policy { backends: vec![self.backend.clone()], strict: true, ..Policy::default() };
        let passes = PassContext { opt_level: 0, ..PassContext::default() };
        let session = Session::new(graph.clone(), SessionOptions { policy, passes })?;
        let rounded = graph.nodes().iter().any(is_quantized);
        for (round, inputs) in rounds(graph)?.into_iter().enumerate() {
            let names = graph.inputs.iter().map(|&input| &*graph[input].name);
            let (outputs, report) =
                match session.run_reporting(&Vec::from_iter(names.zip(inputs.clone()))) {
                    Err(tenon_runtime::Error::Partition(tenon_partition::Error::Strict(_))) => {
                        return Ok(false);
                    }
                    result => result?,
                };
            self.met.extend(report.regions.into_iter().flat_map(|region| region.patterns));
            let outputs: Vec<_> = outputs.into_iter().map(|(_, tensor)| tensor).collect();
            let verdict =
                agree(&outputs, &evaluate_graph(graph, &inputs)?, "on `reference`", rounded);
            verdict.map_err(
                |error| if round == 0 { error } else { error.context("in a second run") },
            )?;
        }
        in_place::check(&session, graph, rounded).map(|()| true)
    }
}
