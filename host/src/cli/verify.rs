//! `tenon verify`: checks a model's results, and finds what is to blame for a mismatch.

use std::io::Write;
use std::path::PathBuf;

use tenon::files::read_npz;
use tenon::plugins::{Need, Registry};
use tenon::tools::verify;

use crate::Result;
use crate::options::{Model, Planning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// The right outputs [default: those of `reference`, with no rewrite made]
    #[arg(long, value_name = "OUT.npz")]
    expected: Option<PathBuf>,

    /// The largest relative error of a float output [default: 1e-4; 1e-2 for f16, 5e-2 for bf16]
    #[arg(long, value_name = "ERROR")]
    tolerance: Option<f64>,

    #[command(flatten)]
    planning: Planning,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open(registry)?;
        let inputs = self.model.inputs(&model.graph)?;
        let expected = self.expected.as_ref().map(read_npz).transpose()?;
        let (options, _) = self.planning.load(&model, registry, Need::Run)?;
        let verdict = verify(&model.graph, &inputs, expected.as_deref(), self.tolerance, options)?;
        for (name, difference) in &verdict.outputs {
            let judgement = if difference.is_within(self.tolerance) { "right" } else { "WRONG" };
            writeln!(out, "output `{name}`: {judgement}, {difference}")?;
        }
        let Some(culprit) = verdict.culprit else { return Ok(()) };
        writeln!(out, "{culprit}")?;
        Err("the outputs are not the expected ones".into())
    }
}
