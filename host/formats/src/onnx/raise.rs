//! Turns a graph in normal form back into ONNX's operators.

use tenon_ir::{Graph, Node, Table, Type, ValueId};
use tenon_ops::{AnyOp, Builder, Export, decode};
use tenon_plugin_api::{Result, error};

/// The general form that computes the same, with composites and regions inlined. Layouts do not
/// change values, so they are dropped.
pub fn raise(normal: &Graph) -> Result<Graph> {
    let mut general = Graph::general(Export::OPSET);
    let input = |&id: &ValueId| general.add_input(normal[id].name.clone(), normal[id].ty.clone());
    let inputs: Vec<_> = normal.inputs.iter().map(input).collect();
    general.outputs = append(&mut general, normal, &inputs)?;
    general.output_names.clone_from(&normal.output_names);
    Ok(general)
}

/// Appends what `normal` computes from `inputs`, and gives its outputs.
fn append(general: &mut Graph, normal: &Graph, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
    let mut raised = Table::<ValueId, Option<ValueId>>::default();
    normal.inputs.iter().zip(inputs).for_each(|(&own, &input)| raised[own] = Some(input));
    for node in normal.nodes() {
        let operands = read(general, normal, &mut raised, &node.inputs);
        let results = match node.bodies.first() {
            Some(body) => append(general, &body.graph, &operands)?,
            None => append_node(general, normal, node, operands)
                .map_err(|error| error.context(&node.origin))?,
        };
        node.outputs.iter().zip(results).for_each(|(&own, result)| raised[own] = Some(result));
    }
    Ok(read(general, normal, &mut raised, &normal.outputs))
}

fn read(
    general: &mut Graph,
    normal: &Graph,
    raised: &mut Table<ValueId, Option<ValueId>>,
    values: &[ValueId],
) -> Vec<ValueId> {
    let read = |&id: &ValueId| {
        *raised[id].get_or_insert_with(|| {
            let tensor = normal.constant(id).expect("producers come first");
            general.add_constant(normal[id].name.clone(), tensor.clone())
        })
    };
    values.iter().map(read).collect()
}

fn append_node(
    general: &mut Graph,
    normal: &Graph,
    node: &Node,
    mut operands: Vec<ValueId>,
) -> Result<Vec<ValueId>> {
    if node.definition.is_some() {
        let (outputs, mut node) = (add_outputs(general, normal, node), node.clone());
        for position in tenon_ops::Arrangement::take(&mut node.attrs)?.absent {
            operands.insert(position.min(operands.len()), general.add_value("", Type::Unknown));
        }
        general.push(Node { inputs: operands, outputs: outputs.clone(), ..node });
        return Ok(outputs);
    }
    let op = decode(&node.op, &node.attrs)?;
    let types: Vec<_> = node.inputs.iter().map(|&input| normal.ty(input)).collect();
    let Some(Export { op, attrs, constants, .. }) = op.to_onnx(&types)? else {
        return append(general, &decomposition(normal, node, &*op)?, &operands);
    };
    for (position, tensor) in constants {
        let operand = match tensor {
            Some(tensor) => general.add_constant("", tensor),
            None => general.add_value("", Type::Unknown),
        };
        operands.insert(position, operand);
    }
    let outputs = add_outputs(general, normal, node);
    let origin = node.origin.clone();
    general.push(Node { attrs, origin, ..Node::new(op, operands, outputs.clone()) });
    Ok(outputs)
}

fn add_outputs(general: &mut Graph, normal: &Graph, node: &Node) -> Vec<ValueId> {
    let output = |&id: &ValueId| general.add_value(normal[id].name.clone(), normal[id].ty.clone());
    node.outputs.iter().map(output).collect()
}

/// One node as a graph of simpler ones.
fn decomposition(normal: &Graph, node: &Node, op: &dyn AnyOp) -> Result<Graph> {
    let mut graph = Graph::normal();
    let inputs: Vec<_> =
        node.inputs.iter().map(|&id| graph.add_input("", normal[id].ty.clone())).collect();
    let outputs = op.decomposition(&mut Builder::new(&mut graph, node.origin.clone()), &inputs)?;
    graph.outputs = outputs.ok_or_else(|| error!("ONNX has no such operator"))?;
    Ok(graph)
}
