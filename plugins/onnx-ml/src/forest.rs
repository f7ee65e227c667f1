//! Walks lowered trees, and aggregates the weights of the leaves that each row reaches.
//!
//! A step waits for two loads, so [`LANES`] walks go in step: that many rows through one tree, or
//! for the rows that are left over, one row through that many trees. Either way a row meets its
//! weights in the order of the trees, so its result does not depend on the rest of the batch.

use std::array;
use std::ops::Range;

use tenon_plugin_api::kernel::{Spec, Threads};
use tenon_plugin_api::{Result, ensure};

use crate::batch::{Batch, BatchShape};
use crate::blocks::{Blocks, LANES};
use crate::tree_graph::TreeGraph;
use crate::tree_lowering::{Leaves, LoweredTrees, lower, weight_range};
use crate::tree_node::{LEAF_COLUMN, Node, write_keys};

/// The size of a block's keys and totals, which share the second-level cache with a tree.
const BLOCK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

impl Aggregate {
    /// In the order of `TreeEnsemble`'s codes.
    pub const CHOICES: &[(&str, Self)] =
        &[("AVERAGE", Self::Average), ("SUM", Self::Sum), ("MIN", Self::Min), ("MAX", Self::Max)];

    /// A total that any weight replaces, and that no weights add up to.
    fn identity(self) -> f64 {
        match self {
            Self::Average | Self::Sum => -0.0,
            Self::Min | Self::Max => f64::NAN,
        }
    }
}

pub struct Forest {
    lowered: LoweredTrees,
    aggregate: Aggregate,
    targets: usize,
    /// The least width of an input.
    features: usize,
}

impl Forest {
    pub fn new(graph: &TreeGraph, aggregate: Aggregate) -> Result<Self> {
        let lowered = lower(graph)?;
        let features = lowered.columns.iter().map(|column| column.feature + 1).max().unwrap_or(0);
        Ok(Self { lowered, aggregate, targets: graph.targets, features })
    }

    pub fn targets(&self) -> usize {
        self.targets
    }

    /// The size of an input, which must have every feature that a node reads.
    pub fn check_input(&self, input: &Spec) -> Result<BatchShape> {
        let shape = BatchShape::of(input)?;
        ensure!(
            self.features <= shape.features,
            "a node reads feature {}, and the input has {} features",
            self.features - 1,
            shape.features
        );
        Ok(shape)
    }

