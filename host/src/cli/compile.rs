//! `tenon compile`: writes a model as a bundle.

use std::io::Write;
use std::path::PathBuf;

use tenon_manager::{Need, Registry};
use tenon_tools::compile;

use crate::error::Result;
use crate::options::{Model, Planning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// The bundle to write
    #[arg(short, long, value_name = "FILE.tenon")]
    pub output: PathBuf,

    #[command(flatten)]
    planning: Planning,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open_for(Some(&self.output), registry)?;
        let inputs = self.model.inputs(&model.graph)?;
        let (options, services) =
            self.planning.load((&model, self.model.ranges()), registry, Need::Run)?;
        let precision = self.planning.precision();
        let report =
            compile(&model, &inputs, options, (&services, precision.as_deref()), &self.output)?;
        Ok(writeln!(out, "{}\nwrote {}", report.summary(), self.output.display())?)
    }
}
