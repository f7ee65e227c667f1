//! Placement by measurement.
//!
//! The stage is compiled once with each backend first, and profiled whole, so that each kernel is
//! timed with its fusions and in its real cache state. The cheapest way through the stage's parts
//! is then compiled too, and the first backend stays unless another cover is surely faster.

mod cache;
mod cover;
mod race;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tenon_ir::{Graph, Tensor};
use tenon_partition::{Measurement, Policy, Report, Tuned};

use self::cache::Cache;
use self::cover::Parts;
use self::race::{Entrant, race};
use crate::slow_path::Workload;
use crate::{Plan, Planner, Result};

/// The covers that are tried count each boundary this many times, for what copying does not show.
const CAUTIONS: [f64; 2] = [1., 4.];

/// Tunes the plans of one session, within one budget.
#[derive(Default)]
pub struct Tuner {
    spent: Mutex<Duration>,
    /// The backend that measuring has chosen for each of the model's nodes so far.
    found: Mutex<BTreeMap<String, String>>,
}

impl Tuner {
    /// The planner's policy with what has been measured, which then holds for all sizes.
    pub fn policy(&self, planner: &Planner) -> Policy {
        let mut policy = planner.policy.clone();
        policy
            .preferences
            .extend(self.found.lock().unwrap_or_else(PoisonError::into_inner).clone());
        policy
    }

    /// Compiles a stage, by measurement if the policy asks for that.
    pub fn compile(
        &self,
        planner: &Planner,
        graph: &Graph,
        inputs: &[Tensor],
    ) -> Result<(Plan, Report, Workload)> {
        let policy = &planner.policy;
        let as_given = || {
            let it = Entrant::new(planner, graph, "", policy.preferences.clone())?;
            Ok((it.plan, it.report, it.workload))
        };
        let Some(tuning) = policy.tuning.as_ref().filter(|_| policy.backends.len() > 1) else {
            return as_given();
        };
        let cache = Cache::new(tuning, policy, graph);
        let mut spent = self.spent.lock().unwrap_or_else(PoisonError::into_inner);
        let (tuned, winner) = match cache.read() {
            Some(tuned) => {
                let winner =
                    Entrant::new(planner, graph, &tuned.whole.chosen, tuned.preferences.clone())?;
                (tuned, winner)
            }
            None if *spent >= tuning.budget => {
                tracing::debug!("the time for tuning is spent, so this plan goes by priority");
                return as_given();
            }
            None => {
                let start = Instant::now();
                let found = measure(planner, graph, inputs, tuning.budget - *spent);
                *spent += start.elapsed();
                found.inspect(|(tuned, _)| cache.write(tuned))?
            }
        };
        self.found.lock().unwrap_or_else(PoisonError::into_inner).extend(tuned.preferences.clone());
        let mut report = winner.report;
        report.tuning.push(tuned);
        Ok((winner.plan, report, winner.workload))
    }
}

fn measure(
    planner: &Planner,
    graph: &Graph,
    inputs: &[Tensor],
    budget: Duration,
) -> Result<(Tuned, Entrant)> {
    let (start, Policy { backends, .. }) = (Instant::now(), &planner.policy);
    let left = || budget.saturating_sub(start.elapsed());
    let mut entrants = Vec::<Entrant>::new();
    let enter = |entrants: &mut Vec<Entrant>, name: &str, preferences| {
        if entrants.is_empty() || !left().is_zero() {
            let entrant = Entrant::new(planner, graph, name, preferences)?;
            if entrants.iter().all(|other| !other.is_placed_as(&entrant)) {
                entrants.push(entrant);
            }
        }
        Ok::<_, crate::Error>(())
    };
    for backend in backends {
        let everywhere =
            graph.nodes().iter().map(|node| (node.name().into(), backend.name().into()));
        enter(&mut entrants, backend.name(), everywhere.collect())?;
    }
    let singles = entrants.len();
    if singles > 1 {
        tracing::info!("tuning {} nodes on {singles} backends", graph.nodes().len());
    }
    race(&mut entrants, inputs, left() / 3)?;

    let parts = Parts::new(graph, &entrants)?;
    for caution in CAUTIONS {
        let cover = parts.cheapest(caution);
        if cover.iter().any(|&choice| choice != cover[0]) {
            let name = format!("mix {}", entrants.len() - singles + 1);
            let preferences = parts.preferences(graph, &cover, &entrants);
            enter(&mut entrants, &name, preferences)?;
        }
    }
    if entrants.len() > singles {
        tracing::info!("confirming on the whole model");
        race(&mut entrants, inputs, left() / 2)?;
    }

    let ms: BTreeMap<_, _> = entrants.iter().map(|it| (it.name.clone(), it.ms)).collect();
    let names: Vec<_> = entrants[..singles].iter().map(|it| it.name.clone()).collect();
    let faster = |best: Entrant, next: Entrant| {
        if next.is_surely_faster_than(&best) { next } else { best }
    };
    let winner = entrants.into_iter().reduce(faster).expect("the first backend always enters");
    let [first, last] = [graph.nodes().first(), graph.nodes().last()]
        .map(|it| it.map_or("", |it| it.name()).into());
    let tuned = Tuned {
        parts: parts.measurements(graph, &names, &winner.preferences),
        whole: Measurement { first, last, ms, boundary_ms: 0., chosen: winner.name.clone() },
        preferences: winner.preferences.clone(),
        node_ms: winner.node_ms.clone(),
    };
    Ok((tuned, winner))
}
