//! Splits a lone query's keys between tasks, and merges what it got from each part by that part's
//! share of the softmax.

use std::slice;

use super::Attention;
use crate::kernels::{Machine, Memory};

/// The least that a task should have of a lone query's scores.
const FEWEST_SCORES: usize = 96;

/// The parts decide how a result rounds, so they depend on nothing that other samples of a batch do.
pub struct KeySplit {
    pub machine: Machine,
    /// The heads of the keys in one sample, and how many heads of the queries each has.
    pub heads: usize,
    pub sharing: usize,
}

impl KeySplit {
    /// More keys never have fewer parts.
    pub fn parts(&self, keys: usize) -> usize {
        self.machine.parts(self.heads, keys * self.sharing / FEWEST_SCORES)
    }
}

impl Attention {
    /// A part has its largest score and the sum of its powers, and then its result.
    pub(super) fn partial_len(&self) -> usize {
        2 + self.values.panels.columns
    }

    fn partial(&self, [group, row, key_part]: [usize; 3], memory: &Memory) -> *mut f32 {
        let index = (group * self.sharing + row) * self.key_parts + key_part;
        memory.partials.at(index * self.partial_len())
    }

    /// Writes those two numbers for a group's row and part, and says where its result goes.
    pub(super) unsafe fn leave(
        &self,
        at: [usize; 3],
        numbers: [f32; 2],
        memory: &Memory,
    ) -> *mut f32 {
        let partial = self.partial(at, memory);
        // SAFETY: each part has its own floats.
        unsafe { partial.cast::<[f32; 2]>().write(numbers) };
        partial.wrapping_add(2)
    }

    /// Writes a group's results, and says whether it could. It cannot if a part has a score that is
    /// NaN or hides all its keys, since what that means depends on the whole row.
    pub(super) unsafe fn merge(&self, group: usize, count: usize, memory: &Memory) -> bool {
        let len = self.partial_len();
        for row in 0..self.sharing {
            let start = self.groups.at(group)[3] + row as isize * self.strides[0][3];
            // SAFETY: the row's parts have been written, and no other task has this row of the output.
            let (parts, result) = unsafe {
                (
                    slice::from_raw_parts(self.partial([group, row, 0], memory), count * len),
                    slice::from_raw_parts_mut(memory.output::<f32>(0).offset(start), len - 2),
                )
            };
            // A part with no keys has no powers.
            let parts = || parts.chunks_exact(len).filter(|part| part[1] != 0.0);
            let largest = parts().fold(f32::NEG_INFINITY, |largest, part| largest.max(part[0]));
            let weight = |part: &[f32]| part[1] * (part[0] - largest).exp();
            let total: f32 = parts().map(weight).sum();
            if !total.is_normal() {
                return false;
            }
            result.fill(0.0);
            for part in parts() {
                let share = weight(part) / total;
                result.iter_mut().zip(&part[2..]).for_each(|(sum, own)| *sum += share * own);
            }
        }
        true
    }
}
