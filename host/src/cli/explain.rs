//! `tenon explain`: says where each node goes, and why.

use std::io::Write;

use tenon::plugins::{Need, Registry};
use tenon::tools::explain;

use crate::Result;
use crate::options::{Model, Planning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    planning: Planning,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let graph = self.model.open(registry)?;
        let inputs = self.model.inputs(&graph)?;
        let report =
            explain(graph, &inputs, self.planning.session_options(registry, Need::Inspect)?)?;
        let text = if self.json {
            serde_json::to_string_pretty(&report)? + "\n"
        } else {
            report.to_string()
        };
        Ok(out.write_all(text.as_bytes())?)
    }
}
