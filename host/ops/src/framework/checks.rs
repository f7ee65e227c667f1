//! Checks of an ONNX node that need only its constants, and so can be made when a model opens.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Node};
use tenon_plugin_api::Result;

use super::early::EARLY_OPSETS_END;
use super::{Item, Lowering, Values};

/// One entry of the registry.
pub(crate) struct ConstantCheck {
    pub(crate) ops: &'static [&'static str],
    pub(crate) check: fn(&mut Lowering) -> Result<()>,
}

inventory::collect!(ConstantCheck);

/// Registers checks: `constant_checks!("Name" | "Other" => check, ...)`. A `check` takes a
/// `&mut Lowering` in which an operand that only a run can tell looks as if it were left out. It
/// fails only if the node is wrong whatever such operands hold.
macro_rules! constant_checks {
    ($($($op:literal)|+ => $check:expr),+ $(,)?) => {
        $(inventory::submit!(ConstantCheck { ops: &[$($op),+], check: $check });)+
    };
}

static REGISTRY: LazyLock<FxHashMap<&str, &ConstantCheck>> = LazyLock::new(|| {
    let entries = inventory::iter::<ConstantCheck>();
    entries.flat_map(|entry| entry.ops.iter().map(move |&op| (op, entry))).collect()
});

/// Fails if a node's attributes and constant operands are wrong whatever the others hold. An operand
/// whose type is not known yet is [`Item::None`] among `inputs`.
pub fn check_constants(
    graph: &mut Graph,
    values: &mut Values,
    node: &Node,
    opset: u32,
    inputs: &[Item],
) -> Result<()> {
    let applies = node.definition.is_none() && opset >= EARLY_OPSETS_END;
    let Some(entry) = REGISTRY.get(&*node.op).filter(|_| applies) else { return Ok(()) };
    let mut cx = Lowering::new(graph, values, node, opset, inputs);
    (entry.check)(&mut cx).map_err(|error| error.context(&node.origin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_is_the_only_one_of_an_operator() {
        let ops: Vec<_> = inventory::iter::<ConstantCheck>().flat_map(|entry| entry.ops).collect();
        assert_eq!(ops.len(), REGISTRY.len());
        assert_eq!(ops.iter().find(|op| crate::onnx_operator(op).is_none()), None);
    }
}
