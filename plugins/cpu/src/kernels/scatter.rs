//! Combines updates with the places in a tensor that indices name.

use tenon_plugin_api::ops::ScatterReduction;
use tenon_plugin_api::{DType, Result};

use super::gather::read_index;
use super::{Kernel, Machine, Memory};
use crate::simd::Isa;
use crate::walk::{Walk, share};

/// Reads dense indices and dense updates `[outer, count, inner]`, and changes its output in place.
/// Updates that differ in their outer or inner position never meet, so tasks share those out.
pub struct Scatter {
    /// Where those positions lie in the output.
    pub outer: Walk<1>,
    pub inner: Walk<1>,
    pub count: usize,
    /// The size and the stride of each axis that a tuple indexes.
    pub indexed: Vec<(usize, isize)>,
    /// Whether each update has a tuple of its own. Otherwise the inner positions share one.
    pub by_element: bool,
    pub index_type: DType,
    /// Any but `None` is of f32.
    pub reduction: ScatterReduction,
    pub element: usize,
    pub tasks: usize,
}

impl Scatter {
    /// Sets the number of tasks.
    pub fn divided(self, machine: &Machine) -> Self {
        let (outer, inner) = (self.outer.len(), self.inner.len());
        Self { tasks: machine.tasks(outer * self.count * inner).min(outer.max(inner / 64)), ..self }
    }

    #[inline(always)]
    unsafe fn place(&self, tuple: usize, memory: &Memory) -> Result<isize> {
        let mut offset = 0;
        for (position, &(size, stride)) in (tuple * self.indexed.len()..).zip(&self.indexed) {
            // SAFETY: the caller vouches for the tuple.
            offset += stride
                * unsafe { read_index(self.index_type, memory.input(0), position, size) }? as isize;
        }
        Ok(offset)
    }

    unsafe fn apply<T>(
        &self,
        task: usize,
        memory: &Memory,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let (mut outer, mut inner) = (0..self.outer.len(), 0..self.inner.len());
        let divided = if outer.len() >= self.tasks { &mut outer } else { &mut inner };
        *divided = share(divided.len(), self.tasks, task);
        let (runs, [step]) =
            (Vec::from_iter(self.inner.runs(inner.clone())), self.inner.innermost().strides);
        for block in outer {
            let [origin] = self.outer.at(block);
            for row in block * self.count..(block + 1) * self.count {
                let mut update = row * self.inner.len() + inner.start;
                // SAFETY: the updates and their tuples are inside the inputs, and indices are checked.
                unsafe {
                    let shared =
                        if self.by_element { None } else { Some(self.place(row, memory)?) };
                    for &([start], len) in &runs {
                        let change = |position: usize, place: isize| {
                            let to = memory
                                .output::<T>(0)
                                .offset(origin + start + place + position as isize * step);
                            to.write(combine(
                                to.read(),
                                memory.input::<T>(1).add(update + position).read_unaligned(),
                            ));
                        };
                        match shared {
                            Some(place) => (0..len).for_each(|position| change(position, place)),
                            None => {
                                for position in 0..len {
                                    change(position, self.place(update + position, memory)?);
                                }
                            }
                        }
                        update += len;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Kernel for Scatter {
    fn name(&self) -> String {
        "scatter".into()
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, _: Isa, task: usize, memory: &Memory) -> Result<()> {
        let or_nan = |wins: bool, old: f32, new: f32| if wins || new.is_nan() { new } else { old };
        // SAFETY: the caller's promise.
        unsafe {
            match (self.reduction, self.element) {
                (ScatterReduction::Add, _) => self.apply(task, memory, |a: f32, b| a + b),
                (ScatterReduction::Mul, _) => self.apply(task, memory, |a: f32, b| a * b),
                (ScatterReduction::Max, _) => {
                    self.apply(task, memory, |a: f32, b| or_nan(b > a, a, b))
                }
                (ScatterReduction::Min, _) => {
                    self.apply(task, memory, |a: f32, b| or_nan(b < a, a, b))
                }
                (_, 1) => self.apply(task, memory, |_: u8, new| new),
                (_, 2) => self.apply(task, memory, |_: u16, new| new),
                (_, 4) => self.apply(task, memory, |_: u32, new| new),
                _ => self.apply(task, memory, |_: u64, new| new),
            }
        }
    }
}
