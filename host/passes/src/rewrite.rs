//! The driver of local rewrites. Each is named, counted, and refused if it would change a type.

use tenon_ir::{Def, Graph, Node, Origin, Table, Type, ValueId};
use tenon_ops::Builder;

use crate::folder::Folder;
use crate::site::Site;
use crate::{PassContext, Result};

/// The values that replace a node's outputs, or `None` to leave the node as it is.
pub type Replacement = Option<Vec<ValueId>>;

/// Looks at one node, whose producers have had their turn, and may build a replacement. One that
/// cannot be built, because an operator refuses its operands, is no replacement.
pub type Rule = fn(&mut Site, &Node) -> Replacement;

/// Applies `rules` to each node of a graph in normal form, and again to what they build, so every
/// rule must make progress.
pub fn apply_rules(
    graph: &mut Graph,
    cx: &PassContext,
    folder: &Folder,
    rules: &[(&'static str, Rule)],
) -> Result<()> {
    let mut rewriter = Rewriter::new(graph, cx);
    while let Some((node, is_new)) = rewriter.next_node() {
        // Arithmetic on weights belongs to the rewrite that asked for it.
        if is_new && let Some(results) = folder.fold(rewriter.graph, &node)? {
            rewriter.replace(node, &results);
            continue;
        }
        match rules.iter().find_map(|&(name, rule)| rewriter.attempt(name, rule, &node)) {
            Some(results) => rewriter.replace(node, &results),
            None => rewriter.keep(node),
        }
    }
    rewriter.finish();
    Ok(())
}

/// Rebuilds a graph node by node, keeping count of each value's uses.
pub struct Rewriter<'a> {
    /// The nodes that have had their turn, then those that the current replacement is made of.
    pub graph: &'a mut Graph,
    cx: &'a PassContext,
    /// The nodes that wait, the next one last, each with whether a rewrite built it.
    pending: Vec<(Node, bool)>,
    settled: usize,
    uses: Table<ValueId, usize>,
    replaced: Table<ValueId, Option<ValueId>>,
}

impl<'a> Rewriter<'a> {
    /// Takes the nodes out of `graph`, until [`finish`](Self::finish).
    pub fn new(graph: &'a mut Graph, cx: &'a PassContext) -> Self {
        let uses = graph.use_counts();
        let pending = graph.take_nodes(0).into_iter().rev().map(|node| (node, false)).collect();
        Self { graph, cx, pending, settled: 0, uses, replaced: Table::default() }
    }

    /// The next node to [keep](Self::keep) or [replace](Self::replace), and whether a rewrite
    /// built it.
    pub fn next_node(&mut self) -> Option<(Node, bool)> {
        let (mut node, is_new) = self.pending.pop()?;
        node.inputs.iter_mut().for_each(|input| *input = self.current(*input));
        self.settled = self.graph.nodes().len();
        Some((node, is_new))
    }

    /// Leaves a node as it is.
    pub fn keep(&mut self, node: Node) {
        self.graph.push(node);
    }

    /// Makes the users of a node's outputs use `results`. The last node that was built for them
    /// inherits the names of all the nodes that this leaves unused.
    pub fn replace(&mut self, node: Node, results: &[ValueId]) {
        let mut built = self.graph.take_nodes(self.settled);
        built.iter().flat_map(|node| &node.inputs).for_each(|&input| self.uses[input] += 1);
        for (&old, &new) in node.outputs.iter().zip(results) {
            self.uses[new] += std::mem::take(&mut self.uses[old]);
            self.replaced[old] = Some(new);
            if self.graph[new].name.is_empty() {
                self.graph[new].name = self.graph[old].name.clone();
            }
            // In the general form only outputs have a type, which export needs.
            if self.graph[new].ty == Type::Unknown {
                self.graph[new].ty = self.graph[old].ty.clone();
            }
        }
        let names = self.release(node);
        // Reshapes around the new operator are not what the model's nodes became.
        let heir = built.iter().rposition(|node| &*node.op != "Reshape");
        if let Some(heir) = heir.or(built.len().checked_sub(1)) {
            built[heir].origin.names = names;
        }
        self.pending.extend(built.into_iter().rev().map(|node| (node, true)));
    }

    /// Puts the outputs right, and drops what the rewrites left unused.
    pub fn finish(self) {
        self.graph.outputs = self.graph.outputs.iter().map(|&value| self.current(value)).collect();
        if self.replaced_any() {
            self.graph.remove_dead_nodes();
            self.graph.remove_unused_values();
        }
    }

    fn replaced_any(&self) -> bool {
        self.graph.value_ids().any(|value| self.replaced[value].is_some())
    }

    fn current(&self, mut value: ValueId) -> ValueId {
        while let Some(newer) = self.replaced[value] {
            value = newer;
        }
        value
    }

    fn attempt(&mut self, name: &str, rule: Rule, node: &Node) -> Replacement {
        let origin = Origin {
            names: node.origin.names.iter().take(1).cloned().collect(),
            ..Origin::default()
        };
        let results = rule(&mut Site::new(Builder::new(self.graph, origin), &self.uses), node);
        let types =
            |values: &[ValueId]| values.iter().map(|&v| &self.graph[v].ty).collect::<Vec<_>>();
        let accepted = results.filter(|results| {
            types(results) == types(&node.outputs) && self.cx.allow_rewrite(name, &node.origin)
        });
        if accepted.is_none() {
            self.graph.take_nodes(self.settled);
        }
        accepted
    }

    /// Gives up a node's operands, and in turn those of each producer that loses its last use.
    /// Returns the names of all these nodes, earliest first.
    fn release(&mut self, node: Node) -> Vec<tenon_ir::Name> {
        let (mut operands, mut dead) = (node.inputs, Vec::new());
        while let Some(value) = operands.pop() {
            self.uses[value] -= 1;
            match self.graph[value].def {
                _ if self.uses[value] > 0 => {}
                Def::Constant(_) => self.graph[value].def = Def::Absent,
                Def::Output(id, _) if self.graph[id].outputs.iter().all(|&v| self.uses[v] == 0) => {
                    operands.extend(&self.graph[id].inputs);
                    dead.push(id);
                }
                _ => {}
            }
        }
        dead.sort_unstable();
        let lists = dead.into_iter().map(|id| std::mem::take(&mut self.graph[id].origin.names));
        // Growing the first list in place keeps a long chain of rewrites linear.
        let mut lists = lists.chain([node.origin.names]);
        let mut names = lists.next().unwrap_or_default();
        names.extend(lists.flatten());
        names.dedup();
        names
    }
}
