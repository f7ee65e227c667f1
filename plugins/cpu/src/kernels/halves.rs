//! Floats of 16 bits. Kernels compute in f32, and weights stay narrow until they are in the cache.

use tenon_plugin_api::{DType, Result, bf16, f16};

use super::pack::{Format, Pack, Panels};
use super::{Kernel, Machine, Memory};
use crate::simd::{Half, Isa, MAX_LANES, Simd, Vector, enter};
use crate::tensor::Tensor;
use crate::walk::{pieces, share};

/// The float of any width at `index`.
///
/// # Safety
/// It must be readable.
#[inline]
pub unsafe fn read_float(dtype: DType, from: *const u8, index: isize) -> f32 {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F16 => from.cast::<f16>().offset(index).read_unaligned().to_f32(),
            DType::BF16 => from.cast::<bf16>().offset(index).read_unaligned().to_f32(),
            _ => from.cast::<f32>().offset(index).read_unaligned(),
        }
    }
}

/// Converts `len` floats to f32.
///
/// # Safety
/// That many must be readable at `from` and writable at `to`.
#[inline(never)]
pub unsafe fn widen<S: Simd>(simd: S, half: Half, from: *const u16, to: *mut f32, len: usize) {
    enter!(simd, {
        let (whole, mut last) = (len - len % S::LANES, [0; MAX_LANES]);
        // SAFETY: the caller's promise. The end goes through a whole vector's room.
        unsafe {
            for at in (0..whole).step_by(S::LANES) {
                simd.load_halves(from.add(at), half).store(to.add(at));
            }
            if whole < len {
                from.add(whole).cast::<u8>().copy_to(last.as_mut_ptr().cast(), 2 * (len - whole));
                simd.load_halves(last.as_ptr(), half).store_first(to.add(whole), len - whole);
            }
        }
    })
}

/// Does what [`Pack`] does for floats of 16 bits, which stay so unless the format is of f32.
pub struct PackHalves {
    pack: Pack,
    dtype: DType,
}

impl PackHalves {
    pub fn new(machine: &Machine, source: &Tensor, batch_rank: usize, format: Format) -> Self {
        let mut pack = Pack::new(machine, source, batch_rank);
        pack.panels = pack.panels.in_format(format);
        Self { pack, dtype: source.dtype }
    }

    pub fn panels(&self) -> Panels {
        self.pack.panels
    }

    /// The size of the result.
    pub fn words(&self) -> usize {
        self.pack.words()
    }
}

impl Kernel for PackHalves {
    fn name(&self) -> String {
        self.pack.name()
    }

    fn tasks(&self) -> usize {
        self.pack.tasks()
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let Pack { panels, batch, rows, column_stride, .. } = &self.pack;
        let (mut sources, mut targets) = ([0; 256], [0; 256]);
        for index in share(batch.len() * panels.count(), self.tasks(), task) {
            let (matrix, panel) =
                (index / panels.count(), panels.at(index % panels.count(), isa.lanes()));
            let first = batch.at(matrix)[0] + panel.column as isize * column_stride;
            let to = memory.output::<f32>(0).wrapping_add(matrix * panels.words() + panel.offset);
            let pitch = panel.vectors * isa.lanes();
            for some in pieces(0..panels.depth, sources.len()) {
                let (sources, targets) = (&mut sources[..some.len()], &mut targets[..some.len()]);
                rows.tabulate(some.start, [sources, targets]);
                for (source, &target) in sources.iter().zip(&*targets) {
                    for column in 0..pitch {
                        let from = first + source + column as isize * column_stride;
                        let (at, is_inside) =
                            (target as usize * pitch + column, column < panel.width);
                        // SAFETY: only columns inside the matrix are read, and the panel is padded.
                        unsafe {
                            if panels.format == Format::Floats {
                                let read = || read_float(self.dtype, memory.input(0), from);
                                to.add(at).write(if is_inside { read() } else { 0.0 });
                            } else {
                                let read = || memory.input::<u16>(0).offset(from).read_unaligned();
                                to.cast::<u16>().add(at).write(if is_inside { read() } else { 0 });
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
