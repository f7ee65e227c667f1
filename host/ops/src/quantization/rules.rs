//! The registry of the rules that turn a float operator on dequantised operands into integer ones.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tenon_ir::Node;
use tenon_plugin_api::Result;

use super::rewriting::Rewriting;
use super::types::Quantized;
use crate::{Kind, decode, definition};

/// What an operator does with the numbers in its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It moves them or picks the larger, so rounding before it is the same as rounding after it.
    Selects,
    /// It sums them, so its exact result follows from the operands' types.
    Sums,
    /// Anything else.
    Computes,
}

/// How one core operator is rewritten.
pub struct QuantRule {
    /// The operator.
    pub op: &'static str,
    /// What it does with its operands.
    pub role: Role,
    /// Builds the results, or says why the node cannot be rewritten.
    pub rewrite: fn(&mut Rewriting) -> Result<Vec<Quantized>>,
}

inventory::collect!(QuantRule);

static REGISTRY: LazyLock<FxHashMap<&str, &QuantRule>> =
    LazyLock::new(|| inventory::iter::<QuantRule>().map(|rule| (rule.op, rule)).collect());

/// The rule that an operator plugin gives one of its operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CustomRule {
    /// It [selects](Role::Selects) among its float operands, and its kernel takes u8 and i8 too.
    Selects,
    /// It applies one function to each element, so it can be part of a table.
    Elementwise,
}

static SELECTING: QuantRule =
    QuantRule { op: "", role: Role::Selects, rewrite: |cx| cx.merged_floats() };

/// The rule of a node's operator. An elementwise function of one tensor needs none, because it
/// becomes a table.
pub fn quant_rule(node: &Node) -> Option<&'static QuantRule> {
    match definition(node) {
        Some(custom) => (custom.quant_rule()? == CustomRule::Selects).then_some(&SELECTING),
        None => REGISTRY.get(&*node.op).copied(),
    }
}

/// Whether each of a node's results comes from the elements at the same index alone.
pub fn is_elementwise(node: &Node) -> bool {
    match definition(node) {
        Some(custom) => custom.quant_rule() == Some(CustomRule::Elementwise),
        None => decode(&node.op, &node.attrs).is_ok_and(|op| op.kind() == Kind::Elementwise),
    }
}
