//! `tenon opt`: runs passes, and writes the graph as text or ONNX.

use std::io::Write;
use std::path::{Path, PathBuf};

use tenon_formats::disk::{is_same_file, refuse_input};
use tenon_formats::{Format, onnx, write_text};
use tenon_ir::Graph;
use tenon_ir::text::abridged;
use tenon_manager::{Need, Registry};
use tenon_passes::{Folder, PassContext, specialize};
use tenon_runtime::order_inputs;

use crate::error::Result;
use crate::options::{Model, Planning, pass_names};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,

    /// The passes, in order [default: those of --opt-level that suit the graph's form]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = pass_names())]
    passes: Option<Vec<String>>,

    /// Write here: ONNX if the name ends in .onnx, or else text [default: text on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    planning: Planning,
}

fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("onnx"))
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let model = self.model.open(registry)?;
        self.output.iter().try_for_each(|output| self.check_output(output, &model))?;
        let (options, _) =
            self.planning.load((&model, self.model.ranges()), registry, Need::Inspect)?;
        let mut graph = model.graph;
        if self.model.has_inputs() {
            graph = self.specialize(&graph)?;
        }
        let (cx, folder) = (&options.passes, &Folder::default());
        match &self.passes {
            None => tenon_passes::simplify(&mut graph, cx, folder)?,
            Some(names) => {
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                // Placement passes hand side tables to each other, so neighbours run as one.
                let places = |name: &str| tenon_partition::PASSES.contains(&name);
                for run in names.chunk_by(|a, b| places(a) && places(b)) {
                    graph = match tenon_passes::PASSES.iter().find(|pass| pass.name == run[0]) {
                        Some(pass) => self.apply(pass, graph, cx)?,
                        None => tenon_partition::run_passes(
                            self.normal(graph)?,
                            run,
                            &options.policy,
                            cx,
                        )?,
                    };
                }
            }
        }
        match &self.output {
            Some(path) if is_onnx(path) => onnx::export(&graph, &model.metadata, path)?,
            Some(path) => write_text(&graph, &model.metadata, path)?,
            None => out.write_all(abridged(&graph).to_string().as_bytes())?,
        }
        Ok(())
    }

    /// The only input that may be replaced is an ONNX model, by ONNX.
    fn check_output(&self, output: &Path, model: &tenon_formats::Model) -> Result {
        let is_in_place = is_same_file(output, &self.model.model);
        if is_in_place && is_onnx(output) && model.format == Format::Onnx {
            return Ok(());
        }
        refuse_input(output, self.model.files(model))?;
        if is_onnx(output) {
            refuse_input(&onnx::weights_file(output), self.model.files(model))?;
        }
        Ok(())
    }

    fn apply(&self, pass: &tenon_passes::Pass, graph: Graph, cx: &PassContext) -> Result<Graph> {
        let mut graph = if pass.general { graph } else { self.normal(graph)? };
        if cx.is_enabled(pass.name) {
            pass.run(&mut graph, cx, &Folder::default())?;
        }
        Ok(graph)
    }

    /// The graph in normal form, for a pass that needs it. Sizes are never guessed here, since the
    /// result would hold them.
    fn normal(&self, graph: Graph) -> Result<Graph> {
        let mut inputs = graph.inputs.iter().map(|&input| &graph[input]);
        match inputs.find(|input| input.ty.as_static().is_none()) {
            _ if graph.opset.is_none() => Ok(graph),
            Some(free) => {
                let (name, ty) = (&free.name, &free.ty);
                Err(format!("these passes need static shapes, and input `{name}` is {ty}: give --shape or --inputs").into())
            }
            None => self.specialize(&graph),
        }
    }

    fn specialize(&self, graph: &Graph) -> Result<Graph> {
        let normal = specialize(graph, &order_inputs(graph, &self.model.inputs(graph)?)?)?;
        self.model.allow_fixed_inputs(graph, &normal)?;
        Ok(normal)
    }
}
