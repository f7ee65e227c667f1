//! `tenon emit`: writes a model as a stand-alone source project.

use std::io::Write;
use std::path::PathBuf;

use tenon::passes::specialize;
use tenon::plugins::Registry;
use tenon::runtime::order_inputs;
use tenon::tools::{build_project, emit, write_project};

use crate::Result;
use crate::options::{Loading, Model, Passes};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// The backend whose source to write; it must take the whole model
    #[arg(long, value_name = "NAME")]
    backend: String,

    /// The project's folder: new, empty, or written by this command before
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Build the project too
    #[arg(long)]
    build: bool,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    passes: Passes,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let graph = self.model.open(registry)?.graph;
        let inputs = self.model.inputs(&graph)?;
        self.model
            .allow_fixed_inputs(&graph, &specialize(&graph, &order_inputs(&graph, &inputs)?)?)?;
        let backend = self.loading.inspect(registry, self.backend)?;
        let project = emit(&graph, &inputs, &backend, &self.passes.context()?)?;
        write_project(&project, &self.out)?;
        for file in &project.files {
            writeln!(out, "{}", self.out.join(&*file.path).display())?;
        }
        if self.build {
            build_project(&project, &self.out)?;
        }
        Ok(())
    }
}
