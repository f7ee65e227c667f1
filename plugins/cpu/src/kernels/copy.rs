//! Copies between strided tensors: every change of layout, concatenation and padding.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, MAX_LANES, Simd, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Loop, Walk, share};

/// How many columns of a transposition are done in one go.
const STRIP: usize = 64;

/// Copies each input into its own part of the output.
#[derive(Debug)]
pub struct Copy {
    parts: Vec<Part>,
    element: usize,
    tasks: usize,
}

#[derive(Debug)]
struct Part {
    /// Where the part starts in the output.
    origin: usize,
    /// Offsets into the input and the output.
    walk: Walk<2>,
    /// For a transposition, the loops that are contiguous in the input and in the output, which
    /// `walk` then leaves out.
    crossed: Option<[Loop<2>; 2]>,
}

impl Copy {
    /// Takes pairs of an input and a view of the output, which starts at its buffer's start.
    pub fn new(machine: &Machine, pairs: &[(Tensor, Tensor)]) -> Self {
        let element = pairs[0].1.dtype.size();
        let parts = pairs.iter().map(|(from, to)| Part::new(from, to, element)).collect();
        let elements: usize = pairs.iter().map(|(_, to)| to.elements()).sum();
        Self { parts, element, tasks: machine.tasks(elements * element.min(2) / 2) }
    }
}

impl Part {
    fn new(from: &Tensor, to: &Tensor, element: usize) -> Self {
        let order = to.layout().order(to.rank());
        let mut loops: Vec<_> = order
            .into_iter()
            .map(|at| (to.shape[at], [from.strides[at], to.strides[at]]))
            .collect();
        let mut walk = Walk::new(loops);
        let (inner, last) = (walk.innermost(), walk.loops().len() - 1);
        let along = walk.loops()[..last].iter().position(|level| level.strides[0] == 1);
        let mut crossed = None;
        if let Some(depth) = along.filter(|_| inner.strides[0] != 1) {
            let along = walk.loops()[depth];
            if element == 4 && inner.strides[1] == 1 && inner.size.min(along.size) >= 8 {
                crossed = Some([along, inner]);
                walk = walk.without(&[depth, last]);
            } else if inner.size < 8 && along.size > inner.size {
                // A short innermost loop, as over an image's colours, costs more than it saves.
                loops = walk.loops().iter().map(|level| (level.size, level.strides)).collect();
                loops[depth..].rotate_left(1);
                walk = Walk::new(loops);
            }
        }
        Self { origin: to.offset, walk, crossed }
    }
}

/// Copies `len` elements of `element` bytes, whose strides count elements.
///
/// # Safety
/// They must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn run(element: usize, from: *const u8, to: *mut u8, strides: [isize; 2], len: usize) {
    #[inline(always)]
    unsafe fn typed<T: Clone>(from: *const T, to: *mut T, strides: [isize; 2], len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if strides == [0, 1] {
                let value = from.read_unaligned();
                (0..len).for_each(|index| to.add(index).write_unaligned(value.clone()));
            } else {
                for index in 0..len as isize {
                    let value = from.offset(index * strides[0]).read_unaligned();
                    to.offset(index * strides[1]).write_unaligned(value);
                }
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match element {
            _ if strides == [1, 1] => to.copy_from_nonoverlapping(from, len * element),
            1 => typed::<u8>(from, to, strides, len),
            2 => typed::<u16>(from.cast(), to.cast(), strides, len),
            4 => typed::<u32>(from.cast(), to.cast(), strides, len),
            _ => typed::<u64>(from.cast(), to.cast(), strides, len),
        }
    }
}

/// Transposes a matrix whose `rows` are contiguous at `from` and whose columns are so at `to`.
#[inline(always)]
unsafe fn transpose<S: Simd>(
    simd: S,
    (from, to): (*const f32, *mut f32),
    [down, across]: [Loop<2>; 2],
    rows: Range<usize>,
) {
    for column in (0..across.size).step_by(S::LANES) {
        for row in rows.clone().step_by(S::LANES) {
            let (height, width) = (rows.end - row, across.size - column);
            let mut square = [simd.splat(0.0); MAX_LANES];
            // SAFETY: only the square's elements that are inside the matrix are touched.
            unsafe {
                for (index, vector) in square[..width.min(S::LANES)].iter_mut().enumerate() {
                    let start = (column + index) as isize * across.strides[0] + row as isize;
                    *vector = simd.load_some(from.offset(start), height);
                }
                simd.transpose(&mut square);
                for (index, &vector) in square[..height.min(S::LANES)].iter().enumerate() {
                    let start = (row + index) as isize * down.strides[1] + column as isize;
                    simd.store_some(to.offset(start), width, vector);
                }
            }
        }
    }
}

impl Kernel for Copy {
    fn name(&self) -> String {
        "copy".into()
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        for (index, Part { origin, walk, crossed }) in self.parts.iter().enumerate() {
            let output = memory.output::<u8>(0).wrapping_add(origin * self.element);
            let locate = |[from, to]: [isize; 2]| {
                let size = self.element as isize;
                let from = memory.input::<u8>(index).wrapping_offset(from * size);
                (from, output.wrapping_offset(to * size))
            };
            let Some(crossed) = *crossed else {
                for (offsets, len) in walk.runs(share(walk.len(), self.tasks, task)) {
                    let (from, to) = locate(offsets);
                    // SAFETY: the run is inside both tensors.
                    unsafe { run(self.element, from, to, walk.innermost().strides, len) };
                }
                continue;
            };
            let strips = crossed[0].size.div_ceil(STRIP);
            for strip in share(walk.len() * strips, self.tasks, task) {
                let (from, to) = locate(walk.at(strip / strips));
                let first = strip % strips * STRIP;
                let rows = first..crossed[0].size.min(first + STRIP);
                // SAFETY: the matrix is inside both tensors.
                dispatch!(isa, simd => unsafe { transpose(simd, (from.cast(), to.cast()), crossed, rows) });
            }
        }
        Ok(())
    }
}
