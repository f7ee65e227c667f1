//! Reads the tables of nodes and weights of `TreeEnsembleClassifier` and `TreeEnsembleRegressor`.

use std::collections::{HashMap, HashSet};

use tenon_plugin_api::{Attrs, Result, bail, ensure, error};

use crate::attributes::{check_length, choice_by_name, index, list, list_or_tensor, list_or_zeros};
use crate::tree_graph::{Branch, Condition, GraphNode, MODES, TreeGraph, Weight};

/// Reads trees whose weights are in the attributes that start with `prefix`: `class` or `target`.
pub fn parse(attrs: &Attrs, prefix: &str, targets: usize) -> Result<TreeGraph> {
    let ids = NodeIds::parse(attrs)?;
    let count = ids.trees.len();
    let modes: Vec<String> = list(attrs, "nodes_modes", count, "node")?;
    let features: Vec<i64> = list(attrs, "nodes_featureids", count, "node")?;
    let true_ids: Vec<i64> = list(attrs, "nodes_truenodeids", count, "node")?;
    let false_ids: Vec<i64> = list(attrs, "nodes_falsenodeids", count, "node")?;
    let missing: Vec<bool> =
        list_or_zeros(attrs, "nodes_missing_value_tracks_true", count, "node")?;
    let thresholds = list_or_tensor(attrs, "nodes_values")?;
    check_length("nodes_values", &thresholds, count, "node")?;
    let weights_by_node = parse_weights(attrs, prefix, targets, &ids)?;

    let (mut nodes, mut weights) = (Vec::with_capacity(count), Vec::new());
    for (position, &tree) in ids.trees.iter().enumerate() {
        // Old converters give branches weights too, which count for nothing.
        nodes.push(match choice_by_name("nodes_modes", &modes[position], MODES)? {
            Some(comparison) => GraphNode::Branch(Branch {
                feature: index("nodes_featureids", features[position], u32::MAX as usize)?,
                condition: Condition::Compare(comparison, thresholds[position]),
                missing_is_true: missing[position],
                if_true: ids.find("nodes_truenodeids", tree, true_ids[position])?,
                if_false: ids.find("nodes_falsenodeids", tree, false_ids[position])?,
            }),
            None => {
                let start = weights.len();
                weights.extend(&weights_by_node[position]);
                GraphNode::Leaf(start..weights.len())
            }
        });
    }
    let roots = ids.roots(&nodes)?;
    Ok(TreeGraph { nodes, roots, weights, sets: Vec::new(), targets })
}

fn parse_weights(
    attrs: &Attrs,
    prefix: &str,
    targets: usize,
    ids: &NodeIds,
) -> Result<Vec<Vec<Weight>>> {
    let [ids_name, trees_name, nodes_name, weights_name] =
        ["ids", "treeids", "nodeids", "weights"].map(|suffix| format!("{prefix}_{suffix}"));
    let target_ids: Vec<i64> = attrs.require(&ids_name)?;
    let (count, unit) = (target_ids.len(), &format!("of `{ids_name}`"));
    let trees: Vec<i64> = list(attrs, &trees_name, count, unit)?;
    let nodes: Vec<i64> = list(attrs, &nodes_name, count, unit)?;
    let values = list_or_tensor(attrs, &weights_name)?;
    check_length(&weights_name, &values, count, unit)?;

    let mut by_node = vec![Vec::new(); ids.trees.len()];
    for (position, value) in values.into_iter().enumerate() {
        let target = index(&ids_name, target_ids[position], targets)?;
        let node = ids.find(&nodes_name, trees[position], nodes[position])?;
        by_node[node].push(Weight { target, value });
    }
    Ok(by_node)
}

/// Finds a node in the tables from its tree's id and its own, which may be any numbers.
struct NodeIds {
    /// The tree of the node at each position.
    trees: Vec<i64>,
    positions: HashMap<(i64, i64), usize>,
}

impl NodeIds {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let nodes: Vec<i64> = attrs.require("nodes_nodeids")?;
        let trees: Vec<i64> = list(attrs, "nodes_treeids", nodes.len(), "node")?;
        let mut positions = HashMap::with_capacity(nodes.len());
        for (position, (&tree, node)) in trees.iter().zip(nodes).enumerate() {
            let is_new = positions.insert((tree, node), position).is_none();
            ensure!(is_new, "`nodes_nodeids` has node {node} of tree {tree} twice");
        }
        Ok(Self { trees, positions })
    }

    fn find(&self, name: &str, tree: i64, node: i64) -> Result<usize> {
        let position = self.positions.get(&(tree, node)).copied();
        position.ok_or_else(|| error!("`{name}` has node {node}, which is not in tree {tree}"))
    }

    /// The first node of each tree.
    fn roots(&self, nodes: &[GraphNode]) -> Result<Vec<usize>> {
        let mut is_child = vec![false; nodes.len()];
        for node in nodes {
            if let GraphNode::Branch(branch) = node {
                is_child[branch.if_true] = true;
                is_child[branch.if_false] = true;
            }
        }
        let mut seen = HashSet::new();
        let roots = Vec::from_iter((0..nodes.len()).filter(|&node| seen.insert(self.trees[node])));
        if let Some(&root) = roots.iter().find(|&&root| is_child[root]) {
            bail!("tree {} has a cycle, or does not start with its root", self.trees[root]);
        }
        Ok(roots)
    }
}
