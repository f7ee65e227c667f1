//! Lays a model's blocks out in panels.

use tenon_plugin_api::ops::BlockMatMul;
use tenon_plugin_api::{DType, Result};

use super::Blocks;
use crate::kernels::halves::read_float;
use crate::kernels::pack::{Format, Panels};
use crate::kernels::{Kernel, Machine, Memory};
use crate::simd::Isa;
use crate::tensor::Tensor;
use crate::walk::share;

/// Reads the dense weights, scales and perhaps zero points of a [`BlockMatMul`].
pub struct PackBlocks {
    pub panels: Panels,
    op: BlockMatMul,
    blocks: Blocks,
    /// The bytes in a row of the weights.
    pitch: usize,
    /// The types of the scales and the zero points.
    dtypes: [DType; 2],
    tasks: usize,
}

impl PackBlocks {
    pub fn new(machine: &Machine, op: &BlockMatMul, depth: usize, operands: &[Tensor]) -> Self {
        let blocks =
            Blocks { bits: op.bits, size: op.block_size, has_zero_points: operands.len() > 2 };
        let columns = operands[1].shape[usize::from(!op.transposed)];
        let panels = Panels::new(machine.isa, depth, columns).in_format(Format::Blocks(blocks));
        let tasks = machine.tasks(depth * columns).min(panels.count());
        let dtypes = [operands[1].dtype, operands[operands.len() - 1].dtype];
        Self { panels, op: op.clone(), blocks, pitch: operands[0].shape[1], dtypes, tasks }
    }

    /// A column's next weights from `first` on, as a word of a panel.
    #[inline(always)]
    fn word<const BITS: usize>(&self, weights: &[u8], column: usize, first: usize) -> u32 {
        let (count, mask) = (32 / BITS, (1 << BITS) - 1);
        let in_order = if self.op.transposed && first + count <= self.panels.depth {
            bytemuck::pod_read_unaligned(&weights[column * self.pitch + first * BITS / 8..][..4])
        } else {
            let field = |k: usize| match self.op.transposed {
                true => self.op.field(&weights[column * self.pitch..], k),
                false => self.op.field(&weights[k * self.pitch..], column),
            };
            let depths = first..self.panels.depth.min(first + count);
            depths.rev().fold(0, |word, k| word << BITS | field(k) as u32 & mask)
        };
        let sign = if self.op.signed { 1 << (BITS - 1) } else { 0 };
        let placed =
            |at: usize| (in_order >> (at * BITS) & mask ^ sign) << (at % 4 * 8 + at / 4 * BITS);
        (0..count).fold(0, |word, at| word | placed(at))
    }

    /// Writes one column, whose words are `pitch` apart.
    unsafe fn column<const BITS: usize>(
        &self,
        column: usize,
        mut to: *mut f32,
        pitch: usize,
        memory: &Memory,
    ) {
        let (Panels { depth, columns, .. }, size) = (self.panels, self.blocks.size);
        let (rows, count) =
            (if self.op.transposed { columns } else { depth }, depth.div_ceil(size));
        // SAFETY: the operands have the shapes that this was made for, and `to` is a column of a panel.
        unsafe {
            let weights = std::slice::from_raw_parts(memory.input::<u8>(0), rows * self.pitch);
            let mut put = |bits: u32| {
                to.cast::<u32>().write(bits);
                to = to.wrapping_add(pitch);
            };
            for block in 0..count {
                let at = if self.op.transposed {
                    column * count + block
                } else {
                    block * columns + column
                };
                put(read_float(self.dtypes[0], memory.input(1), at as isize).to_bits());
                if self.blocks.has_zero_points {
                    let shift = ((1 << (BITS - 1)) - self.op.middle()) as f32;
                    put((read_float(self.dtypes[1], memory.input(2), at as isize) + shift)
                        .to_bits());
                }
                for first in (block * size..(block + 1) * size).step_by(32 / BITS) {
                    put(self.word::<BITS>(weights, column, first));
                }
            }
        }
    }
}

impl Kernel for PackBlocks {
    fn name(&self) -> String {
        format!("pack {}-bit {}x{}", self.blocks.bits, self.panels.depth, self.panels.columns)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let write = match self.blocks.bits {
            2 => Self::column::<2>,
            4 => Self::column::<4>,
            _ => Self::column::<8>,
        };
        for index in share(self.panels.count(), self.tasks, task) {
            let panel = self.panels.at(index, isa.lanes());
            // SAFETY: this is one panel of the result, and columns of the weights.
            unsafe {
                let to = memory.output::<f32>(0).add(panel.offset);
                if panel.width < isa.panel() {
                    to.write_bytes(0, self.panels.words() - panel.offset);
                }
                for column in 0..panel.width {
                    write(self, panel.column + column, to.add(column), isa.panel(), memory);
                }
            }
        }
        Ok(())
    }
}
