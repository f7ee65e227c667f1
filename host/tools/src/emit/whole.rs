//! Makes a whole model one region, with plain inputs and outputs under the model's names.

use tenon_ir::{Def, Graph, Layout, Node, Origin, Table, ValueId};
use tenon_manager::Backend;
use tenon_ops::Builder;
use tenon_partition::as_one_region;
use tenon_passes::{Folder, PassContext, simplify};
use tenon_plugin_api::Operator;
use tenon_plugin_api::ops::{Identity, Reorder};
use tenon_runtime::Result;

/// The body of the region that `backend` is shown for a model in normal form.
pub fn region(mut graph: Graph, backend: &Backend, passes: &PassContext) -> Result<Graph> {
    simplify(&mut graph, passes, &Folder::default())?;
    compute_every_output(&mut graph)?;
    let outer = as_one_region(graph, backend, passes)?;
    let mut body = unwrap(&outer);
    make_edges_plain(&mut body);
    for (&input, &own) in outer.inputs.iter().zip(&body.inputs.clone()) {
        body[own].name = outer[input].name.clone();
    }
    for (name, &own) in outer.output_names.iter().zip(&body.outputs.clone()) {
        body[own].name = name.clone();
    }
    Ok(body)
}

/// Copies each output that is an input, a constant or a repeat.
fn compute_every_output(graph: &mut Graph) -> Result<()> {
    let mut seen = Table::<ValueId, bool>::default();
    for (index, output) in graph.outputs.clone().into_iter().enumerate() {
        if std::mem::replace(&mut seen[output], true) || graph.producer(output).is_none() {
            let origin = Origin::new(Identity::NAME, graph.output_names[index].clone());
            graph.outputs[index] = Builder::new(graph, origin).apply(Identity, &[output])?;
        }
    }
    Ok(())
}

/// The one region's body, with the outer graph's inputs and outputs in their order.
fn unwrap(outer: &Graph) -> Graph {
    let mut inner = Table::<ValueId, Option<ValueId>>::default();
    let mut body = outer.nodes().first().map_or_else(Graph::normal, |region| {
        let body = &region.bodies[0].graph;
        let own = body.inputs.iter().chain(&body.outputs);
        region
            .inputs
            .iter()
            .chain(&region.outputs)
            .zip(own)
            .for_each(|(&a, &b)| inner[a] = Some(b));
        body.clone()
    });
    let mut input =
        |&v: &ValueId| inner[v].unwrap_or_else(|| body.add_input("", outer[v].ty.clone()));
    body.inputs = outer.inputs.iter().map(&mut input).collect();
    body.outputs =
        outer.outputs.iter().map(|&v| inner[v].expect("each output is computed")).collect();
    body.output_names.clone_from(&outer.output_names);
    body
}

/// A boundary between regions can rename the same memory for free, but a program's own inputs
/// and outputs must have the model's shapes.
fn make_edges_plain(body: &mut Graph) {
    let nodes = body.take_nodes(0);
    for (index, input) in body.inputs.clone().into_iter().enumerate() {
        if let Some(plain) = plain_twin(body, input) {
            (body.inputs[index], body[plain].def) = (plain, Def::Input);
            body.push(Node::new(Reorder::NAME, [plain], [input]));
        }
    }
    nodes.into_iter().for_each(|node| _ = body.push(node));
    for (index, output) in body.outputs.clone().into_iter().enumerate() {
        if let Some(plain) = plain_twin(body, output) {
            body.outputs[index] = plain;
            body.push(Node::new(Reorder::NAME, [output], [plain]));
        }
    }
}

fn plain_twin(body: &mut Graph, value: ValueId) -> Option<ValueId> {
    (body[value].layout != Layout::plain()).then(|| body.add_value("", body[value].ty.clone()))
}
