//! A graph far longer than any stack is deep.

use tenon_ir::{Node, TensorType};
use tenon_tests::Interpreter;

use super::*;

#[test]
fn a_long_chain_with_long_skips_is_partitioned() {
    const LEN: usize = 50_000;
    let ty = TensorType::new(DType::F32, [2]);
    let mut graph = Graph::normal();
    let mut values = vec![graph.add_input("x", ty.clone())];
    for index in 0..LEN {
        let (operands, result) =
            ([values[index], values[index / 2]], graph.add_value("", ty.clone()));
        graph.push(Node::new(["Add", "Sub"][index % 2], operands, [result]));
        values.push(result);
    }
    graph.add_output("y", values[LEN]);
    let policy = policy([Interpreter::taking(&["Add"]).named("test")], &[]);
    let cx = PassContext { verify: false, ..verifying() };
    let partitioned = tenon_partition::partition(graph, &policy, &Bans::default(), &cx).unwrap();
    assert_eq!(partitioned.graph.nodes().len(), LEN);
}
