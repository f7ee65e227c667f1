//! Each thread's own memory, which a task works in and which stays in that thread's cache.

use std::cell::RefCell;

use tenon_plugin_api::Result;
use tenon_plugin_api::memory::{Buffer, HUGE_PAGE};

thread_local! {
    /// A stack, since a task may take one workspace while it holds another.
    static SPARES: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Memory with arbitrary contents, which goes back to the thread when dropped.
pub struct Workspace(Option<Buffer>);

impl Workspace {
    /// Takes aligned areas for these numbers of floats. They last as long as the workspace.
    pub fn take<const N: usize>(floats: [usize; N]) -> Result<(Self, [*mut f32; N])> {
        let sizes = floats.map(|floats| floats.next_multiple_of(16) * size_of::<f32>());
        let bytes: usize = sizes.iter().sum();
        let mut buffer = match SPARES.with_borrow_mut(Vec::pop) {
            Some(spare) if spare.len() >= bytes => spare,
            // One huge page maps to the cache without conflicts, and is all that most tasks need.
            _ if bytes > HUGE_PAGE / 16 => Buffer::zeroed(bytes.next_multiple_of(HUGE_PAGE))?,
            _ => Buffer::zeroed(bytes)?,
        };
        let mut next = buffer.as_mut_ptr();
        let areas = sizes.map(|size| {
            let area = next.cast();
            next = next.wrapping_add(size);
            area
        });
        Ok((Self(Some(buffer)), areas))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        SPARES.with_borrow_mut(|spares| spares.extend(self.0.take()));
    }
}
