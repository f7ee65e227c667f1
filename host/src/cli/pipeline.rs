//! `tenon pipeline`: runs a pipeline file, and prints its report.

use std::io::Write;
use std::path::PathBuf;

use tenon_manager::Registry;
use tenon_pipeline::Failure;

use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline file
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,

    #[command(flatten)]
    options: tenon_pipeline::Options,
}

impl Args {
    pub fn run(self, registry: Registry, out: &mut dyn Write) -> Result {
        let report = tenon_pipeline::run(&self.file, &self.options, registry)?;
        write!(out, "{report}")?;
        match report.failure {
            Some(Failure { stage, cause, .. }) => {
                Err(format!("stage `{stage}` failed: {cause}").into())
            }
            None => Ok(()),
        }
    }
}
