//! Times whole plans against each other, by turns, so that a busy spell slows them all alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenon_ir::{Graph, Tensor};
use tenon_partition::{Policy, Report};

use crate::slow_path::Workload;
use crate::{Plan, Planner, Progress, Result};

const ROUNDS: usize = 9;
/// A turn ends after this long or this many runs, once it has had two.
const TURN: Duration = Duration::from_millis(80);
const TURN_RUNS: usize = 50;

/// One way to place a stage.
pub struct Entrant {
    pub name: String,
    pub preferences: BTreeMap<String, String>,
    pub plan: Plan,
    pub report: Report,
    pub workload: Workload,
    /// The time of a run, and of the kernels of each of the model's nodes.
    pub ms: f64,
    pub node_ms: BTreeMap<String, f64>,
}

impl Entrant {
    pub fn new(
        planner: &Planner,
        graph: &Graph,
        name: &str,
        preferences: BTreeMap<String, String>,
    ) -> Result<Self> {
        let policy = Policy { preferences, ..planner.policy.clone() };
        let (plan, partitioned) = planner.compile(graph, &policy)?;
        let (name, report) = (name.into(), Report::of(&partitioned));
        Ok(Self {
            name,
            preferences: policy.preferences,
            plan,
            workload: Workload::of(&partitioned.graph, &report),
            report,
            ms: 0.,
            node_ms: BTreeMap::new(),
        })
    }

    pub fn is_placed_as(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| it.report.regions.iter().map(|it| (&it.backend, &it.nodes)));
        own.eq(others)
    }

    /// The times of some warm runs, and one profile.
    fn turn(&self, inputs: &[Tensor], longest: Duration) -> Result<(f64, BTreeMap<String, f64>)> {
        self.plan.run(inputs, None)?;
        let (begun, mut times) = (Instant::now(), Vec::new());
        while times.len() < 2 || times.len() < TURN_RUNS && begun.elapsed() < longest {
            let start = Instant::now();
            self.plan.run(inputs, None)?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        let (mut timings, mut node_ms) = (Vec::new(), BTreeMap::new());
        self.plan.run(inputs, Some(&mut timings))?;
        timings
            .into_iter()
            .for_each(|it| *node_ms.entry(it.node).or_default() += it.time.as_secs_f64() * 1e3);
        Ok((median(times), node_ms))
    }
}

/// Sets each entrant's times. It stops early once `budget` is spent, and has at least one round.
pub fn race(entrants: &mut [Entrant], inputs: &[Tensor], budget: Duration) -> Result<()> {
    let (start, mut turns) = (Instant::now(), vec![Vec::new(); entrants.len()]);
    let rounds = if entrants.len() > 1 { ROUNDS } else { 1 };
    let longest = TURN.min(budget / (rounds * entrants.len()) as u32);
    let mut progress = Progress::new("rounds", rounds);
    for _ in (0..rounds).take_while(|&round| round == 0 || start.elapsed() < budget) {
        for (entrant, turns) in entrants.iter().zip(&mut turns) {
            turns.push(entrant.turn(inputs, longest)?);
        }
        progress.step();
    }
    for (entrant, turns) in entrants.iter_mut().zip(turns) {
        entrant.ms = median(turns.iter().map(|turn| turn.0).collect());
        let of_node = |node: &String| {
            median(turns.iter().filter_map(|turn| turn.1.get(node).copied()).collect())
        };
        entrant.node_ms = turns[0].1.keys().map(|node| (node.clone(), of_node(node))).collect();
    }
    Ok(())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2]
}
