//! Has a backend write a whole model as a source project.

mod folder;
mod free;
mod proportions;
mod whole;

pub use folder::{build_project, with_metadata, write_project};
use tenon_ir::{Graph, Tensor};
use tenon_manager::Backend;
use tenon_partition::to_abi;
use tenon_passes::{PassContext, specialize};
use tenon_plugin_api::abi::Project;
use tenon_runtime::{Result, order_inputs};

use self::free::Attempt;
use crate::free_axes::FreeAxes;

/// The source project for a model. `inputs` are an example of what it takes: each size that the
/// model leaves free stays free, as far as the model and the backend allow. An input whose contents
/// decide a shape is built in.
///
/// It fails if the backend declines a node, or if the graph depends on computed data.
pub fn emit(
    model: &Graph,
    inputs: &[(String, Tensor)],
    backend: &Backend,
    passes: &PassContext,
) -> Result<Project> {
    let inputs = order_inputs(model, inputs)?;
    let mut free = FreeAxes::new(model, &inputs);
    free.ranges.clone_from(&passes.ranges);
    if !backend.takes_free_sizes() {
        free.axes.retain(|it| it.axis == 0);
    }
    // These wait until there is a project, because an error makes them moot.
    let mut warnings = Vec::new();
    let project = loop {
        if free.axes.is_empty() {
            let body = whole::region(specialize(model, &inputs)?, backend, passes)?;
            break backend.emit(&to_abi(&body)?)?;
        }
        let before = free.axes.clone();
        let reason = match free::attempt(model, &free, backend, passes) {
            Ok(Attempt::Written(project)) => break project,
            Ok(Attempt::Fixes(axes)) => {
                free.axes.retain(|axis| !axes.contains(axis));
                format!("the model, or its code for {}, changes with that size", backend.name())
            }
            Err(error) => {
                free.narrow();
                error.to_string()
            }
        };
        for axis in before.into_iter().filter(|axis| !free.axes.contains(axis)) {
            warnings.push(format!(
                "`{}` is fixed at {}: {reason}",
                free.label(axis),
                free.size(axis)
            ));
        }
    };
    warnings.sort();
    warnings.dedup();
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(folder::with_plugin_files(project, model, backend)?)
}
