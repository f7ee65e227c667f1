//! Times whole plans against each other, by turns, so that a busy spell slows them all alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenon_ir::{Graph, Tensor};
use tenon_partition::{Policy, Report};

use crate::slow_path::Workload;
use crate::{Plan, Planner, Progress, Result};

const ROUNDS: usize = 21;
/// How likely it may be that chance alone makes an entrant seem surely faster.
const RISK: f64 = 0.01;
/// A round is won by taking at most this share of the other's time.
const CLEARLY_FASTER: f64 = 0.985;
/// A turn ends after this long or this many runs, once it has had two.
const TURN: Duration = Duration::from_millis(30);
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
    /// The time of a run in each round of the last race.
    rounds: Vec<f64>,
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
            rounds: Vec::new(),
            node_ms: BTreeMap::new(),
        })
    }

    pub fn is_placed_as(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| it.report.regions.iter().map(|it| (&it.backend, &it.nodes)));
        own.eq(others)
    }

    pub fn is_surely_faster_than(&self, other: &Self) -> bool {
        is_surely_less(&self.rounds, &other.rounds)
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
        entrant.rounds = turns.iter().map(|turn| turn.0).collect();
        entrant.ms = median(entrant.rounds.clone());
        let of_node = |node: &String| {
            median(turns.iter().filter_map(|turn| turn.1.get(node).copied()).collect())
        };
        entrant.node_ms = turns[0].1.keys().map(|node| (node.clone(), of_node(node))).collect();
    }
    Ok(())
}

/// The sign test: whether `own` wins so many rounds that a fair coin would hardly do as well.
fn is_surely_less(own: &[f64], others: &[f64]) -> bool {
    let losses =
        own.iter().zip(others).filter(|&(own, other)| *own > other * CLEARLY_FASTER).count();
    let ways = |lost: usize| {
        (0..lost).map(|at| (own.len() - at) as f64 / (at + 1) as f64).product::<f64>()
    };
    (0..=losses).map(ways).sum::<f64>() <= RISK * 2f64.powi(own.len() as i32)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_lead_is_sure() {
        // The machine slows down fivefold meanwhile, which pairs of times do not mind.
        let default = Vec::from_iter((0..21).map(|round| 1. + f64::from(round) / 5.));
        let challenger = |losses: usize, share: f64| {
            let time = |(round, ms): (usize, &f64)| ms * if round < losses { 1.1 } else { share };
            Vec::from_iter(default.iter().enumerate().map(time))
        };
        // A coin loses at most 4 of 21 with a chance of 0.4%, and at most 5 with 1.3%.
        assert!(is_surely_less(&challenger(4, 0.95), &default));
        assert!(!is_surely_less(&challenger(5, 0.5), &default));
        assert!(!is_surely_less(&challenger(0, 0.99), &default));
        assert!(!is_surely_less(&[1.; 6], &[9.; 6]));
    }
}
