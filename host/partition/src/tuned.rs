//! The measurements behind a tuned placement.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What tuning found for one plan.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Tuned {
    /// Each stretch of the model, with its time on each backend.
    pub parts: Vec<Measurement>,
    /// The whole plan, with each backend first and as the covers that mix them.
    pub whole: Measurement,
    /// The backend that this gives each of the model's nodes.
    pub preferences: BTreeMap<String, String>,
    /// The milliseconds of each node's kernels in the chosen plan.
    pub node_ms: BTreeMap<String, f64>,
}

/// The candidates for some consecutive nodes.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Measurement {
    /// The first node.
    pub first: String,
    /// The last node.
    pub last: String,
    /// The milliseconds of each candidate.
    pub ms: BTreeMap<String, f64>,
    /// The milliseconds that changing backends after the last node takes.
    pub boundary_ms: f64,
    /// The candidate that is used.
    pub chosen: String,
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let times: Vec<_> = self.ms.iter().map(|(name, ms)| format!("{name} {ms:.3} ms")).collect();
        write!(f, "`{}` to `{}` on {}: {}", self.first, self.last, self.chosen, times.join(", "))
    }
}

impl fmt::Display for Tuned {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "\nmeasured, whole\n  {}\nin parts", self.whole)?;
        self.parts
            .iter()
            .try_for_each(|it| writeln!(f, "  {it}; a boundary {:.3} ms", it.boundary_ms))
    }
}
