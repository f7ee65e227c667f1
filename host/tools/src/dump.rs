//! Writes each region as a model of its own, with its inputs and the outputs that it should give.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use tenon_formats::{Bundle, Recipe, name_constants, write_bundle, write_npz};
use tenon_ir::{Graph, Node, Tensor, text};
use tenon_manager::REFERENCE;
use tenon_ops::evaluate_graph;
use tenon_partition::drop_layouts;
use tenon_plugin_api::error;
use tenon_runtime::{Engine, Planner, Program, Result, SessionOptions, order_inputs};

use crate::values::Values;

/// Runs a model on `reference`, and writes a folder into `folder` for each region that a backend would
/// get. It gives their number. Nothing is compiled, so this works for a backend that crashes.
pub fn dump_regions(
    model: &Graph,
    inputs: &[(String, Tensor)],
    options: SessionOptions,
    folder: &Path,
) -> Result<usize> {
    let dumper = Dumper { planner: &Planner::new(model, options), folder, count: Cell::new(0) };
    Program::new(model.clone()).run_model(&dumper, &order_inputs(model, inputs)?)?;
    Ok(dumper.count.get())
}

struct Dumper<'a> {
    planner: &'a Planner,
    folder: &'a Path,
    count: Cell<usize>,
}

/// A graph of regions, and whether it has run. Of a loop, only the first turn is written.
type Stage = (Graph, Cell<bool>);

impl Engine for Dumper<'_> {
    type Plan = Stage;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, graph: Graph, _: &[Tensor]) -> Result<Stage> {
        Ok((self.planner.partition(graph)?.graph, Cell::new(false)))
    }

    fn run(&self, (graph, has_run): &Stage, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if has_run.replace(true) {
            return Ok(evaluate_graph(graph, inputs)?);
        }
        let mut values = Values::new(graph, inputs);
        for (position, region) in graph.nodes().iter().enumerate() {
            let operands = values.get(&region.inputs);
            values.compute_until(position + 1)?;
            if let Some(backend) = region.region_backend().filter(|name| name != REFERENCE) {
                self.write(&backend, region, operands, values.get(&region.outputs))?;
            }
            values.release_before(position + 1);
        }
        Ok(values.get(&graph.outputs))
    }
}

impl Dumper<'_> {
    fn write(
        &self,
        backend: &str,
        region: &Node,
        inputs: Vec<Tensor>,
        outputs: Vec<Tensor>,
    ) -> Result<()> {
        let folder =
            self.folder.join(format!("{:03}-{backend}", self.count.replace(self.count.get() + 1)));
        let mut graph = as_model(&region.bodies[0].graph);
        let write_text = |graph: &Graph| {
            fs::create_dir(&folder)?;
            fs::write(folder.join("outline.txt"), text::abridged(graph).to_string())
        };
        write_text(&graph).map_err(|why| error!("{}: {why}", folder.display()))?;
        let names = graph.inputs.iter().map(|&input| graph[input].name.to_string());
        write_npz(folder.join("inputs.npz"), &Vec::from_iter(names.zip(inputs)))?;
        let names = graph.output_names.iter().map(|name| name.to_string());
        write_npz(folder.join("expected.npz"), &Vec::from_iter(names.zip(outputs)))?;
        // Its own backend gets the nodes as they are, however little work they are.
        let recipe = Recipe {
            id: name_constants(&mut graph)?,
            backends: vec![(backend.into(), String::new())],
            rules: vec![format!("*={backend}")],
            disabled_passes: vec!["backend-rewrites".into()],
            ..Recipe::default()
        };
        Ok(write_bundle(
            &folder.join("model.tenon"),
            &Bundle { graph, metadata: Default::default(), recipe },
        )?)
    }
}

/// A region's body with nothing nested, no layouts, and distinct names for its inputs and outputs.
fn as_model(body: &Graph) -> Graph {
    let mut graph = body.clone();
    graph.inline(&|_| true);
    drop_layouts(&mut graph);
    graph.remove_unused_values();
    for (index, input) in graph.inputs.clone().into_iter().enumerate() {
        graph[input].name = format!("input{index}").into();
    }
    graph.output_names =
        (0..graph.outputs.len()).map(|index| format!("output{index}").into()).collect();
    graph
}
