//! The names that a model's inputs give to their free dimensions, by which a user refers to them.

use std::collections::BTreeSet;

use tenon_ir::{Dim, Graph, Type};
use tenon_passes::freedom::Ranges;
use tenon_plugin_api::error;

use crate::Result;

/// Fails unless one of the inputs has a dimension of this name.
pub fn check_dimension(model: &Graph, name: &str) -> Result<()> {
    let dims = model.inputs.iter().flat_map(|&input| model[input].ty.dims().unwrap_or_default());
    let names: BTreeSet<_> = dims.filter_map(|dim| label(&dim).map(String::from)).collect();
    if names.contains(name) {
        return Ok(());
    }
    let names = Vec::from_iter(names.iter().map(|name| format!("`{name}`")));
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    Err(error!("the inputs have no dimension `{name}`: they name {names}").into())
}

/// Gives the named dimensions of a model's inputs these sizes. The last size for a name wins.
pub fn fix_sizes(graph: &mut Graph, sizes: &[(String, usize)]) -> Result<()> {
    sizes.iter().try_for_each(|(name, _)| check_dimension(graph, name))?;
    let fix = |dim: Dim| match sizes.iter().rfind(|(name, _)| label(&dim) == Some(name)) {
        Some(&(_, size)) => Dim::Size(size),
        None => dim,
    };
    for input in graph.inputs.clone() {
        if let Type::Partial(dtype, Some(dims)) = &graph[input].ty {
            graph[input].ty = Type::declared(*dtype, Some(dims.iter().cloned().map(fix).collect()));
        }
    }
    Ok(())
}

fn label(dim: &Dim) -> Option<&str> {
    match dim {
        Dim::Free(name) if !name.is_empty() => Some(name),
        _ => None,
    }
}

/// Fails unless each range is of a dimension, and holds sizes of 1 or more that fit in 32 bits.
pub fn check_ranges(model: &Graph, ranges: &Ranges) -> Result<()> {
    for (name, range) in ranges {
        check_dimension(model, name)?;
        let (low, high, most) = (*range.start(), *range.end(), i32::MAX as usize);
        if low == 0 || low > high || high > most {
            let need = format!("1 <= LOW <= HIGH <= {most}");
            return Err(error!("`{name}` cannot be {low}..{high}: a range needs {need}").into());
        }
    }
    Ok(())
}
