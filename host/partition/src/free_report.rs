//! What `tenon explain` says about the plan for other sizes than those of its inputs.

use std::fmt;

use serde::Serialize;
use tenon_ir::Symbols;
use tenon_plugin_api::sizes::Notation;

use crate::report::{RegionReport, Report};

/// The plan that a session makes once a model's free sizes have changed.
#[derive(Clone, Debug, Serialize)]
pub struct FreeReport {
    /// The conditions under which it holds, in Python's notation.
    pub guards: Vec<String>,
    /// Its regions, whose types hold expressions.
    pub regions: Vec<RegionReport>,
    /// Whether the model goes on after these, in stages whose sizes depend on its data.
    pub has_later_stages: bool,
}

impl FreeReport {
    /// The report on a placed stage with these symbols.
    pub fn new(placed: Report, symbols: &Symbols, has_later_stages: bool) -> Self {
        let guards = symbols.guards(Notation::python(&symbols.names()));
        Self { guards, regions: placed.regions, has_later_stages }
    }
}

impl fmt::Display for FreeReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let part = if self.has_later_stages { ", in the first stage" } else { "" };
        writeln!(f, "\nat other sizes{part}")?;
        self.guards.iter().try_for_each(|guard| writeln!(f, "  if   {guard}"))?;
        for region in &self.regions {
            writeln!(f, "  region {} on {}", region.id, region.backend)?;
            region.inputs.iter().try_for_each(|input| writeln!(f, "    in   {input}"))?;
            region.outputs.iter().try_for_each(|output| writeln!(f, "    out  {output}"))?;
        }
        Ok(())
    }
}
