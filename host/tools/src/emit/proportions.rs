//! Tells a backend without `tenon.sizes` of the free sizes that the core ABI can describe: axes that
//! are multiples of a dimension, which has no guard.

use tenon_plugin_api::abi::{Graph, Symbol};
use tenon_plugin_api::ops::Sizes;
use tenon_plugin_api::sdk::{FreeGraph, Group, Region};
use tenon_plugin_api::sizes::{Notation, Size};
use tenon_plugin_api::{Result, ensure, error};

/// The region at the example's sizes, with a symbol on each free axis.
pub fn marked(region: &FreeGraph, example: &[i64]) -> Result<Graph> {
    let view = Region::with_free_sizes(region.hinted(), region.free_sizes());
    let symbols = region.free_sizes().symbols();
    let names = symbols.names();
    let is_trivial = |guard: &String| names.iter().any(|name| *guard == format!("{name} >= 1"));
    if let Some(guard) = symbols.guards(Notation::python(&names)).iter().find(|it| !is_trivial(it))
    {
        return Err(error!("code for other sizes would need {guard}"));
    }
    // A generator can tell that an attribute is free only if it is the result's shape.
    for node in view.groups().flat_map(Group::nodes) {
        let is_shape = |(name, sizes): (&str, Vec<Size>)| {
            matches!(name, "shape" | "sizes") && sizes == node.output(0).sizes()
        };
        let is_plain = !node.is::<Sizes>() && node.free_attributes().all(is_shape);
        ensure!(is_plain, "{} `{}` computes with a free size", node.op(), node.name());
    }

    let symbol = |axis: usize, size: &Size| {
        let index = (0..names.len()).find(|&index| size.mentions(index))?;
        let factor = size.exact_quotient(&symbols.symbol(index))?.fixed()? as usize;
        Some(Symbol { axis, name: names[index].as_str().into(), factor })
    };
    let mut graph = region.at(example, |graph| graph.clone());
    for value in view.values() {
        for (axis, size) in value.sizes().iter().enumerate().filter(|it| it.1.fixed().is_none()) {
            let symbol = symbol(axis, size).ok_or_else(|| error!("an axis has the size {size}"))?;
            graph.values[value.id()].symbols.push(symbol);
        }
    }
    Ok(graph)
}
