//! One try at writing a model with some of its axes free.

use tenon_ir::{Graph, Size, Symbols};
use tenon_manager::Backend;
use tenon_partition::to_free_abi;
use tenon_passes::freedom::{InputAxis, keep_in_range};
use tenon_passes::{PassContext, specialize_freely};
use tenon_plugin_api::abi::Project;
use tenon_plugin_api::error;
use tenon_runtime::Result;

use super::{proportions, whole};
use crate::free_axes::FreeAxes;

pub enum Attempt {
    /// The project takes the example, and more than one size of each free axis.
    Written(Project),
    /// The guards leave these axes only their hints.
    Fixes(Vec<InputAxis>),
}

pub fn attempt(
    model: &Graph,
    free: &FreeAxes,
    backend: &Backend,
    passes: &PassContext,
) -> Result<Attempt> {
    let (graph, freedom) = free.lower(Symbols::allowing_unit_axes, |inputs, freedom| {
        Ok(specialize_freely(model, inputs, freedom)?)
    })?;
    let sizes: Vec<_> =
        free.axes.iter().map(|&axis| (axis, freedom.size_of(model, axis))).collect();
    sizes.iter().for_each(|(axis, size)| keep_in_range(size, free.range(*axis)));
    let fixed_by = |symbols: &Symbols| {
        let is_fixed = |size: &Size| {
            size.fixed().is_some() || size.as_symbol().is_some_and(|it| symbols.is_pinned(it))
        };
        let axes = Vec::from_iter(sizes.iter().filter(|it| is_fixed(&it.1)).map(|it| it.0));
        (!axes.is_empty()).then_some(Attempt::Fixes(axes))
    };
    if let Some(fixes) = fixed_by(freedom.symbols()) {
        return Ok(fixes);
    }

    let mut example = freedom.symbols().hints();
    for (axis, size) in &sizes {
        size.as_symbol().into_iter().for_each(|it| example[it] = free.size(*axis) as i64);
    }
    let region = to_free_abi(&whole::region(graph, backend, passes)?)?;
    let (project, symbols) = match fixed_by(freedom.symbols()) {
        Some(fixes) => return Ok(fixes),
        None if backend.takes_free_sizes() => backend.emit_free(&region)?,
        None => {
            (backend.emit(&proportions::marked(&region, &example)?)?, freedom.symbols().clone())
        }
    };
    if let Some(fixes) = fixed_by(&symbols) {
        return Ok(fixes);
    }
    if let Some(guard) = symbols.broken_guard(&example) {
        return Err(error!("code for other sizes would need {guard}").into());
    }
    match sizes.iter().all(|(axis, size)| size.at(&example) == free.size(*axis) as i64) {
        true => Ok(Attempt::Written(project)),
        false => Err(error!("its example broadcasts, which other sizes would not").into()),
    }
}
