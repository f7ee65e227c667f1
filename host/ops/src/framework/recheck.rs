//! Applies operators' type rules again when free sizes get their values.
//!
//! A plan's guards should imply them. This is the second line of defence before a kernel, and the
//! only one for a custom operator.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Attrs, DType, Graph, Name, Node, Size, TensorType, Type, ValueId};
use tenon_plugin_api::ops::Sizes;
use tenon_plugin_api::{Result, ensure};

use super::custom::operator_at;
use super::{AnyOp, hinted_operator};

/// The distinct uses of operators on free sizes. The layers of a model repeat the same few.
#[derive(Default)]
pub struct Recheck {
    seen: FxHashSet<UseKey>,
    uses: Vec<Use>,
    /// The distinct types of their operands and results, each with the indices of its sizes.
    types: Vec<(DType, Vec<usize>)>,
    type_indices: FxHashMap<Type, usize>,
    sizes: Vec<Size>,
    size_indices: FxHashMap<Size, usize>,
}

#[derive(PartialEq, Eq, Hash)]
struct UseKey {
    op: Name,
    attrs: Attrs,
    free_attrs: Vec<(&'static str, Vec<Size>)>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

struct Use {
    node: Node,
    /// The operator, unless an attribute is free.
    op: Option<Box<dyn AnyOp>>,
    /// Indices of types.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

impl Recheck {
    /// Adds the nodes of a graph in normal form, and of its bodies.
    pub fn add(&mut self, graph: &Graph) {
        for graph in graph.with_bodies() {
            let is_wanted = |node: &&Node| {
                node.bodies.is_empty() && !node.is::<Sizes>() && graph.has_free_sizes(node)
            };
            for node in graph.nodes().iter().filter(is_wanted) {
                let [inputs, outputs] = [&node.inputs, &node.outputs].map(|values| {
                    Vec::from_iter(values.iter().map(|&value| self.type_index(graph, value)))
                });
                let (op, attrs, free_attrs) =
                    (node.op.clone(), node.attrs.clone(), node.free_attrs.clone());
                if self.seen.insert(UseKey {
                    op,
                    attrs,
                    free_attrs,
                    inputs: inputs.clone(),
                    outputs: outputs.clone(),
                }) {
                    let op = hinted_operator(node).ok().filter(|_| node.free_attrs.is_empty());
                    self.uses.push(Use { node: node.clone(), op, inputs, outputs });
                }
            }
        }
    }

    fn type_index(&mut self, graph: &Graph, value: ValueId) -> usize {
        *self.type_indices.entry(graph[value].ty.clone()).or_insert_with(|| {
            let index_of = |size: Size| {
                *self.size_indices.entry(size.clone()).or_insert_with(|| {
                    self.sizes.push(size);
                    self.sizes.len() - 1
                })
            };
            let shape = graph.sizes(value).into_iter().map(index_of).collect();
            self.types.push((graph.hint(value).dtype, shape));
            self.types.len() - 1
        })
    }

    /// Whether the symbol with this index is in the types or attributes of any of those nodes.
    pub fn mentions(&self, symbol: usize) -> bool {
        let lists = self.uses.iter().flat_map(|it| &it.node.free_attrs);
        lists.flat_map(|(_, sizes)| sizes).chain(&self.sizes).any(|size| size.mentions(symbol))
    }

    /// Fails unless every operator takes its operands at these values of the symbols, and gives the
    /// types that the graph says.
    pub fn check(&self, symbols: &[i64]) -> Result<()> {
        let numbers = Vec::from_iter(self.sizes.iter().map(|size| size.at(symbols) as usize));
        let types = self.types.iter().map(|(dtype, shape)| {
            TensorType::new(*dtype, Vec::from_iter(shape.iter().map(|&size| numbers[size])))
        });
        let types: Vec<_> = types.collect();
        types.iter().try_for_each(TensorType::check_limits)?;
        let check =
            |it: &Use| it.check(&types, symbols).map_err(|why| why.context(&it.node.origin));
        self.uses.iter().try_for_each(check)
    }
}

impl Use {
    fn check(&self, types: &[TensorType], symbols: &[i64]) -> Result<()> {
        let inputs = Vec::from_iter(self.inputs.iter().map(|&index| &types[index]));
        let inferred = match &self.op {
            Some(op) => op.output_types(&inputs)?,
            None => operator_at(&self.node, symbols)?.output_types(&inputs)?,
        };
        let planned = || self.outputs.iter().map(|&index| &types[index]);
        let agree = inferred.iter().eq(planned());
        ensure!(agree, "it gives {inferred:?}, where the plan has {:?}", Vec::from_iter(planned()));
        Ok(())
    }
}
