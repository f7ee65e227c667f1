//! Tries a backend's extension `tenon.in-place`: an output is bound to the memory of an input.

use fastrand::Rng;
use tenon_ir::{DType, Graph};
use tenon_ops::evaluate_graph;
use tenon_plugin_api::Result;
use tenon_runtime::{BoundOutput, Session};

use super::data::{inputs_of, judge};

/// Compares with `reference`, for each pair of an input and an output that have one type.
pub fn check(session: &Session, graph: &Graph, precision: Option<DType>) -> Result<()> {
    let inputs = inputs_of(graph, &mut Rng::with_seed(4))?;
    let expected = evaluate_graph(graph, &inputs)?;
    let named =
        Vec::from_iter(graph.inputs.iter().map(|&input| &*graph[input].name).zip(inputs.clone()));
    for (position, (output, expected)) in graph.output_names.iter().zip(expected).enumerate() {
        for index in (0..named.len()).filter(|&index| named[index].1.ty() == expected.ty()) {
            let mut others = named.clone();
            let (input, tensor) = others.remove(index);
            let mut state = [BoundOutput::state(input, &**output, tensor)];
            let mut got = Vec::from_iter(
                session.run_into(&others, &mut state, &|| false)?.into_iter().map(|it| it.1),
            );
            got.insert(position, state[0].tensor.clone());
            judge(graph, &inputs, &got, precision).map_err(|error| {
                error.context(format_args!("with `{output}` in the memory of `{input}`"))
            })?;
        }
    }
    Ok(())
}
