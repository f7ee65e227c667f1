//! Lowers a graph of trees to nodes that all make the same comparison.
//!
//! An inequality becomes one node, and an equality or a set becomes a binary search. A node with
//! several parents is copied beside each sibling, but its descendants are not, so the result is
//! linear in the graph's size.

use std::collections::HashMap;
use std::ops::Range;

use tenon_plugin_api::{Result, bail, ensure, error};

use crate::tree_graph::{Branch, Comparison, Condition, GraphNode, TreeGraph, Weight};
use crate::tree_node::{ABOVE_ALL, BELOW_ALL, Column, LEAF_COLUMN, Node, Tree, key};

/// The most steps that a row may take for each node. Only trees that share nodes take more than
/// one, and without a limit they could take quadratic time.
const MAX_STEPS_PER_NODE: usize = 16;

pub struct LoweredTrees {
    pub nodes: Vec<Node>,
    pub trees: Vec<Tree>,
    /// The columns that follow [`LEAF_COLUMN`].
    pub columns: Vec<Column>,
    pub leaves: Leaves,
    /// The most steps that one row takes through all the trees.
    pub steps: usize,
}

/// What the operands of the leaves mean. No weight is a negative zero.
pub enum Leaves {
    /// Each is the bits of the leaf's one weight, and all are for this target.
    Inline { target: usize },
    /// Each is a range of these weights, which [`weight_range`] unpacks.
    Listed(Vec<Weight>),
}

pub fn weight_range(operand: u64) -> Range<usize> {
    (operand as u32) as usize..(operand >> 32) as usize
}

impl Leaves {
    fn of(graph: &TreeGraph) -> Result<Self> {
        narrow(graph.weights.len())?;
        let is_single = |node: &GraphNode| !matches!(node, GraphNode::Leaf(it) if it.len() != 1);
        if let Some(&Weight { target, .. }) = graph.weights.first()
            && graph.weights.iter().all(|weight| weight.target == target)
            && graph.nodes.iter().all(is_single)
        {
            return Ok(Self::Inline { target });
        }
        let weights = graph.weights.iter().map(|&it| Weight { value: it.value + 0.0, ..it });
        Ok(Self::Listed(weights.collect()))
    }

    fn leaf(&self, graph: &TreeGraph, weights: &Range<usize>) -> Subtree {
        let operand = match self {
            Self::Inline { .. } => (graph.weights[weights.start].value + 0.0).to_bits(),
            Self::Listed(_) => weights.start as u64 | (weights.end as u64) << 32,
        };
        Subtree { top: Node { operand, column: LEAF_COLUMN, first_child: 0 }, depth: 0 }
    }
}

/// A lowered node that has no place yet, and whose descendants have.
#[derive(Clone, Copy)]
struct Subtree {
    top: Node,
    depth: u32,
}

#[derive(Clone, Copy)]
enum Visit {
    New,
    /// It is on the path from the root to the current node.
    Open,
    Done(Subtree),
}

pub fn lower(graph: &TreeGraph) -> Result<LoweredTrees> {
    ensure!(!graph.roots.is_empty(), "there are no trees");
    let leaves = Leaves::of(graph)?;
    let mut builder = Builder::default();
    let mut visits = vec![Visit::New; graph.nodes.len()];
    let mut trees = Vec::with_capacity(graph.roots.len());
    for &root in &graph.roots {
        let subtree = builder.lower_tree(graph, &leaves, root, &mut visits)?;
        trees.push(Tree { root: builder.place(subtree)?, depth: subtree.depth });
    }
    let Builder { nodes, columns, .. } = builder;
    let steps = trees.iter().fold(0_usize, |sum, tree| sum.saturating_add(tree.depth as usize));
    ensure!(
        steps / MAX_STEPS_PER_NODE <= nodes.len(),
        "the trees share so many nodes that a row takes {steps} steps"
    );
    Ok(LoweredTrees { nodes, trees, columns, leaves, steps })
}

fn narrow(count: usize) -> Result<u32> {
    u32::try_from(count).map_err(|_| error!("the trees have more than 2^32 nodes or weights"))
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    columns: Vec<Column>,
    column_numbers: HashMap<Column, usize>,
}

