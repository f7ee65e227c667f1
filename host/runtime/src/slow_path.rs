//! Warns when much of a run is left to `reference`, whose kernels are plain and have one thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use tenon_ir::Graph;
use tenon_manager::REFERENCE;
use tenon_partition::{Report, work};

/// The target under which the warning is logged.
pub const SLOW_PATH: &str = "tenon::slow_path";

/// `reference` may have one part in this many of a run's work.
const TOLERATED_PARTS: u64 = 10;
/// This many operations are quick on any backend.
const NEGLIGIBLE: u64 = 10_000;
/// How many operators the warning names.
const NAMED: usize = 5;

/// The arithmetic of a stage, and the part of it that backends have declined.
#[derive(Default)]
pub struct Workload {
    total: u64,
    /// For each of the model's operators, its work on `reference` and the reasons.
    declined: BTreeMap<String, (u64, BTreeSet<String>)>,
}

impl Workload {
    /// That of a graph of regions. A node that the user has placed on `reference` has no reason.
    pub fn of(placed: &Graph, report: &Report) -> Self {
        let mut reasons = FxHashMap::<(&str, &str), Vec<String>>::default();
        for it in &report.declined {
            reasons
                .entry((&it.node, &it.op))
                .or_default()
                .push(format!("{}: {}", it.backend, it.reason));
        }
        let mut workload = Self::default();
        for region in placed.nodes() {
            let is_slow = region.region_backend().is_some_and(|backend| backend == REFERENCE);
            for graph in region.bodies[0].graph.with_bodies() {
                for node in graph.nodes().iter().filter(|node| node.bodies.is_empty()) {
                    // A custom operator's own kernel is no slow path.
                    let work = if node.definition.is_some() { 0 } else { work(graph, node) };
                    workload.total = workload.total.saturating_add(work);
                    if let Some(reasons) = reasons.get(&(node.name(), &node.op)).filter(|_| is_slow)
                    {
                        workload.decline(&node.origin.op, work, reasons);
                    }
                }
            }
        }
        workload
    }

    fn decline<'a>(&mut self, op: &str, work: u64, reasons: impl IntoIterator<Item = &'a String>) {
        let own = self.declined.entry(op.into()).or_default();
        own.0 = own.0.saturating_add(work);
        own.1.extend(reasons.into_iter().cloned());
    }

    /// Counts a stage that has run.
    pub fn add(&mut self, stage: &Self) {
        self.total = self.total.saturating_add(stage.total);
        stage.declined.iter().for_each(|(op, (work, reasons))| self.decline(op, *work, reasons));
    }

    /// Logs the warning for a whole run, if it deserves one and `given` is still empty.
    pub fn warn(&self, given: &OnceLock<String>) {
        let slow = self.declined.values().fold(0, |sum: u64, (work, _)| sum.saturating_add(*work));
        if slow <= NEGLIGIBLE.max(self.total / TOLERATED_PARTS) {
            return;
        }
        let mut operators = Vec::from_iter(&self.declined);
        operators.sort_by_key(|(_, (work, _))| std::cmp::Reverse(*work));
        let describe = |(op, (_, reasons)): &(&String, &(u64, BTreeSet<String>))| {
            format!(
                "\n  {op} ({})",
                Vec::from_iter(reasons.iter().take(NAMED).map(|it| &**it)).join("; ")
            )
        };
        let lines: String = operators.iter().take(NAMED).map(describe).collect();
        let share = 100. * slow as f64 / self.total as f64;
        let message = format!(
            "{share:.0}% of this model's work runs on `{REFERENCE}`, which is slow:{lines}"
        );
        if given.set(message.clone()).is_ok() {
            tracing::warn!(target: SLOW_PATH, "{message}");
        }
    }
}
