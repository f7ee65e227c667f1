//! Infers and checks the types of a whole graph.

use tenon_ir::{Faults, Graph, NodeId, TensorType, Type};
use tenon_plugin_api::{Result, ensure, error};

use super::hinted_operator;

/// Gives each untyped value of a graph in normal form its type, checks all others against their
/// operators, and then [verifies](tenon_ir::verify) the structure.
pub fn infer_types(graph: &mut Graph) -> Result<(), Faults> {
    if graph.opset.is_none() {
        infer_nodes(graph).into_result()?;
    }
    tenon_ir::verify(graph)
}

fn infer_nodes(graph: &mut Graph) -> Faults {
    let mut faults = Vec::new();
    for id in graph.node_ids() {
        if let Err(error) = infer_node(graph, id) {
            faults.push(format!("{}: {error}", graph[id].origin));
        }
    }
    Faults(faults)
}

fn infer_node(graph: &mut Graph, id: NodeId) -> Result<()> {
    let types = graph[id].inputs.iter().map(|&input| graph[input].ty.hint().cloned());
    // An untyped operand is its producer's fault, which is reported there or by the verifier.
    let Some(inputs) = types.collect::<Option<Vec<_>>>() else { return Ok(()) };
    inputs.iter().try_for_each(TensorType::check_limits)?;
    let node = &mut graph[id];
    let results = match node.bodies.first_mut() {
        Some(body) => infer_body(&mut body.graph, inputs)?,
        None => hinted_operator(node)?.output_types(&inputs.iter().collect::<Vec<_>>())?,
    };
    let outputs = node.outputs.clone();
    ensure!(
        outputs.len() == results.len(),
        "gives {} results, not {}",
        results.len(),
        outputs.len()
    );
    outputs.into_iter().zip(results).try_for_each(|(output, ty)| settle(&mut graph[output].ty, ty))
}

fn infer_body(body: &mut Graph, inputs: Vec<TensorType>) -> Result<Vec<TensorType>> {
    let (takes, given) = (body.inputs.len(), inputs.len());
    ensure!(takes == given, "its body takes {takes} inputs, not {given}");
    for (input, ty) in body.inputs.clone().into_iter().zip(inputs) {
        settle(&mut body[input].ty, ty)?;
    }
    infer_nodes(body).into_result()?;
    let types = body.outputs.iter().map(|&output| body[output].ty.hint().cloned());
    types.collect::<Option<_>>().ok_or_else(|| error!("an output of its body has no type"))
}

fn settle(declared: &mut Type, inferred: TensorType) -> Result<()> {
    if declared.hint() == Some(&inferred) {
        return Ok(());
    }
    ensure!(declared.admits(&inferred), "a value is {inferred}, but is declared as {declared}");
    *declared = inferred.into();
    Ok(())
}
