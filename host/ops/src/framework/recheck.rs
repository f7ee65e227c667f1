//! Applies operators' type rules again when free sizes get their values.
//!
//! Those rules are the only check of operands, and a plan has passed them at its hints alone.

use rustc_hash::FxHashSet;
use tenon_ir::{Attrs, Graph, Name, Node, Size, TensorType, Type, ValueId};
use tenon_plugin_api::ops::Sizes;
use tenon_plugin_api::{Result, ensure};

use super::hinted_operator;

/// The distinct uses of operators on free sizes. The layers of a model repeat the same few.
#[derive(Default)]
pub struct Recheck {
    seen: FxHashSet<Use>,
    uses: Vec<(Node, [Vec<Type>; 2])>,
}

#[derive(PartialEq, Eq, Hash)]
struct Use {
    op: Name,
    attrs: Attrs,
    free_attrs: Vec<(&'static str, Vec<Size>)>,
    types: [Vec<Type>; 2],
}

impl Recheck {
    /// Adds the nodes of a graph in normal form, and of its bodies.
    pub fn add(&mut self, graph: &Graph) {
        for graph in graph.with_bodies() {
            let is_wanted = |node: &&Node| {
                node.bodies.is_empty() && !node.is::<Sizes>() && graph.has_free_sizes(node)
            };
            for node in graph.nodes().iter().filter(is_wanted) {
                let of =
                    |values: &[ValueId]| values.iter().map(|&it| graph[it].ty.clone()).collect();
                let types = [of(&node.inputs), of(&node.outputs)];
                let Node { op, attrs, free_attrs, .. } = node.clone();
                if self.seen.insert(Use { op, attrs, free_attrs, types: types.clone() }) {
                    self.uses.push((node.clone(), types));
                }
            }
        }
    }

    /// Whether the symbol with this index is in the types or attributes of any of those nodes.
    pub fn mentions(&self, symbol: usize) -> bool {
        self.seen.iter().any(|Use { free_attrs, types, .. }| {
            let axes = types.iter().flatten().filter_map(Type::sizes);
            let mut lists = axes.chain(free_attrs.iter().map(|(_, sizes)| sizes.clone()));
            lists.any(|sizes| sizes.iter().any(|size| size.mentions(symbol)))
        })
    }

    /// Fails unless every operator takes its operands at these values of the symbols, and gives the
    /// types that the graph says.
    pub fn check(&self, symbols: &[i64]) -> Result<()> {
        self.uses.iter().try_for_each(|(node, types)| {
            check(node.clone(), types, symbols).map_err(|error| error.context(&node.origin))
        })
    }
}

fn check(mut node: Node, types: &[Vec<Type>; 2], symbols: &[i64]) -> Result<()> {
    let at = |ty: &Type| ty.at(symbols).hint().expect("the normal form has types").clone();
    let [inputs, outputs] = types.each_ref().map(|types| Vec::from_iter(types.iter().map(at)));
    inputs.iter().try_for_each(TensorType::check_limits)?;
    node.fix_attrs(|size| size.at(symbols));
    let inferred = hinted_operator(&node)?.output_types(&Vec::from_iter(&inputs))?;
    ensure!(inferred == outputs, "it gives {inferred:?}, where the plan has {outputs:?}");
    Ok(())
}
