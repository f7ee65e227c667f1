//! Finds the best elements in each row of a dense matrix of f32. NaN counts as the largest number.

use tenon_plugin_api::Result;

use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::walk::{pieces, share};

/// How many elements are looked at together, to see whether any of them matters.
const STRETCH: usize = 64;

/// What is found in each row.
#[derive(Clone, Copy)]
pub enum Ranking {
    /// The i64 index of the best, which is any NaN whatever `largest` says.
    Best { takes_last: bool },
    /// So many of the best, and their i64 indices.
    Top(usize),
}

pub struct Rank {
    ranking: Ranking,
    largest: bool,
    rows: usize,
    len: usize,
    tasks: usize,
}

impl Rank {
    /// A row has fewer than 2³² elements.
    pub fn new(
        machine: &Machine,
        ranking: Ranking,
        largest: bool,
        rows: usize,
        len: usize,
    ) -> Self {
        Self { ranking, largest, rows, len, tasks: machine.tasks(rows * len).min(rows) }
    }

    /// A number that is higher for a better element.
    #[inline(always)]
    fn merit(&self, x: f32) -> u32 {
        // Adding zero makes the two zeros equal.
        let bits = (x + 0.0).to_bits();
        let ordered = if bits >> 31 == 0 { bits | 1 << 31 } else { !bits };
        match (x.is_nan(), self.largest) {
            (true, _) if self.largest || matches!(self.ranking, Ranking::Best { .. }) => u32::MAX,
            (true, _) => 0,
            (false, true) => ordered,
            (false, false) => !ordered,
        }
    }

    /// Whether each of a [`STRETCH`] of floats is worse than `bound`.
    #[inline(always)]
    unsafe fn all_lose<S: Simd>(&self, simd: S, from: *const f32, bound: f32) -> bool {
        let (sign, zero) = (if self.largest { 1.0 } else { -1.0 }, simd.splat(0.0));
        let mut survivors = zero;
        for at in (0..STRETCH).step_by(S::LANES) {
            // SAFETY: the caller vouches for the stretch.
            let x = unsafe { simd.load(from.add(at)) } * simd.splat(sign);
            survivors = x.if_less(simd.splat(sign * bound), survivors, simd.splat(1.0));
        }
        !zero.any_less(survivors)
    }

    /// Leaves the best `count` of a row in `kept`, best first: each as its merit above its tie-breaker.
    #[inline(always)]
    unsafe fn select<S: Simd>(
        &self,
        simd: S,
        row: *const f32,
        count: usize,
        flip: u32,
        kept: &mut Vec<u64>,
    ) {
        // SAFETY: the caller vouches for the row.
        let element = |index: usize| unsafe { row.add(index).read_unaligned() };
        let mut bound = None;
        kept.clear();
        for stretch in pieces(0..self.len, STRETCH) {
            if let Some(bound) = bound
                && stretch.len() == STRETCH
                // SAFETY: the stretch is inside the row.
                && unsafe { self.all_lose(simd, row.add(stretch.start), bound) }
            {
                continue;
            }
            let entries = stretch
                .map(|at| u64::from(self.merit(element(at))) << 32 | u64::from(at as u32 ^ flip));
            let worst = if count == 1 {
                let best = entries.fold(kept.pop().unwrap_or(0), u64::max);
                kept.push(best);
                best
            } else {
                kept.extend(entries);
                if kept.len() < 2 * count {
                    continue;
                }
                let worst = *kept.select_nth_unstable_by(count - 1, |a, b| b.cmp(a)).1;
                kept.truncate(count);
                worst
            };
            bound = Some(element((worst as u32 ^ flip) as usize));
        }
        kept.sort_unstable_by(|a, b| b.cmp(a));
        kept.truncate(count);
    }
}

impl Kernel for Rank {
    fn name(&self) -> String {
        format!("rank {}x{}", self.rows, self.len)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let (count, flip, indices) = match self.ranking {
            Ranking::Best { takes_last } => (1, if takes_last { 0 } else { u32::MAX }, 0),
            Ranking::Top(count) => (count, u32::MAX, 1),
        };
        let mut kept = Vec::new();
        dispatch!(isa, simd => for row in share(self.rows, self.tasks, task) {
            // SAFETY: the row is inside the input, and has `count` places in each output.
            unsafe {
                let from = memory.input::<f32>(0).add(row * self.len);
                self.select(simd, from, count, flip, &mut kept);
                for (at, &entry) in (row * count..).zip(&kept) {
                    let index = entry as u32 ^ flip;
                    memory.output::<i64>(indices).add(at).write(index.into());
                    if indices > 0 {
                        memory.output::<f32>(0).add(at).write(from.add(index as usize).read_unaligned());
                    }
                }
            }
        });
        Ok(())
    }
}
