//! What a run of the pipeline found, as data, as a table and as a page.

use std::fmt;

use serde::{Deserialize, Serialize};
use tenon_plugin_api::Result;
use tenon_tools::page;

/// The version of `report.json`.
const VERSION: u32 = 1;

/// A run of the pipeline.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    version: u32,
    /// Whether every stage ran and kept its limits.
    pub success: bool,
    /// Why not.
    pub failure: Option<Failure>,
    /// The stages that were begun, in order.
    pub stages: Vec<Stage>,
}

/// Why a run stopped.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The stage.
    pub stage: String,
    /// What went wrong in it.
    pub cause: String,
}

/// One stage, or one tool of the stage `optimise`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// Its name.
    pub name: String,
    /// How it ended.
    pub status: Status,
    /// Whether all its results came from the workspace.
    pub cached: bool,
    /// How long it took in this run.
    pub duration_s: f64,
    /// The backends that it was given.
    pub backends: Vec<String>,
    /// For `quantise`, the mode of its plan.
    pub mode: Option<String>,
    /// What was measured.
    #[serde(flatten)]
    pub figures: Figures,
    /// The tensors that were tracked, producers first.
    pub tracked: Vec<Tracked>,
}

/// How a stage ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It has no outputs to check.
    Done,
    /// It kept its limits.
    Passed,
    /// It was measured, and its limits are left to the distilling after it.
    Measured,
    /// It was built, and not run.
    Unchecked,
    /// It missed a limit, or could not be finished.
    Failed,
}

/// The measurements of a stage's model. One that does not apply is `None`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The largest relative error of any output on any sample.
    pub error: Option<f64>,
    /// The share of the labels that it gets right.
    pub accuracy: Option<f64>,
    /// The mean cosine between the rows of its first output and the golden ones.
    pub cosine: Option<f64>,
    /// A language model's perplexity on the samples.
    pub perplexity: Option<f64>,
    /// The median of warm runs.
    pub latency_ms: Option<f64>,
    /// The size of its ONNX files, or of what was built.
    pub size_bytes: Option<u64>,
    /// Those of its convolutions and matrix products, in one run.
    pub multiply_adds: Option<u64>,
    /// Those of them whose operands are both quantised.
    pub int8_multiply_adds: Option<u64>,
}

/// How far one tensor is from the original model's.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Tracked {
    /// Its name.
    pub tensor: String,
    /// The node that computes it.
    pub node: String,
    /// Its relative error, or `None` if pruning has changed its shape.
    pub error: Option<f64>,
    /// By how much that exceeds the error of every tracked tensor that it comes from.
    pub added: f64,
}

impl Report {
    pub(crate) fn new(stages: Vec<Stage>, failure: Option<Failure>) -> Self {
        Self { version: VERSION, success: failure.is_none(), failure, stages }
    }

    /// A self-contained page, with plots of error and latency by stage.
    pub(crate) fn to_html(&self) -> Result<String> {
        page(include_str!("report.html"), self)
    }
}

impl Stage {
    pub(crate) fn new(name: &str) -> Self {
        let (backends, figures, tracked) = Default::default();
        Self {
            name: name.into(),
            status: Status::Failed,
            cached: true,
            duration_s: 0.,
            backends,
            mode: None,
            figures,
            tracked,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // One column has the measure that suits the task.
        let (quality, measure): (_, fn(&Figures) -> Option<String>) = match self.stages.first() {
            Some(Stage { figures: Figures { perplexity: Some(_), .. }, .. }) => {
                ("perplexity", |it| it.perplexity.map(|it| format!("{:.3}", it.min(1e9))))
            }
            Some(Stage { figures: Figures { accuracy: Some(_), .. }, .. }) => {
                ("accuracy", |it| it.accuracy.map(|share| format!("{:.2}%", share * 100.)))
            }
            _ => ("cosine", |it| it.cosine.map(|it| format!("{it:.5}"))),
        };
        let headings =
            ["stage", "status", "time", "error", quality, "latency", "size", "multiply-adds"];
        let row = |f: &mut fmt::Formatter, cells: [String; 8]| {
            let figures: String = cells[2..].iter().map(|cell| format!("{cell:>14}")).collect();
            writeln!(f, "{}", format!("{:9} {:9}{figures}", cells[0], cells[1]).trim_end())
        };
        row(f, headings.map(String::from))?;
        for Stage { name, status, cached, duration_s, figures, .. } in &self.stages {
            let cells = [
                Some(name.clone()),
                Some(format!("{status:?}").to_lowercase()),
                Some(if *cached { "cached".into() } else { format!("{duration_s:.1} s") }),
                figures.error.map(|error| format!("{error:.1e}")),
                measure(figures),
                figures.latency_ms.map(|ms| format!("{ms:.3} ms")),
                figures.size_bytes.map(|bytes| scaled(bytes) + "B"),
                figures.multiply_adds.map(|count| scaled(count).trim_end().into()),
            ];
            row(f, cells.map(Option::unwrap_or_default))?;
        }
        for Stage { name, mode, tracked, .. } in &self.stages {
            if let Some(mode) = mode {
                writeln!(f, "{name}: the mode is `{mode}`")?;
            }
            let most = tracked
                .iter()
                .filter(|it| it.added > 0.)
                .max_by(|a, b| a.added.total_cmp(&b.added));
            if let Some(Tracked { tensor, node, added, .. }) = most {
                writeln!(
                    f,
                    "{name}: most error enters at `{tensor}`, from node `{node}` (+{added:.1e})"
                )?;
            }
        }
        Ok(())
    }
}

fn scaled(count: u64) -> String {
    let power = (count.max(1).ilog10() / 3).min(4);
    let digits = usize::from(power > 0);
    let prefix = ["", "k", "M", "G", "T"][power as usize];
    format!("{:.digits$} {prefix}", count as f64 / 1e3f64.powi(power as i32))
}
