//! The conformance suite: tries everything that a plugin claims, in a child process whose memory is
//! watched.

mod backend;
mod cases;
mod data;
mod graft;
mod operator;
mod uses;

use std::fmt;
use std::time::Duration;

use tenon_ir::Graph;

use crate::plugins::{Isolate, Kind, Need, Plugin, Result, Services};

/// The suite stops at this many faults, since the later ones tend to repeat the first.
const MAX_FINDINGS: usize = 10;

/// How a plugin is checked.
#[derive(Clone, Debug, Default)]
pub struct CheckOptions {
    /// A backend's options, each as `BACKEND.KEY=VALUE`.
    pub options: Vec<String>,
    /// Stop once a backend has claimed this many of the cases, taken in a seeded random order.
    pub sample: Option<usize>,
    /// How long one call may take, in place of the manifest's `timeout`.
    pub timeout: Option<Duration>,
}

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

/// Checks a plugin against `reference`, or an operator against its decomposition. The error says
/// why it could not be loaded.
pub fn check_plugin(plugin: &Plugin, options: &CheckOptions) -> Result<Conformance> {
    let plugin = plugin.clone().isolated(Isolate { timeout: options.timeout, watch_memory: true });
    let mut found = Conformance::default();
    match plugin.manifest()?.plugin.kind {
        Kind::Backend => {
            let backend = plugin.backend(&options.options, &Services::new(2), Need::Run)?;
            backend::check(&backend, options.sample, &mut found);
        }
        Kind::Operators => {
            plugin.operators()?.iter().for_each(|it| operator::check(it, &mut found))
        }
    }
    Ok(found)
}

impl Conformance {
    /// Whether the plugin has no fault.
    pub fn passed(&self) -> bool {
        self.findings.is_empty()
    }

    fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    fn blame(&mut self, problem: impl ToString, graph: Option<&Graph>) {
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
