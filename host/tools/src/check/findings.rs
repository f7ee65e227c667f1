//! What checking a plugin found.

use std::fmt;

use tenon_ir::Graph;

/// The suite stops at this many faults, since the later ones tend to repeat the first.
const MAX_FINDINGS: usize = 10;

/// What the suite found.
#[derive(Clone, Debug, Default)]
pub struct Conformance {
    /// How many cases the plugin claimed.
    pub claimed: usize,
    /// How many it declined.
    pub declined: usize,
    /// Its faults.
    pub findings: Vec<Finding>,
    /// What could not be tried, and why.
    pub gaps: Vec<String>,
}

/// One fault of a plugin.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What went wrong.
    pub problem: String,
    /// A small graph that shows it, if one is needed.
    pub graph: Option<Graph>,
}

impl Conformance {
    /// Whether the plugin has no fault.
    pub fn passed(&self) -> bool {
        self.findings.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    /// Adds what was found in some other circumstance.
    pub(super) fn add(&mut self, other: Self, circumstance: &str) {
        (self.claimed, self.declined) =
            (self.claimed + other.claimed, self.declined + other.declined);
        for Finding { problem, graph } in other.findings {
            self.blame(format!("{circumstance}: {problem}"), graph.as_ref());
        }
        let gaps = other.gaps.into_iter().filter(|gap| !self.gaps.contains(gap));
        self.gaps.extend(Vec::from_iter(gaps.map(|gap| format!("{circumstance}: {gap}"))));
    }

    pub(super) fn blame(&mut self, problem: impl ToString, graph: Option<&Graph>) {
        self.findings.push(Finding { problem: problem.to_string(), graph: graph.cloned() });
    }
}

impl fmt::Display for Conformance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Finding { problem, graph } in &self.findings {
            writeln!(f, "fault: {problem}")?;
            let text = graph.as_ref().map(Graph::to_string).unwrap_or_default();
            text.lines().try_for_each(|line| writeln!(f, "    {line}"))?;
            writeln!(f)?;
        }
        self.gaps.iter().try_for_each(|gap| writeln!(f, "note: {gap}"))?;
        let (claimed, declined, faults) = (self.claimed, self.declined, self.findings.len());
        let stopped = if self.is_full() { ", at which the check stopped" } else { "" };
        writeln!(f, "cases: {claimed} claimed, {declined} declined; faults: {faults}{stopped}")
    }
}
