//! A graph with free sizes, for a backend that is shown only numbers.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tenon_ir::{Attr, Graph, Id, Size};
use tenon_plugin_api::abi;

use crate::abi::{grouped, view};
use crate::error::Result;

/// A graph in the ABI's form, and the places in it that change with the symbols.
pub struct FreeGraph {
    hinted: abi::Graph,
    /// A copy to write numbers into, unless it is in use.
    spare: Mutex<Option<abi::Graph>>,
    /// The distinct sizes. The places refer to them by index.
    sizes: Vec<Size>,
    axes: Vec<FreeAxis>,
    attributes: Vec<FreeAttribute>,
}

struct FreeAxis {
    value: usize,
    axis: usize,
    size: usize,
}

struct FreeAttribute {
    node: usize,
    name: &'static str,
    sizes: Vec<usize>,
}

impl FreeGraph {
    /// A region's body, as [`to_abi`](crate::to_abi) gives it.
    pub fn of_region(body: &Graph) -> Result<Self> {
        let (flat, groups) = grouped(body);
        Ok(Self::new(&flat, abi::Graph { groups: groups.into(), ..view(&flat)? }))
    }

    /// A flat graph, given its view.
    pub(crate) fn new(graph: &Graph, hinted: abi::Graph) -> Self {
        let (mut sizes, mut indices) = (Vec::new(), FxHashMap::default());
        let mut index_of = |size: &Size| {
            *indices.entry(size.clone()).or_insert_with(|| {
                sizes.push(size.clone());
                sizes.len() - 1
            })
        };
        let (mut axes, mut attributes) = (Vec::new(), Vec::new());
        for value in graph.value_ids().filter(|&value| graph[value].ty.is_symbolic()) {
            let free =
                graph.sizes(value).into_iter().enumerate().filter(|it| it.1.fixed().is_none());
            axes.extend(free.map(|(axis, size)| FreeAxis {
                value: value.index(),
                axis,
                size: index_of(&size),
            }));
        }
        for (index, node) in graph.nodes().iter().enumerate() {
            for (name, list) in &node.free_attrs {
                let sizes = list.iter().map(&mut index_of).collect();
                attributes.push(FreeAttribute { node: index, name, sizes });
            }
        }
        Self { hinted, spare: Mutex::default(), sizes, axes, attributes }
    }

    /// How many nodes it has.
    pub fn node_count(&self) -> usize {
        self.hinted.nodes.len()
    }

    /// The numbers that these values of the symbols put into it.
    pub fn numbers(&self, symbols: &[i64]) -> Vec<i64> {
        self.sizes.iter().map(|size| size.at(symbols)).collect()
    }

    /// Calls `show` with the graph that has these [numbers](Self::numbers). It must leave the graph
    /// as it found it.
    pub fn with<T>(&self, numbers: &[i64], show: impl FnOnce(&mut abi::Graph) -> T) -> T {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let copy = spare().take();
        let mut graph = copy.unwrap_or_else(|| self.hinted.clone());
        for &FreeAxis { value, axis, size } in &self.axes {
            graph.values[value].shape[axis] = numbers[size] as usize;
        }
        for FreeAttribute { node, name, sizes } in &self.attributes {
            let list = Attr::Ints(sizes.iter().map(|&size| numbers[size]).collect());
            let own = graph.nodes[*node].attributes.iter_mut().find(|it| it.name() == *name);
            *own.expect("the view has every attribute") = abi::Attribute::new(name, &list);
        }
        let result = show(&mut graph);
        *spare() = Some(graph);
        result
    }
}