    pub fn blocks<'a>(&self, threads: Threads<'a>, batch: &Batch) -> Blocks<'a> {
        let LoweredTrees { trees, columns, steps, .. } = &self.lowered;
        let values = columns.len() + self.targets;
        let blocks = Blocks::new(threads, batch.shape.rows, steps + trees.len() + values);
        blocks.at_most(BLOCK_BYTES / size_of::<u64>() / values)
    }

    /// Calls `finish` with the position of each row among `rows`, and its score for each target. A
    /// target has none if no leaf that the row reached has a weight for it.
    pub fn score(
        &self,
        batch: &Batch,
        rows: Range<usize>,
        mut finish: impl FnMut(usize, &[Option<f64>]),
    ) {
        let identity = self.aggregate.identity();
        let mut totals = vec![[identity; LANES]; rows.len().div_ceil(LANES) * self.targets];
        match self.aggregate {
            Aggregate::Min => self.walk(batch, rows.clone(), &mut totals, f64::min),
            Aggregate::Max => self.walk(batch, rows.clone(), &mut totals, f64::max),
            _ => self.walk(batch, rows.clone(), &mut totals, |total, weight| total + weight),
        }
        let is_average = self.aggregate == Aggregate::Average;
        let divisor = if is_average { self.lowered.trees.len() as f64 } else { 1.0 };
        let mut scores = vec![None; self.targets];
        for row in 0..rows.len() {
            for (score, totals) in scores.iter_mut().zip(&totals[row / LANES * self.targets..]) {
                let total = totals[row % LANES];
                *score = (total.to_bits() != identity.to_bits()).then_some(total / divisor);
            }
            finish(row, &scores);
        }
    }

    /// For each group of [`LANES`] rows, `totals` has an item for each target.
    fn walk(
        &self,
        batch: &Batch,
        rows: Range<usize>,
        totals: &mut [[f64; LANES]],
        combine: impl Fn(f64, f64) -> f64 + Copy,
    ) {
        let groups = rows.len() / LANES;
        let middle = rows.start + groups * LANES;
        let (whole, rest) = totals.split_at_mut(groups * self.targets);
        if groups > 0 {
            self.walk_across_rows(batch, rows.start..middle, whole, combine);
        }
        if middle < rows.end {
            self.walk_across_trees(batch, middle..rows.end, rest, combine);
        }
    }

    /// Takes all the groups through one tree before the next, so that the tree stays in the cache.
    fn walk_across_rows(
        &self,
        batch: &Batch,
        rows: Range<usize>,
        totals: &mut [[f64; LANES]],
        combine: impl Fn(f64, f64) -> f64 + Copy,
    ) {
        let LoweredTrees { nodes, trees, columns, .. } = &self.lowered;
        let width = columns.len() + 1;
        let mut keys = vec![[0; LANES]; rows.len() / LANES * width];
        for (position, row) in rows.enumerate() {
            let group = &mut keys[position / LANES * width..][1..width];
            let lane = group.iter_mut().map(|keys| &mut keys[position % LANES]);
            write_keys(batch.row(row), columns, lane);
        }
        for tree in trees {
            let root = nodes[tree.root as usize];
            for (keys, totals) in keys.chunks(width).zip(totals.chunks_mut(self.targets)) {
                let starts = keys[root.column as usize].map(|key| root.child(key));
                let steps = tree.depth.saturating_sub(1);
                let ends = descend(nodes, starts, steps, |lane, column| keys[column][lane]);
                self.add_leaves(ends.into_iter().enumerate(), totals, combine);
            }
        }
    }

    /// Walks fewer rows than make a group.
    fn walk_across_trees(
        &self,
        batch: &Batch,
        rows: Range<usize>,
        totals: &mut [[f64; LANES]],
        combine: impl Fn(f64, f64) -> f64 + Copy,
    ) {
        let LoweredTrees { nodes, trees, columns, .. } = &self.lowered;
        let mut keys = vec![0; columns.len() + 1];
        for (lane, row) in (0..LANES).zip(rows) {
            write_keys(batch.row(row), columns, keys[1..].iter_mut());
            for trees in trees.chunks(LANES) {
                let starts = array::from_fn(|tree| trees.get(tree).unwrap_or(&trees[0]).root);
                let steps = trees.iter().fold(0, |steps, tree| tree.depth.max(steps));
                let ends = descend(nodes, starts, steps, |_, column| keys[column]);
                let leaves = ends[..trees.len()].iter().map(|&leaf| (lane, leaf));
                self.add_leaves(leaves, totals, combine);
            }
        }
    }

    /// Combines the weights of each leaf with the totals in its row's lane.
    #[inline(always)]
    fn add_leaves(
        &self,
        leaves: impl Iterator<Item = (usize, u32)>,
        totals: &mut [[f64; LANES]],
        combine: impl Fn(f64, f64) -> f64,
    ) {
        let nodes = &self.lowered.nodes[..];
        let operands = leaves.map(|(lane, leaf)| (lane, nodes[leaf as usize].operand));
        match &self.lowered.leaves {
            Leaves::Inline { target } => {
                let totals = &mut totals[*target];
                for (lane, operand) in operands {
                    totals[lane] = combine(totals[lane], f64::from_bits(operand));
                }
            }
            Leaves::Listed(weights) => {
                for (lane, operand) in operands {
                    for weight in &weights[weight_range(operand)] {
                        let total = &mut totals[weight.target][lane];
                        *total = combine(*total, weight.value);
                    }
                }
            }
        }
    }
}

/// Moves every lane from its node to a leaf, which is at most `steps` away.
#[inline(always)]
fn descend(
    nodes: &[Node],
    mut positions: [u32; LANES],
    steps: u32,
    key: impl Fn(usize, usize) -> u64,
) -> [u32; LANES] {
    for _ in 0..steps {
        let mut columns = LEAF_COLUMN;
        for (lane, position) in positions.iter_mut().enumerate() {
            let node = nodes[*position as usize];
            columns |= node.column;
            *position = node.child(key(lane, node.column as usize));
        }
        if columns == LEAF_COLUMN {
            break;
        }
    }
    positions
}
