//! Trees as a model describes them, in one form for every version of the operators.

use std::ops::Range;

use tenon_plugin_api::{Attrs, Result, ensure};

/// How many targets a model may declare when it has fewer weights than that. Without a limit, a few
/// bytes could ask for any amount of memory.
const MAX_UNWEIGHTED_TARGETS: usize = 1 << 16;

/// Every index in it is in range. Nodes may share children, and cycles are yet to be ruled out.
pub struct TreeGraph {
    pub nodes: Vec<GraphNode>,
    pub roots: Vec<usize>,
    pub weights: Vec<Weight>,
    /// The sets that branches test membership of.
    pub sets: Vec<Vec<f64>>,
    pub targets: usize,
}

pub enum GraphNode {
    Branch(Branch),
    /// A range of the graph's weights.
    Leaf(Range<usize>),
}

pub struct Branch {
    pub feature: usize,
    pub condition: Condition,
    /// Whether NaN meets the condition.
    pub missing_is_true: bool,
    pub if_true: usize,
    pub if_false: usize,
}

#[derive(Clone, Copy)]
pub enum Condition {
    /// Compares the feature with a threshold.
    Compare(Comparison, f64),
    /// Looks for the feature in one of the graph's sets.
    Member(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    LessOrEqual,
    Less,
    GreaterOrEqual,
    Greater,
    Equal,
    NotEqual,
}

/// The modes of a node, in the order of `TreeEnsemble`'s codes. The last compares nothing, and
/// there its code stands for a test of membership.
pub const MODES: &[(&str, Option<Comparison>)] = &[
    ("BRANCH_LEQ", Some(Comparison::LessOrEqual)),
    ("BRANCH_LT", Some(Comparison::Less)),
    ("BRANCH_GTE", Some(Comparison::GreaterOrEqual)),
    ("BRANCH_GT", Some(Comparison::Greater)),
    ("BRANCH_EQ", Some(Comparison::Equal)),
    ("BRANCH_NEQ", Some(Comparison::NotEqual)),
    ("LEAF", None),
];

/// What a leaf gives to one target or class.
#[derive(Clone, Copy)]
pub struct Weight {
    pub target: usize,
    pub value: f64,
}

/// Reads `n_targets`, for a model whose weights have the targets that the list `ids` names.
pub fn target_count(attrs: &Attrs, ids: &str) -> Result<usize> {
    let targets: i64 = attrs.require("n_targets")?;
    let most = attrs.require::<Vec<i64>>(ids)?.len().max(MAX_UNWEIGHTED_TARGETS);
    ensure!((1..=most as i64).contains(&targets), "`n_targets` is {targets}, not from 1 to {most}");
    Ok(targets as usize)
}
