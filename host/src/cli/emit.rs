//! `tenon emit`: writes a model as a stand-alone source project.

use std::io::Write;
use std::path::PathBuf;

use tenon_formats::disk::OwnedFolder;
use tenon_manager::Registry;
use tenon_passes::{PassContext, specialize};
use tenon_runtime::order_inputs;
use tenon_tools::{build_project, emit, with_metadata, write_project};

use crate::error::Result;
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

    /// Replace files in the folder even if they were edited, or Tenon did not write them
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    passes: Passes,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open(registry)?;
        let (graph, files) = (&self.model.sized(&model.graph)?, &self.model.files(&model));
        let inputs = self.model.inputs(&model.graph)?;
        self.model
            .allow_fixed_inputs(graph, &specialize(graph, &order_inputs(graph, &inputs)?)?)?;
        let backend = self.loading.emitter(registry, self.backend)?;
        let passes = PassContext { ranges: self.model.ranges(), ..self.passes.context()? };
        let project = emit(graph, &inputs, &backend, &passes)?;
        let project = with_metadata(project, &model.metadata).map_err(|why| why.to_string())?;
        let folder =
            OwnedFolder { path: &self.out, writer: "emit", force: self.force, inputs: files };
        folder.replace(|draft| {
            write_project(&project, draft)?;
            if self.build { build_project(&project, draft) } else { Ok(()) }
        })?;
        for file in &project.files {
            writeln!(out, "{}", self.out.join(&*file.path).display())?;
        }
        Ok(())
    }
}
