//! Which numbers of a graph stand for free sizes, and that graph at other values of the symbols.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::Region;
use crate::abi::sizes::{FreeAttribute, FreeAxis};
use crate::sizes::{Size, Symbols};
use crate::{Attr, Result, abi};

/// The places in a graph whose numbers are only hints, with the size that each stands for.
#[derive(Clone, Default)]
pub struct FreeSizes {
    symbols: Symbols,
    /// The distinct sizes. The places refer to them by index.
    sizes: Vec<Size>,
    axes: Vec<FreeAxis>,
    attributes: Vec<FreeAttribute>,
}

impl FreeSizes {
    /// Takes the index and the shape of values, and the index of nodes with the name and the items
    /// of an attribute. Both must be in order of index.
    pub fn new<'a>(
        shapes: impl IntoIterator<Item = (usize, Vec<Size>)>,
        lists: impl IntoIterator<Item = (usize, &'a str, &'a [Size])>,
    ) -> Self {
        let (mut sizes, mut indices) = (Vec::new(), HashMap::new());
        let mut index_of = |size: &Size| {
            *indices.entry(size.clone()).or_insert_with(|| {
                sizes.push(size.clone());
                sizes.len() - 1
            })
        };
        let mut axes = Vec::new();
        for (value, shape) in shapes {
            let free = shape.iter().enumerate().filter(|(_, size)| size.fixed().is_none());
            axes.extend(free.map(|(axis, size)| FreeAxis { value, axis, size: index_of(size) }));
        }
        let attribute = |(node, name, list): (usize, &str, &[Size])| FreeAttribute {
            node,
            name: name.into(),
            sizes: list.iter().map(&mut index_of).collect(),
        };
        let attributes = lists.into_iter().map(attribute).collect();
        let symbols = sizes.iter().find_map(Size::symbols).cloned().unwrap_or_default();
        Self { symbols, sizes, axes, attributes }
    }

    /// Reads what has crossed the ABI. Its symbols are new, so their guards are this side's own.
    pub fn from_abi(free: &abi::sizes::FreeSizes) -> Result<Self> {
        let symbols = Symbols::from_abi(&free.symbols)?;
        let sizes = free.sizes.iter().map(|it| symbols.size_from_abi(it)).collect::<Result<_>>()?;
        Ok(Self { symbols, sizes, axes: free.axes.to_vec(), attributes: free.attributes.to_vec() })
    }

    /// The form that crosses the ABI.
    pub fn to_abi(&self) -> abi::sizes::FreeSizes {
        abi::sizes::FreeSizes {
            symbols: self.symbols.to_abi(),
            sizes: self.sizes.iter().map(Size::to_abi).collect(),
            axes: self.axes[..].into(),
            attributes: self.attributes[..].into(),
        }
    }

    /// The symbols, which hold the guards.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// The distinct sizes.
    pub fn sizes(&self) -> &[Size] {
        &self.sizes
    }

    /// The number for each of the [`sizes`](Self::sizes), given the values of the symbols.
    pub fn numbers(&self, symbols: &[i64]) -> Vec<i64> {
        self.sizes.iter().map(|size| size.at(symbols)).collect()
    }

    /// Each free axis of a value, with its size.
    pub(super) fn axes_of(&self, value: usize) -> impl Iterator<Item = (usize, &Size)> {
        let own = &self.axes[self.axes.partition_point(|it| it.value < value)..];
        own.iter().take_while(move |it| it.value == value).map(|it| (it.axis, &self.sizes[it.size]))
    }

    /// Each free attribute of a node, with its items.
    pub(super) fn lists_of(&self, node: usize) -> impl Iterator<Item = (&str, Vec<Size>)> {
        let own = &self.attributes[self.attributes.partition_point(|it| it.node < node)..];
        own.iter().take_while(move |it| it.node == node).map(|it| {
            (it.name.as_str(), it.sizes.iter().map(|&size| self.sizes[size].clone()).collect())
        })
    }
}

/// A graph with free sizes, which can be shown with numbers in their place.
pub struct FreeGraph {
    hinted: abi::Graph,
    free: FreeSizes,
    /// A copy to write numbers into, unless it is in use.
    spare: Mutex<Option<abi::Graph>>,
}

impl FreeGraph {
    /// A graph whose numbers are hints at the places that `free` lists.
    pub fn new(hinted: abi::Graph, free: FreeSizes) -> Self {
        Self { hinted, free, spare: Mutex::default() }
    }

    /// A copy of a region, for a [`Template`](super::Template) to keep. It shares the constants.
    pub fn of(region: Region) -> Self {
        Self::new(region.graph.clone(), region.free_sizes().cloned().unwrap_or_default())
    }

    /// The graph with its hints.
    pub fn hinted(&self) -> &abi::Graph {
        &self.hinted
    }

    /// The places in it that are free.
    pub fn free_sizes(&self) -> &FreeSizes {
        &self.free
    }

    /// Calls `show` with the graph that has numbers for these values of the symbols. It must leave
    /// the graph as it found it.
    pub fn at<T>(&self, symbols: &[i64], show: impl FnOnce(&mut abi::Graph) -> T) -> T {
        let (numbers, spare) = (self.free.numbers(symbols), || {
            self.spare.lock().unwrap_or_else(PoisonError::into_inner)
        });
        let copy = spare().take();
        let mut graph = copy.unwrap_or_else(|| self.hinted.clone());
        for &FreeAxis { value, axis, size } in &self.free.axes {
            graph.values[value].shape[axis] = numbers[size] as usize;
        }
        for FreeAttribute { node, name, sizes } in &self.free.attributes {
            let list = Attr::Ints(sizes.iter().map(|&size| numbers[size]).collect());
            let own = graph.nodes[*node].attributes.iter_mut().find(|it| it.name() == name);
            *own.expect("the graph has every attribute") = abi::Attribute::new(name, &list);
        }
        let result = show(&mut graph);
        *spare() = Some(graph);
        result
    }
}
