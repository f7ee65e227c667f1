//! Checks the graph that `emit` shows to a backend: its guards alone must keep it right, even where a
//! free axis is 1.

use tenon_ir::{Graph, Symbols, Tensor, Type};
use tenon_ops::{Recheck, evaluate_graph};
use tenon_passes::freedom::{Freedom, InputAxis};
use tenon_passes::{Folder, PassContext, simplify, specialize_freely};
use tenon_runtime::order_inputs;

use crate::check::Request;
use crate::compare::Tolerance;
use crate::{Outcome, Verdict};

/// Frees every axis of the `example`, and says at how many of the `others` it compared the result.
pub fn check(
    model: &Graph,
    example: &Request,
    others: &[Request],
    tolerance: Tolerance,
) -> Result<usize, Outcome> {
    let mut model = model.clone();
    model.inputs.clone().into_iter().for_each(|input| model[input].ty = Type::Unknown);
    let Some((graph, symbols)) = generalise(&model, example) else { return Ok(0) };
    let (mut recheck, mut compared) = (Recheck::default(), 0);
    recheck.add(&graph);
    for (index, request) in others.iter().enumerate() {
        let wrong = |how: String| {
            Outcome::failure(
                Verdict::Wrong,
                format!("in request {index}, the graph for `emit` {how}"),
            )
        };
        let Ok(inputs) = order_inputs(&model, &request.inputs) else { continue };
        let Some(sizes) = sizes_of(&graph, &symbols, &inputs) else { continue };
        recheck.check(&sizes).map_err(|why| wrong(format!("has no guard against this: {why}")))?;
        let (Ok(outputs), Some(expected)) =
            (evaluate_graph(&graph.at(&sizes), &inputs), &request.expected)
        else {
            continue;
        };
        let outputs =
            Vec::from_iter(graph.output_names.iter().map(ToString::to_string).zip(outputs));
        tolerance.compare(&outputs, expected, &request.bounds).map_err(wrong)?;
        compared += 1;
    }
    Ok(compared)
}

/// There is none if the model has several stages, or if an input's contents are built in.
fn generalise(model: &Graph, example: &Request) -> Option<(Graph, Symbols)> {
    let inputs = order_inputs(model, &example.inputs).ok()?;
    let long_axes = |(input, tensor): (usize, &Tensor)| {
        let axes = (0..tensor.shape().len()).filter(|&axis| tensor.shape()[axis] > 1);
        Vec::from_iter(axes.map(|axis| InputAxis { input, axis }))
    };
    let axes = Vec::from_iter(inputs.iter().enumerate().flat_map(long_axes));
    let freedom = Freedom::of_axes(Symbols::allowing_unit_axes(), model, &inputs, &axes);
    let (mut graph, freedom) = specialize_freely(model, &inputs, &freedom).ok()?;
    simplify(&mut graph, &PassContext::default(), &Folder::default()).ok()?;
    (graph.inputs.len() == inputs.len()).then(|| (graph, freedom.symbols().clone()))
}

/// The values of the symbols, if emitted code would take these inputs.
fn sizes_of(graph: &Graph, symbols: &Symbols, inputs: &[Tensor]) -> Option<Vec<i64>> {
    let (mut values, given) = (symbols.hints(), || graph.inputs.iter().zip(inputs));
    for (size, &number) in
        given().flat_map(|(&it, tensor)| graph.sizes(it).into_iter().zip(tensor.shape()))
    {
        size.as_symbol().into_iter().for_each(|symbol| values[symbol] = number as i64);
    }
    let fits = |(&input, tensor): (&tenon_ir::ValueId, &Tensor)| {
        graph[input].ty.at(&values).hint() == Some(tensor.ty())
    };
    (symbols.admit(&values) && given().all(fits)).then(|| values.clone())
}
