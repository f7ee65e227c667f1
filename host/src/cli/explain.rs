//! `tenon explain`: says where each node goes, and why.

use std::io::Write;
use std::path::PathBuf;

use tenon_formats::write_atomically;
use tenon_manager::{Need, Registry};
use tenon_tools::{explain, explain_html};

use crate::error::Result;
use crate::options::{Model, Planning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Draw the graph on a self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    #[command(flatten)]
    planning: Planning,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open_for(self.html.as_deref(), registry)?;
        let inputs = self.model.inputs(&model.graph)?;
        let (options, _) =
            self.planning.load((&model, self.model.ranges()), registry, Need::Inspect)?;
        let report = explain(model.graph, &inputs, options)?;
        if let Some(path) = &self.html {
            let title = self.model.model.file_name().unwrap_or_default().to_string_lossy();
            let page = explain_html(&report, &title)?;
            write_atomically(path, |file| Ok(file.write_all(page.as_bytes())?))?;
        }
        let text = if self.json {
            serde_json::to_string_pretty(&report)? + "\n"
        } else if self.html.is_some() {
            report.summary() + "\n"
        } else {
            report.to_string()
        };
        Ok(out.write_all(text.as_bytes())?)
    }
}
