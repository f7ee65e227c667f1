//! `TreeEnsemble`: a regressor whose attributes list branches and leaves apart, and may test sets.

use tenon_plugin_api::kernel::{Call, Spec, TensorAttr};
use tenon_plugin_api::{Attrs, Result, ensure};

use crate::attributes::{check_length, choice_by_code, index, list, list_or_zeros, tensor};
use crate::forest::{Aggregate, Forest};
use crate::number::with_type;
use crate::prepared::Model;
use crate::transform::PostTransform;
use crate::tree_graph::{Branch, Condition, GraphNode, MODES, TreeGraph, Weight, target_count};
use crate::tree_regressor::TreeRegressor;

pub struct TreeEnsemble(TreeRegressor);

impl Model for TreeEnsemble {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let graph = parse_graph(attrs)?;
        let aggregate = choice_by_code(attrs, "aggregate_function", Aggregate::CHOICES)?;
        Ok(Self(TreeRegressor {
            forest: Forest::new(&graph, aggregate)?,
            base_values: vec![0.0; graph.targets],
            transform: choice_by_code(attrs, "post_transform", PostTransform::CHOICES)?,
        }))
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        let forest = &self.0.forest;
        forest.check_input(input)?.infer_scores(&mut outputs[0], input.dtype, forest.targets())
    }

    fn compute(&self, call: Call) -> Result<()> {
        with_type!(call.inputs[0].dtype, T => self.0.predict::<T>(call))
    }
}

/// The graph has the branches first, and then the leaves.
fn parse_graph(attrs: &Attrs) -> Result<TreeGraph> {
    let targets = target_count(attrs, "leaf_targetids")?;
    let weights = parse_weights(attrs, targets)?;
    let features: Vec<i64> = attrs.require("nodes_featureids")?;
    let count = features.len();
    let (conditions, sets) = parse_conditions(attrs, count)?;
    let missing: Vec<bool> =
        list_or_zeros(attrs, "nodes_missing_value_tracks_true", count, "node")?;
    let if_true = parse_children(attrs, "true", count, weights.len())?;
    let if_false = parse_children(attrs, "false", count, weights.len())?;

    let mut nodes = Vec::with_capacity(count + weights.len());
    for (node, condition) in conditions.into_iter().enumerate() {
        nodes.push(GraphNode::Branch(Branch {
            feature: index("nodes_featureids", features[node], u32::MAX as usize)?,
            condition,
            missing_is_true: missing[node],
            if_true: if_true[node],
            if_false: if_false[node],
        }));
    }
    nodes.extend((0..weights.len()).map(|leaf| GraphNode::Leaf(leaf..leaf + 1)));
    let roots: Vec<i64> = attrs.require("tree_roots")?;
    let roots = roots.into_iter().map(|root| index("tree_roots", root, count));
    Ok(TreeGraph { nodes, roots: roots.collect::<Result<_>>()?, weights, sets, targets })
}

fn parse_weights(attrs: &Attrs, targets: usize) -> Result<Vec<Weight>> {
    let values = tensor(attrs, "leaf_weights")?;
    let ids: Vec<i64> = list(attrs, "leaf_targetids", values.len(), "of `leaf_weights`")?;
    let weight = |(id, value)| Ok(Weight { target: index("leaf_targetids", id, targets)?, value });
    ids.into_iter().zip(values).map(weight).collect()
}

/// The condition of each branch, and the sets that they refer to.
fn parse_conditions(attrs: &Attrs, count: usize) -> Result<(Vec<Condition>, Vec<Vec<f64>>)> {
    let modes: TensorAttr = attrs.require("nodes_modes")?;
    let modes = modes.tensor().as_slice::<u8>().map_err(|error| error.context("`nodes_modes`"))?;
    check_length("nodes_modes", modes, count, "node")?;
    let thresholds = tensor(attrs, "nodes_splits")?;
    check_length("nodes_splits", &thresholds, count, "node")?;

    let (mut conditions, mut wanted) = (Vec::with_capacity(count), 0);
    for (&mode, threshold) in modes.iter().zip(thresholds) {
        let (_, comparison) = MODES[index("nodes_modes", mode.into(), MODES.len())?];
        conditions.push(match comparison {
            Some(comparison) => Condition::Compare(comparison, threshold),
            None => Condition::Member(wanted),
        });
        wanted += usize::from(comparison.is_none());
    }
    // A NaN ends each set, and stays in it as a value that nothing equals.
    let members = tensor(attrs, "membership_values")?;
    let sets = Vec::from_iter(members.split_inclusive(|member| member.is_nan()).map(Vec::from));
    let found = sets.len();
    ensure!(found == wanted, "`membership_values` has {found} sets, and {wanted} nodes test one");
    Ok((conditions, sets))
}

/// The position in the graph of each branch's child on one side: `true` or `false`.
fn parse_children(attrs: &Attrs, side: &str, branches: usize, leaves: usize) -> Result<Vec<usize>> {
    let name = &format!("nodes_{side}nodeids");
    let ids: Vec<i64> = list(attrs, name, branches, "node")?;
    let is_leaf: Vec<bool> = list(attrs, &format!("nodes_{side}leafs"), branches, "node")?;
    let child = |(id, is_leaf)| {
        if is_leaf { Ok(branches + index(name, id, leaves)?) } else { index(name, id, branches) }
    };
    ids.into_iter().zip(is_leaf).map(child).collect()
}
