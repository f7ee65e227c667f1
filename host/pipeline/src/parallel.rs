//! Work on the thread pool that gives results.

use std::sync::Mutex;

use tenon_manager::Services;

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
