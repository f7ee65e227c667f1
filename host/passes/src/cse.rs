//! `common-subexpressions`: computes once what a model computes twice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tenon_ir::{Attrs, Def, Graph, Id, Name, Node, NodeId, Size, TensorType, ValueId};
use tenon_ops::{Determinacy, onnx_operator};
use tenon_plugin_api::abi::Key;

use crate::rewrite::Rewriter;
use crate::{Folder, PassContext, Result};

/// What a node's results depend on.
#[derive(PartialEq, Eq, Hash)]
struct Expression {
    op: Name,
    attrs: Attrs,
    free_attrs: Vec<(&'static str, Vec<Size>)>,
    operands: Vec<Operand>,
    outputs: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Absent,
    Constant(TensorType, Key),
    Value(ValueId),
}

impl Expression {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let random =
            onnx_operator(&node.op).is_some_and(|op| op.determinacy == Determinacy::Random);
        let operand = |&value: &ValueId| match &graph[value].def {
            Def::Absent => Operand::Absent,
            Def::Constant(tensor) => Operand::Constant(tensor.ty().clone(), tensor.key()),
            Def::Input | Def::Output(..) => Operand::Value(value),
        };
        (!random && node.bodies.is_empty()).then(|| Self {
            op: node.op.clone(),
            attrs: node.attrs.clone(),
            free_attrs: node.free_attrs.clone(),
            operands: node.inputs.iter().map(operand).collect(),
            outputs: node.outputs.len(),
        })
    }
}

/// The pass, on either form.
pub fn merge_common(graph: &mut Graph, cx: &PassContext, _: &Folder) -> Result<()> {
    let mut seen = HashMap::new();
    let mut rewriter = Rewriter::new(graph, cx);
    while let Some((mut node, _)) = rewriter.next_node() {
        match Expression::of(rewriter.graph, &node).map(|expression| seen.entry(expression)) {
            Some(Entry::Occupied(twin))
                if cx.allow_rewrite("common-subexpressions", &node.origin) =>
            {
                let twin = &mut rewriter.graph[NodeId::new(*twin.get())];
                twin.origin.names.append(&mut node.origin.names);
                let results = twin.outputs.clone();
                rewriter.replace(node, &results);
                continue;
            }
            Some(Entry::Vacant(entry)) => _ = entry.insert(rewriter.graph.nodes().len()),
            _ => {}
        }
        rewriter.keep(node);
    }
    rewriter.finish();
    Ok(())
}
