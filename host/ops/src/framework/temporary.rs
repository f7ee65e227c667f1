//! Working memory for kernels, which each thread keeps so that a warm run allocates none.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use tenon_plugin_api::Result;
use tenon_plugin_api::memory::Buffer;

thread_local! {
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// A slice that goes back to its thread's pool when dropped.
pub struct Temporary<T> {
    buffer: Option<Buffer>,
    bytes: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Temporary<T> {
    /// `len` zeros.
    pub fn zeros(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        // Dropping a spare that is too small bounds the pool by the most that one kernel holds.
        let buffer = match SPARE.with_borrow_mut(Vec::pop).filter(|spare| spare.len() >= bytes) {
            Some(mut spare) => {
                spare[..bytes].fill(0);
                spare
            }
            None => Buffer::zeroed(bytes)?,
        };
        Ok(Self { buffer: Some(buffer), bytes, element: PhantomData })
    }
}

impl<T: Pod> Deref for Temporary<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.buffer.as_ref().map_or(&[], |buffer| bytemuck::cast_slice(&buffer[..self.bytes]))
    }
}

impl<T: Pod> DerefMut for Temporary<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let buffer = self.buffer.as_mut();
        buffer.map_or(&mut [], |buffer| bytemuck::cast_slice_mut(&mut buffer[..self.bytes]))
    }
}

impl<T> Drop for Temporary<T> {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.extend(self.buffer.take()));
    }
}
