//! Gathers one report from the stages and lone nodes that a run goes through.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Name, Node};
use tenon_partition::{Declined, Policy, RegionReport, Report};

use crate::planner::{owner_on_host, why_on_host};

/// A report in the making. What a loop runs many times is listed once.
#[derive(Default)]
pub struct Reports {
    /// The report so far.
    pub report: Report,
    /// The stages so far, by address. Holding each keeps its address from being used again.
    stages: FxHashMap<*const Report, Arc<Report>>,
    nodes: FxHashSet<Name>,
}

impl Reports {
    /// Adds a stage.
    pub fn add_stage(&mut self, stage: &Arc<Report>) {
        if self.stages.insert(Arc::as_ptr(stage), stage.clone()).is_none() {
            self.report.append(Report::clone(stage));
        }
    }

    /// Adds a node that the host runs by itself.
    pub fn add_node(&mut self, node: &Node, policy: &Policy) {
        if !self.nodes.insert(node.name().into()) {
            return;
        }
        self.report.declined.extend(policy.backends.iter().map(|backend| Declined {
            node: node.name().into(),
            op: node.op.to_string(),
            backend: backend.name().into(),
            reason: why_on_host(node).into(),
        }));
        self.report.regions.push(RegionReport {
            id: self.report.regions.len(),
            backend: owner_on_host(node).into(),
            ops: vec![node.op.to_string()],
            nodes: vec![node.name().into()],
            work: vec![0],
            results: Vec::new(),
            producers: vec![Vec::new()],
            patterns: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        });
    }
}
