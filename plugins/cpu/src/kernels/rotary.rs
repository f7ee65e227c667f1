//! Turns pairs of elements by angles from a table.

use tenon_plugin_api::Result;

use super::normalize::for_vectors;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, share};

/// Reads a tensor, and the cosines and the sines for each of its rows. All rows are contiguous.
pub struct Rotary {
    /// Each row's place in the three inputs and in the output.
    rows: Walk<4>,
    len: usize,
    pairs: usize,
    interleaved: bool,
    tasks: usize,
}

impl Rotary {
    pub fn new(
        machine: &Machine,
        interleaved: bool,
        [x, cos, sin]: &[Tensor; 3],
        output: &Tensor,
    ) -> Self {
        let outer = output.layout().order(4).into_iter().filter(|&axis| axis != 3);
        let rows = Walk::new(
            outer.map(|at| (x.shape[at], [x, cos, sin, output].map(|it| it.strides[at]))),
        );
        let tasks = machine.tasks(x.elements()).min(rows.len());
        Self { rows, len: x.shape[3], pairs: cos.shape[3], interleaved, tasks }
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(&self, simd: S, row: usize, memory: &Memory) {
        let (offsets, pairs) = (self.rows.at(row), self.pairs);
        // SAFETY: the row is inside each tensor, and its pairs are inside it.
        unsafe {
            let [x, cos, sin] = [0, 1, 2].map(|at| memory.input::<f32>(at).offset(offsets[at]));
            let y = memory.output::<f32>(0).offset(offsets[3]);
            if self.interleaved {
                for pair in 0..pairs {
                    let [a, b] = x.cast::<[f32; 2]>().add(pair).read_unaligned();
                    let (cos, sin) =
                        (cos.add(pair).read_unaligned(), sin.add(pair).read_unaligned());
                    y.cast::<[f32; 2]>().add(pair).write([a * cos - b * sin, a * sin + b * cos]);
                }
            } else {
                for_vectors!(at, count in 0..pairs, {
                    let (a, b) = (simd.load_some(x.add(at), count), simd.load_some(x.add(pairs + at), count));
                    let (cos, sin) = (simd.load_some(cos.add(at), count), simd.load_some(sin.add(at), count));
                    simd.store_some(y.add(at), count, a * cos - b * sin);
                    simd.store_some(y.add(pairs + at), count, a.mul_add(sin, b * cos));
                });
            }
            for_vectors!(at, count in 2 * pairs..self.len, {
                simd.store_some(y.add(at), count, simd.load_some(x.add(at), count));
            });
        }
    }
}

impl Kernel for Rotary {
    fn name(&self) -> String {
        "rotary".into()
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        dispatch!(isa, simd => for row in share(self.rows.len(), self.tasks, task) {
            // SAFETY: the caller's promise.
            unsafe { self.row(simd, row, memory) };
        });
        Ok(())
    }
}
