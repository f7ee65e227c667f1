//! Separates what depends on free sizes alone, such as a range or a mask, from a stage's real work.
//!
//! With fixed sizes these values would be folded. Here they are computed once for each size.

use tenon_ir::{Def, Graph, Node, Size, ValueId};
use tenon_ops::{Dependence, Values, listed_sizes};

/// What gives a stage its last inputs: first the graph's results, and then the lists.
pub struct Prelude {
    /// It has no inputs.
    pub graph: Graph,
    /// Vectors of i64 that need no kernel, and so cost nothing to make in each run.
    pub lists: Vec<Vec<Size>>,
}

/// Makes each such value that the rest of `graph` reads one more of its inputs.
pub fn split_prelude(graph: &mut Graph) -> Prelude {
    let mut values = Values::default();
    let mut dependence = |value: ValueId| values.dependence(graph, value);
    let mut read = graph.outputs.clone();
    for node in graph.nodes() {
        if node.inputs.iter().any(|&input| dependence(input) == Dependence::Data) {
            read.extend(&node.inputs);
        }
    }
    read.retain(|&value| dependence(value) == Dependence::Sizes);
    read.sort_unstable();
    read.dedup();
    let is_prelude =
        |node: &Node| node.outputs.iter().any(|&it| dependence(it) == Dependence::Sizes);
    let moved: Vec<_> = graph.nodes().iter().map(is_prelude).collect();

    let (listed, computed): (Vec<_>, Vec<_>) =
        read.iter().partition(|&&it| listed_sizes(graph, it).is_some());
    let lists = listed.iter().filter_map(|&value| listed_sizes(graph, value)).collect();
    let mut prelude = graph.clone();
    (prelude.inputs, prelude.outputs, prelude.output_names) = Default::default();
    computed.iter().for_each(|&value| prelude.add_output(graph[value].name.clone(), value));
    for (node, _) in graph.take_nodes(0).into_iter().zip(moved).filter(|(_, is_moved)| !is_moved) {
        graph.push(node);
    }
    read.iter().for_each(|&value| graph[value].def = Def::Input);
    graph.inputs.extend([computed, listed].concat());
    for part in [&mut prelude, graph] {
        part.remove_dead_nodes();
        part.remove_unused_values();
    }
    Prelude { graph: prelude, lists }
}
