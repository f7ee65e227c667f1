//! Runs the samples, and shows the numbers of chosen tensors to one observer each.

use tenon_ir::ValueId;
use tenon_plugin_api::Result;
use tenon_runtime::Progress;

use crate::dataset::in_sample;
use crate::model::exposing;
use crate::parallel::in_parallel;
use crate::score::outputs;
use crate::tool::Bench;

/// Calls `see` with each f32 value's observer and its numbers, for every sample.
pub fn watch<T: Send>(
    bench: &Bench,
    task: &str,
    observers: &mut [(ValueId, T)],
    see: impl Fn(&mut T, &[f32]) -> Result<()> + Sync,
) -> Result<()> {
    if observers.is_empty() {
        return Ok(());
    }
    let (graph, values) = (&bench.model.graph, Vec::from_iter(observers.iter().map(|it| it.0)));
    let session = bench.target.session(exposing(graph, &values))?;
    let mut progress = Progress::new(task, bench.samples.len());
    for (index, sample) in bench.samples.iter().enumerate() {
        let tensors = outputs(&session, sample).map_err(|why| in_sample(why, index))?;
        let shown =
            in_parallel(bench.services, observers.iter_mut().zip(tensors), |(it, tensor)| {
                let ((value, observer), tensor) = (it, tensor.aligned()?);
                let numbers = if tensor.bytes().is_empty() {
                    &[]
                } else {
                    bytemuck::cast_slice(tensor.bytes())
                };
                see(observer, numbers)
                    .map_err(|why| why.context(format_args!("`{}`", graph[*value].name)))
            });
        shown.into_iter().collect::<Result<()>>().map_err(|why| in_sample(why, index))?;
        progress.step();
    }
    Ok(())
}
