//! The registry of the rules that turn a float operator on dequantised operands into integer ones.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tenon_plugin_api::Result;

use super::rewriting::Rewriting;
use super::types::Quantized;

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

/// The rule of the core operator with this name. An elementwise function of one tensor needs none,
/// because it becomes a table.
pub fn quant_rule(op: &str) -> Option<&'static QuantRule> {
    REGISTRY.get(op).copied()
}
