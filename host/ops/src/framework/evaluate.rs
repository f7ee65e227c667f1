//! Runs plain kernels on whole tensors, for constant expressions and as the oracle of tests.

use tenon_ir::{Graph, Node, Size, Table, Tensor, ValueId};
use tenon_plugin_api::abi::Key;
use tenon_plugin_api::ops::{Reshape, Transpose};
use tenon_plugin_api::{Operator, Result, ensure, error};

use super::{AnyOp, Item, Lowering, Values, View, ViewMut, definition, operator};

/// The results of one node in normal form. Their keys derive from the operands', so evaluating it
/// again finds the weights that were packed the first time.
pub fn evaluate_node(node: &Node, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    match (node.bodies.first(), node.as_op::<Reshape>(), inputs) {
        (Some(body), ..) => evaluate_graph(&body.graph, inputs),
        (_, Some(op), [input]) => Ok(vec![input.reshaped(op.shape)?]),
        _ => run_kernel(node, inputs).map_err(|error| error.context(&node.origin)),
    }
}

/// The results of an operator's plain kernel.
pub(super) fn compute(op: &dyn AnyOp, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let types = op.output_types(&inputs.iter().map(Tensor::ty).collect::<Vec<_>>())?;
    let aligned = inputs.iter().map(Tensor::aligned).collect::<Result<Vec<_>>>()?;
    let mut outputs = types.iter().cloned().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
    let views = types.iter().zip(&mut outputs).map(|(ty, output)| ViewMut {
        ty,
        bytes: output.bytes_mut().expect("a new tensor is not shared"),
    });
    op.compute(&aligned.iter().map(View::new).collect::<Vec<_>>(), &mut views.collect::<Vec<_>>())?;
    Ok(outputs)
}

fn run_kernel(node: &Node, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (outputs, recipe) = (compute(&*operator(node)?, inputs)?, recipe(node, inputs));
    let keyed =
        |(index, output): (usize, Tensor)| output.with_key(Tensor::derive_key((recipe, index)));
    Ok(outputs.into_iter().enumerate().map(keyed).collect())
}

/// Names the results of a node that has no bodies, on these operands.
pub fn recipe(node: &Node, inputs: &[Tensor]) -> Key {
    let operands: Vec<_> = inputs.iter().map(|input| (input.ty(), input.key())).collect();
    let identity = definition(node).map(|definition| definition.identity());
    Tensor::derive_key((&node.op, identity, node.all_attrs(Size::pin), operands))
}

/// The outputs of a graph in normal form. Layouts do not change values, so they are ignored.
pub fn evaluate_graph(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let wanted = graph.inputs.iter().map(|&input| graph.ty(input));
    ensure!(wanted.eq(inputs.iter().map(Tensor::ty)), "the graph does not take {inputs:?}");
    let mut uses = graph.use_counts();
    let mut held = Table::<ValueId, Option<Tensor>>::default();
    let mut read = |held: &mut Table<_, Option<Tensor>>, values: &[ValueId]| {
        let take = |&value: &ValueId| {
            uses[value] -= 1;
            let tensor = if uses[value] == 0 { held[value].take() } else { held[value].clone() };
            tensor.or_else(|| graph.constant(value).cloned())
        };
        values.iter().map(take).collect::<Option<Vec<_>>>().expect("producers come first")
    };
    graph.inputs.iter().zip(inputs).for_each(|(&id, input)| held[id] = Some(input.clone()));
    for node in graph.nodes() {
        let results = evaluate_node(node, &read(&mut held, &node.inputs))?;
        node.outputs.iter().zip(results).for_each(|(&id, result)| held[id] = Some(result));
    }
    Ok(read(&mut held, &graph.outputs))
}

/// The results of one ONNX node that has no bodies. `turn` counts the times that it has run before
/// in this run of the model, so that a seeded random operator in a loop does not repeat itself.
pub fn evaluate_onnx_node(
    node: &Node,
    opset: u32,
    inputs: &[Item<Tensor>],
    turn: u64,
) -> Result<Vec<Item<Tensor>>> {
    let (graph, results) = lower_alone(node, opset, inputs, Values::for_turn(turn))?;
    let mut tensors = evaluate_graph(&graph, &[])?.into_iter();
    Ok(results.iter().map(|item| item.map(|_| tensors.next().expect("one for each"))).collect())
}

/// One ONNX node as a graph with no inputs, whose outputs are the tensors in the node's results.
pub fn lower_on_constants(
    node: &Node,
    opset: u32,
    inputs: &[Item<Tensor>],
) -> Result<(Graph, Vec<Item>)> {
    lower_alone(node, opset, inputs, Values::default())
}

fn lower_alone(
    node: &Node,
    opset: u32,
    inputs: &[Item<Tensor>],
    mut values: Values,
) -> Result<(Graph, Vec<Item>)> {
    let mut graph = Graph::normal();
    let mut constant = |tensor: &Tensor| graph.add_constant("", tensor.clone());
    let inputs: Vec<_> = inputs.iter().map(|input| input.map(&mut constant)).collect();
    let results = Lowering::lower(&mut graph, &mut values, node, opset, &inputs)?;
    let results = results.ok_or_else(|| error!("{}: an operand is not known", node.origin))?;
    graph.outputs = results.iter().flat_map(Item::tensors).copied().collect();
    graph.remove_dead_nodes();
    Ok((graph, results))
}

/// A tensor with its axes in the order `perm`.
pub fn permute(tensor: &Tensor, perm: &[usize]) -> Result<Tensor> {
    let attrs = Transpose { perm: perm.into() }.to_attrs();
    let node = Node { attrs, ..Node::new(Transpose::NAME, [], []) };
    Ok(run_kernel(&node, std::slice::from_ref(tensor))?.remove(0))
}
