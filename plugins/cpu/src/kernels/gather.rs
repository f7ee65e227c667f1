//! Takes slices at the places that a tensor of indices gives.

use tenon_plugin_api::{DType, Result, ensure};

use super::{Kernel, Machine, Memory};
use crate::simd::Isa;
use crate::walk::share;

/// Reads dense data `[outer, indexed…, slice]` and dense tuples of indices, and writes
/// `[outer, tuples, slice]`.
pub struct Gather {
    pub outer: usize,
    /// The sizes of the axes that a tuple indexes.
    pub indexed: Vec<usize>,
    pub slice_bytes: usize,
    pub tuples: usize,
    /// Whether each outer position has tuples of its own.
    pub batched: bool,
    pub index_type: DType,
    pub tasks: usize,
}

impl Gather {
    /// Sets the number of tasks.
    pub fn divided(self, machine: &Machine) -> Self {
        let tasks = machine.tasks(self.outer * self.tuples * (16 + self.slice_bytes / 4));
        Self { tasks, ..self }
    }
}

/// The index at a position among i32 or i64, counted from the start of an axis of this size.
///
/// # Safety
/// It must be readable.
#[inline(always)]
pub unsafe fn read_index(
    dtype: DType,
    from: *const u8,
    position: usize,
    size: usize,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    let index = unsafe {
        match dtype {
            DType::I32 => from.cast::<i32>().add(position).read_unaligned().into(),
            _ => from.cast::<i64>().add(position).read_unaligned(),
        }
    };
    let range = -(size as i64)..size as i64;
    ensure!(range.contains(&index), "index {index} is out of range for a size of {size}");
    Ok(if index < 0 { index + range.end } else { index } as usize)
}

impl Kernel for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, _: Isa, task: usize, memory: &Memory) -> Result<()> {
        for target in share(self.outer * self.tuples, self.tasks, task) {
            let tuple = if self.batched { target } else { target % self.tuples };
            let mut source = target / self.tuples;
            for (position, &size) in (tuple * self.indexed.len()..).zip(&self.indexed) {
                // SAFETY: the position is inside the indices, which have this type.
                let index =
                    unsafe { read_index(self.index_type, memory.input(1), position, size) }?;
                source = source * size + index;
            }
            // SAFETY: the indices have been checked, so both slices are inside their tensors.
            unsafe {
                let from = memory.input::<u8>(0).add(source * self.slice_bytes);
                let to = memory.output::<u8>(0).add(target * self.slice_bytes);
                to.copy_from_nonoverlapping(from, self.slice_bytes);
            }
        }
        Ok(())
    }
}
