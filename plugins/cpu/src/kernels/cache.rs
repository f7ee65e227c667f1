//! Writes new rows into a cache of keys or values.

use tenon_plugin_api::{Result, ops};

use super::{Kernel, Machine, Memory};
use crate::simd::Isa;
use crate::tensor::Tensor;
use crate::walk::share;

/// Reads contiguous new rows and the other operands, which are dense. The earlier cache is not copied
/// if the output holds it already.
pub struct CacheUpdate {
    op: ops::CacheUpdate,
    /// How many rows are new, and how many the earlier cache has.
    rows: usize,
    earlier: usize,
    drops_rows: bool,
    /// The distances in bytes between the new rows of samples, of heads and of positions.
    strides: [isize; 3],
    row_bytes: usize,
    tasks: usize,
}

impl CacheUpdate {
    pub fn new(machine: &Machine, op: &ops::CacheUpdate, inputs: &[Tensor]) -> Self {
        let (new, earlier) = (&inputs[0], inputs.get(2).map_or(0, |old| old.shape[2]));
        // A cache that keeps its shape is meant to be updated in place.
        let written =
            if earlier == op.shape[2] { new.elements() } else { op.shape.iter().product() };
        Self {
            op: op.clone(),
            rows: new.shape[2],
            earlier,
            drops_rows: inputs.len() > 3,
            strides: [0, 1, 2].map(|axis| new.strides[axis] * new.dtype.size() as isize),
            row_bytes: new.shape[3] * new.dtype.size(),
            tasks: machine.tasks(written).min(op.shape[0] * op.shape[1]),
        }
    }
}

impl Kernel for CacheUpdate {
    fn name(&self) -> String {
        "cache update".into()
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, _: Isa, task: usize, memory: &Memory) -> Result<()> {
        let (heads, row) = (self.op.shape[1], self.row_bytes);
        let (old, whole) = (self.earlier * row, self.op.shape[2] * row);
        for index in share(self.op.shape[0] * heads, self.tasks, task) {
            let (sample, head) = ((index / heads) as isize, (index % heads) as isize);
            // SAFETY: the head is inside each tensor, and `place` keeps the new rows inside the cache.
            unsafe {
                let of_sample = |input| memory.input::<i64>(input).offset(sample).read_unaligned();
                let place = self.op.place(of_sample(1), self.rows, self.earlier)?;
                let count = if self.drops_rows { of_sample(3) } else { 0 };
                let dropped = ops::CacheUpdate::dropped(count, self.earlier)? * row;
                let (to, kept) = (memory.output::<u8>(0).add(index * whole), old - dropped);
                if kept > 0 && !memory.is_in_output(2) {
                    let from = memory.input::<u8>(2).add(index * old + dropped);
                    to.copy_from_nonoverlapping(from, kept);
                } else if dropped > 0 {
                    to.copy_from(to.add(dropped), kept);
                }
                to.add(kept).write_bytes(0, whole - kept);
                let new =
                    memory.input::<u8>(0).offset(sample * self.strides[0] + head * self.strides[1]);
                for (position, target) in (0..).zip(place) {
                    to.add(target * row)
                        .copy_from_nonoverlapping(new.offset(position * self.strides[2]), row);
                }
            }
        }
        Ok(())
    }
}
