//! Tries a backend's extension `tenon.sizes`: one session runs a case at growing sizes.

use std::collections::BTreeSet;

use fastrand::Rng;
use tenon_ir::{Graph, Tensor, Type};
use tenon_manager::Backend;
use tenon_ops::evaluate_graph;
use tenon_partition::Policy;
use tenon_passes::specialize;
use tenon_plugin_api::Result;
use tenon_runtime::{Session, SessionOptions};

use super::data::{inputs_of, judge};
use crate::verify::reduced_precision;

/// What is added to the sizes in each run. The second makes the template, and the others bind it to
/// sizes on both sides of its hints.
const GROWTHS: [usize; 4] = [0, 2, 1, 9];

/// Compares the backend with `reference`, on a graph in the general form with fixed inputs.
pub fn check(backend: &Backend, general: &Graph) -> Result<()> {
    // A size grows wherever it stands, so axes that must be equal stay so.
    let all: BTreeSet<_> =
        general.inputs.iter().flat_map(|&it| general.shape(it)).copied().collect();
    let mut growing = Vec::new();
    for size in all.into_iter().filter(|&size| size > 1) {
        growing.push(size);
        if GROWTHS.iter().any(|&growth| grown(general, &growing, growth).is_err()) {
            growing.pop();
        }
    }
    let mut model = general.clone();
    general.inputs.iter().for_each(|&input| model[input].ty = Type::Unknown);
    let policy = Policy { backends: vec![backend.clone()], ..Policy::default() };
    let session = Session::new(model, SessionOptions { policy, ..SessionOptions::default() })?;
    for growth in GROWTHS.into_iter().filter(|_| !growing.is_empty()) {
        let (graph, inputs) = grown(general, &growing, growth)?;
        let names = general.inputs.iter().map(|&input| &*general[input].name);
        let run = || {
            let outputs = session.run(&Vec::from_iter(names.zip(inputs.clone())))?;
            let outputs: Vec<_> = outputs.into_iter().map(|(_, tensor)| tensor).collect();
            judge(&graph, &inputs, &outputs, reduced_precision(backend))
        };
        let shapes = Vec::from_iter(inputs.iter().map(Tensor::shape));
        run().map_err(|error| error.context(format_args!("with free sizes, at {shapes:?}")))?;
    }
    Ok(())
}

/// The graph in normal form and inputs for it, with `growth` added to each of the `growing` sizes.
fn grown(general: &Graph, growing: &[usize], growth: usize) -> Result<(Graph, Vec<Tensor>)> {
    let mut graph = general.clone();
    for &input in &general.inputs {
        let grow = |&size: &usize| if growing.contains(&size) { size + growth } else { size };
        let shape = Vec::from_iter(general.shape(input).iter().map(grow));
        graph[input].ty = general.ty(input).with_shape(shape).into();
    }
    let inputs = inputs_of(&graph, &mut Rng::with_seed(3))?;
    let graph = specialize(&graph, &inputs)?;
    // This also shows that no input is out of its operator's range.
    evaluate_graph(&graph, &inputs)?;
    Ok((graph, inputs))
}
