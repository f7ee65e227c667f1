//! Runs the samples, and shows the numbers of chosen tensors to one observer each.

use std::sync::Mutex;

use tenon_ir::ValueId;
use tenon_manager::Services;
use tenon_plugin_api::Result;
use tenon_runtime::Progress;

use crate::dataset::in_sample;
use crate::model::exposing;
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

/// Maps items on the thread pool, and keeps their order.
pub fn in_parallel<T: Send, R: Send>(
    services: &Services,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    services.parallel_for(slots.len(), &|index| {
        let mut slot = slots[index].lock().expect("each slot has one user");
        slot.1 = slot.0.take().map(&work);
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect()
}