impl Builder {
    /// Lowers children before their parents. It does not recurse, as a tree may have any depth.
    fn lower_tree(
        &mut self,
        graph: &TreeGraph,
        leaves: &Leaves,
        root: usize,
        visits: &mut [Visit],
    ) -> Result<Subtree> {
        let mut path = Vec::new();
        loop {
            if let Visit::Done(subtree) = visits[root] {
                return Ok(subtree);
            }
            let node = path.pop().unwrap_or(root);
            visits[node] = Visit::Open;
            let subtree = match &graph.nodes[node] {
                GraphNode::Leaf(weights) => leaves.leaf(graph, weights),
                GraphNode::Branch(branch) => {
                    match (visits[branch.if_true], visits[branch.if_false]) {
                        (Visit::Open, _) | (_, Visit::Open) => {
                            bail!("a tree has a cycle through the node at position {node}")
                        }
                        (Visit::New, _) => {
                            path.extend([node, branch.if_true]);
                            continue;
                        }
                        (_, Visit::New) => {
                            path.extend([node, branch.if_false]);
                            continue;
                        }
                        (Visit::Done(yes), Visit::Done(no)) => {
                            self.branch(graph, branch, yes, no)?
                        }
                    }
                }
            };
            visits[node] = Visit::Done(subtree);
        }
    }

    fn branch(
        &mut self,
        graph: &TreeGraph,
        branch: &Branch,
        yes: Subtree,
        no: Subtree,
    ) -> Result<Subtree> {
        use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
        let &Branch { feature, missing_is_true, .. } = branch;
        let (comparison, threshold) = match branch.condition {
            Condition::Compare(comparison, threshold) => (comparison, threshold),
            Condition::Member(set) => {
                return self.membership(feature, &graph.sets[set], missing_is_true, [no, yes]);
            }
        };
        let (true_is_below, last_below) = match comparison {
            // NaN differs from everything, whichever way the node says that it goes.
            NotEqual => return self.membership(feature, &[threshold], false, [yes, no]),
            Equal => return self.membership(feature, &[threshold], missing_is_true, [no, yes]),
            _ if threshold.is_nan() => (true, BELOW_ALL),
            LessOrEqual => (true, key(threshold)),
            Less => (true, key(threshold) - 1),
            Greater => (false, key(threshold)),
            GreaterOrEqual => (false, key(threshold) - 1),
        };
        let missing = if missing_is_true == true_is_below { BELOW_ALL } else { ABOVE_ALL };
        let column = self.column(Column { feature, missing })?;
        self.split(column, last_below, if true_is_below { [yes, no] } else { [no, yes] })
    }

    /// Goes to the second of `sides` for a member of the set, and otherwise to the first.
    fn membership(
        &mut self,
        feature: usize,
        set: &[f64],
        missing_is_member: bool,
        sides: [Subtree; 2],
    ) -> Result<Subtree> {
        let numbers = set.iter().filter(|number| !number.is_nan()).map(|&number| key(number));
        let mut members = Vec::from_iter(numbers.chain(missing_is_member.then_some(ABOVE_ALL)));
        members.sort_unstable();
        members.dedup();
        let cuts = Vec::from_iter(members.into_iter().flat_map(|member| [member - 1, member]));
        let column = self.column(Column { feature, missing: ABOVE_ALL })?;
        self.search(column, &cuts, 0..cuts.len(), sides)
    }

    /// A binary search over a range of sorted cuts. A key above an odd number of cuts is a member.
    fn search(
        &mut self,
        column: u32,
        cuts: &[u64],
        range: Range<usize>,
        sides: [Subtree; 2],
    ) -> Result<Subtree> {
        if range.is_empty() {
            return Ok(sides[range.start % 2]);
        }
        let middle = range.start.midpoint(range.end);
        let below = self.search(column, cuts, range.start..middle, sides)?;
        let above = self.search(column, cuts, middle + 1..range.end, sides)?;
        self.split(column, cuts[middle], [below, above])
    }

    fn split(
        &mut self,
        column: u32,
        operand: u64,
        [below, above]: [Subtree; 2],
    ) -> Result<Subtree> {
        let first_child = self.place(below)?;
        self.place(above)?;
        let depth = below.depth.max(above.depth) + 1;
        Ok(Subtree { top: Node { operand, column, first_child }, depth })
    }

    fn place(&mut self, Subtree { top, .. }: Subtree) -> Result<u32> {
        let position = narrow(self.nodes.len())?;
        let is_leaf = top.column == LEAF_COLUMN;
        self.nodes.push(if is_leaf { Node { first_child: position, ..top } } else { top });
        Ok(position)
    }

    fn column(&mut self, column: Column) -> Result<u32> {
        narrow(*self.column_numbers.entry(column).or_insert_with(|| {
            self.columns.push(column);
            self.columns.len()
        }))
    }
}
