//! The passes that simplify: what each leaves of a small graph, and that the results stay.

mod algebra;
mod extremes;
mod folding;
mod recognition;

use tenon_ir::Graph;
use tenon_ops::evaluate_graph;
use tenon_passes::{Folder, PassContext, simplify, specialize};
use tenon_tests::model;
use tenon_tools::{compare, random_inputs};

/// The model after the passes of `cx`, which must give what it gave before them.
#[track_caller]
fn simplified_under(cx: &PassContext, inputs: &str, body: &str) -> Graph {
    let model = model(inputs, body);
    let inputs: Vec<_> = random_inputs(&model, &[]).unwrap().into_iter().map(|it| it.1).collect();
    let mut graph = specialize(&model, &inputs).unwrap();
    let before = evaluate_graph(&graph, &inputs).unwrap();
    simplify(&mut graph, cx, &Folder::default()).unwrap();
    for (after, before) in evaluate_graph(&graph, &inputs).unwrap().iter().zip(&before) {
        let difference = compare(after, before);
        assert!(difference.is_within(Some(1e-5)), "{difference} after\n{graph}");
    }
    graph
}

#[track_caller]
fn simplified(inputs: &str, body: &str) -> Graph {
    simplified_under(&PassContext::default(), inputs, body)
}

fn ops(graph: &Graph) -> String {
    graph.nodes().iter().map(|node| &*node.op).collect::<Vec<_>>().join(" ")
}

/// The operators that are left of a model.
#[track_caller]
fn left(inputs: &str, body: &str) -> String {
    ops(&simplified(inputs, body))
}
