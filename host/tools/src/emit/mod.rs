//! Has a backend write a whole model as a source project.

mod batch;
mod folder;
mod whole;

pub use folder::{build_project, with_metadata, write_project};
use tenon_ir::{Graph, Tensor};
use tenon_manager::Backend;
use tenon_passes::PassContext;
use tenon_plugin_api::abi::Project;
use tenon_runtime::{Result, order_inputs};

/// The source project for a model, with the shapes of `inputs`. An input whose contents decide a
/// shape is fixed too. The batch size stays free where the model allows it.
///
/// It fails if the backend declines a node, or if the graph depends on computed data.
pub fn emit(
    model: &Graph,
    inputs: &[(String, Tensor)],
    backend: &Backend,
    passes: &PassContext,
) -> Result<Project> {
    let inputs = order_inputs(model, inputs)?;
    let fixed = whole::region(model, &inputs, backend, passes)?;
    let free = batch::free_region(model, &inputs, backend, passes, &fixed);
    Ok(backend.emit(&free.unwrap_or(fixed))?)
}
