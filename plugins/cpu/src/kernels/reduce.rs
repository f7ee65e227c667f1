//! Reduces the middle axis of a dense tensor `[outer, size, inner]`.

use tenon_plugin_api::Result;

use super::function::Binary;
use super::total::{STRETCH, Total};
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, MAX_LANES, Simd, Vector, dispatch};
use crate::walk::{pieces, share};

/// How many vectors of results are worked on at once.
const COLUMNS: usize = 4;

pub struct Reduce {
    /// Add, Mul, Min or Max.
    function: Binary,
    /// What each result is divided by.
    divisor: f32,
    shape: [usize; 3],
    /// How many parts the inner axis is cut into.
    strips: usize,
    tasks: usize,
}

impl Reduce {
    pub fn new(machine: &Machine, function: Binary, divisor: f32, shape: [usize; 3]) -> Self {
        let strips = shape[2].div_ceil(COLUMNS * machine.isa.lanes());
        let tasks = machine.tasks(shape.iter().product::<usize>() / 2).min(shape[0] * strips);
        Self { function, divisor, shape, strips, tasks }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(
        &self,
        simd: S,
        function: Binary,
        neutral: f32,
        task: usize,
        memory: &Memory,
    ) {
        let [outer, size, inner] = self.shape;
        for index in share(outer * self.strips, self.tasks, task) {
            let (block, first) = (index / self.strips, index % self.strips * COLUMNS * S::LANES);
            let from = memory.input::<f32>(0).wrapping_add(block * size * inner + first);
            let to = memory.output::<f32>(0).wrapping_add(block * inner + first);
            // SAFETY: this is one strip of one block.
            unsafe {
                if inner == 1 {
                    to.write(along(simd, function, neutral, from, size) / self.divisor);
                } else {
                    self.across(simd, function, neutral, (from, to), inner - first);
                }
            }
        }
    }

    /// Reduces up to [`COLUMNS`] vectors of the `width` columns that are left.
    #[inline(always)]
    unsafe fn across<S: Simd>(
        &self,
        simd: S,
        function: Binary,
        neutral: f32,
        (from, to): (*const f32, *mut f32),
        width: usize,
    ) {
        let [_, size, inner] = self.shape;
        let mut totals = [Total::new(simd, function, neutral); COLUMNS];
        for rows in pieces(0..size, STRETCH) {
            let mut partials = [simd.splat(neutral); COLUMNS];
            for row in rows {
                for (at, partial) in (0..).step_by(S::LANES).zip(&mut partials) {
                    if at < width {
                        // SAFETY: these columns are inside the row.
                        let x = unsafe { simd.load_some(from.add(row * inner + at), width - at) };
                        *partial = function.of(simd, *partial, x);
                    }
                }
            }
            for (total, partial) in totals.iter_mut().zip(partials) {
                total.push(partial);
            }
        }
        for (at, total) in (0..width).step_by(S::LANES).zip(totals) {
            let result = total.result() / simd.splat(self.divisor);
            // SAFETY: these columns are inside the result.
            unsafe { simd.store_some(to.add(at), width - at, result) };
        }
    }
}

/// Reduces `len` neighbours.
#[inline(always)]
unsafe fn along<S: Simd>(
    simd: S,
    function: Binary,
    neutral: f32,
    from: *const f32,
    len: usize,
) -> f32 {
    let mut total = Total::new(simd, function, neutral);
    for stretch in pieces(0..len, STRETCH * S::LANES) {
        let mut partial = simd.splat(neutral);
        for at in stretch.step_by(S::LANES) {
            // SAFETY: the caller vouches for `len` floats.
            let x = unsafe { simd.load_some(from.add(at), len - at) };
            let x = if len - at < S::LANES { simd.keep_first(len - at, x, neutral) } else { x };
            partial = function.of(simd, partial, x);
        }
        total.push(partial);
    }
    let mut total = total.result();
    for _ in 0..S::LANES.ilog2() {
        let (low, high) = total.interleave(total);
        total = function.of(simd, low, high);
    }
    let mut lanes = [0.0; MAX_LANES];
    // SAFETY: the array is as long as the longest vector.
    unsafe { total.store(lanes.as_mut_ptr()) };
    lanes[0]
}

impl Kernel for Reduce {
    fn name(&self) -> String {
        let [outer, size, inner] = self.shape;
        format!("reduce {outer}x{size}x{inner}")
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        macro_rules! with {
            ($function:ident, $neutral:expr) => {
                // SAFETY: the caller's promise.
                dispatch!(isa, simd => unsafe {
                    self.compute(simd, Binary::$function, $neutral, task, memory)
                })
            };
        }
        match self.function {
            Binary::Mul => with!(Mul, 1.0),
            Binary::Min => with!(Min, f32::INFINITY),
            Binary::Max => with!(Max, f32::NEG_INFINITY),
            _ => with!(Add, 0.0),
        }
        Ok(())
    }
}

/// Sums each row of a dense matrix of i64, as the lengths in a mask are found.
pub struct SumIntegers {
    pub rows: usize,
    pub len: usize,
}

impl Kernel for SumIntegers {
    fn name(&self) -> String {
        format!("integer sum {}x{}", self.rows, self.len)
    }

    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, _: Isa, _: usize, memory: &Memory) -> Result<()> {
        for row in 0..self.rows {
            // SAFETY: the row is inside the input, and has its place in the output.
            unsafe {
                let terms = (0..self.len)
                    .map(|at| memory.input::<i64>(0).add(row * self.len + at).read_unaligned());
                memory.output::<i64>(0).add(row).write(terms.fold(0, i64::wrapping_add));
            }
        }
        Ok(())
    }
}
