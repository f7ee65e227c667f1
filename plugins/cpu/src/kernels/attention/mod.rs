//! Attention for one head of the keys at a time, with scores that never leave the cache.
//!
//! The queries of all the heads that share those keys are the *rows* of one product, ordered by
//! position. A block of rows is multiplied only by the keys that one of them sees.

mod direct;
mod merge;
mod packed;
mod weigh;

use std::ops::Range;

use tenon_plugin_api::Result;
use tenon_plugin_api::ops::{GroupedAttention, MaskedAttention};

use self::direct::Direct;
use self::merge::KeySplit;
use self::packed::Packed;
use self::weigh::{Row, Weighing, scale_row};
use super::machine::MULTIPLY_ADDS;
use super::normalize::for_vectors;
use super::pack::Pack;
use super::tile::FEW_ROWS;
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, share};

/// The most rows that are scored at once.
const ROWS: usize = FEW_ROWS;
/// Up to this many rows, packing the keys and the values costs more than it saves.
const DIRECT_ROWS: usize = 4;
/// The least that a task should have of a group's rows.
const FEWEST_ROWS: usize = 8;

/// Which keys a query sees, besides what a mask says.
pub enum Sight {
    All,
    /// The mask hides all but this many more keys than there are queries up to each.
    Causal {
        past: usize,
    },
    /// The fourth and the fifth input say.
    Cached(GroupedAttention),
}

/// Which of the kernel's inputs hold the optional operands.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub mask: Option<usize>,
    pub keep: Option<usize>,
    pub sinks: Option<usize>,
}

/// Reads queries, keys, values and the [`Extras`].
pub struct Attention {
    weighing: Weighing,
    query_scale: f32,
    sight: Sight,
    extras: Extras,
    /// For each head of the keys: its first row's place in the queries, the mask, the selection and
    /// the output, then its place in the keys and the values, and its sample and first query head.
    groups: Walk<8>,
    /// How many heads of the queries each has.
    sharing: usize,
    queries: usize,
    /// The distances between those heads, and between queries, in the first four of those tensors.
    strides: [[isize; 4]; 2],
    keys: Pack,
    values: Pack,
    /// The distances between keys and between values, if they are read where they lie.
    direct: Option<[isize; 2]>,
    /// How many tasks share the rows of a group.
    parts: usize,
    /// How many tasks share its keys instead, at the most, as they do for a lone query.
    key_parts: usize,
    key_split: KeySplit,
}

/// The keys and the values of a task, from the first that it uses.
enum Cache {
    Direct(Direct),
    Packed(Packed),
}

impl Attention {
    /// The queries, keys, values, masks and output have rank 4. The last axis of the queries, the masks
    /// and the output is contiguous.
    pub fn new(
        machine: &Machine,
        (op, sight): (&MaskedAttention, Sight),
        (inputs, extras): (&[Tensor], Extras),
        output: &Tensor,
    ) -> Self {
        let [q, k, v] = [0, 1, 2].map(|index| &inputs[index]);
        let [mask, keep] = [extras.mask, extras.keep].map(|index| &inputs[index.unwrap_or(0)]);
        let strides = |axis: usize| [q, mask, keep, output].map(|tensor| tensor.strides[axis]);
        let (sharing, queries) = (q.shape[1] / k.shape[1], q.shape[2]);
        let level = |axis: usize, rows: isize, counters: [isize; 2]| {
            let [a, b, c, d] = strides(axis).map(|stride| stride * rows);
            (
                k.shape[axis],
                [a, b, c, d, k.strides[axis], v.strides[axis], counters[0], counters[1]],
            )
        };
        let groups =
            Walk::new([level(0, 1, [1, 0]), level(1, sharing as isize, [0, sharing as isize])]);
        let is_direct = (queries == 1 || queries * sharing <= DIRECT_ROWS)
            && k.is_contiguous(3)
            && v.is_contiguous(3);
        let (query_scale, scale) = op.scale_factors();
        let softcap = if let Sight::Cached(op) = &sight { op.softcap } else { 0.0 };
        let splits_keys = is_direct && queries == 1 && sharing <= ROWS;
        let parts = machine.parts(groups.len(), queries * sharing / FEWEST_ROWS);
        let key_split = KeySplit { machine: machine.clone(), heads: k.shape[1], sharing };
        Self {
            weighing: Weighing { scale, softcap, zero_rows: op.zero_rows },
            query_scale,
            sight,
            extras,
            groups,
            sharing,
            queries,
            strides: [strides(1), strides(2)],
            keys: Pack::new(machine, &k.permuted(&[3, 2]), 0),
            values: Pack::new(machine, &v.permuted(&[2, 3]), 0),
            direct: is_direct.then(|| [k.strides[2], v.strides[2]]),
            parts: if splits_keys { 1 } else { parts },
            key_parts: if splits_keys { key_split.parts(k.shape[2]) } else { 1 },
            key_split,
        }
    }

    /// The keys that a query sees, given its sample's first position and length.
    #[inline(always)]
    fn seen(&self, query: usize, (start, length): (usize, usize), may_skip: bool) -> Range<usize> {
        match &self.sight {
            Sight::Cached(op) => op.visible(start + query, length),
            Sight::Causal { past } if may_skip => 0..length.min(past + query + 1),
            _ => 0..length,
        }
    }

    unsafe fn extent(&self, sample: isize, memory: &Memory) -> Result<(usize, usize)> {
        let keys = self.keys.panels.columns;
        let Sight::Cached(_) = self.sight else { return Ok((0, keys)) };
        // SAFETY: those inputs have an i64 for each sample.
        let [start, length] =
            [3, 4].map(|at| unsafe { memory.input::<i64>(at).offset(sample).read_unaligned() });
        GroupedAttention::extent(start, length, keys)
    }

    /// The keys that any query sees.
    #[inline(always)]
    fn used(&self, extent: (usize, usize)) -> Range<usize> {
        self.seen(0, extent, false).start..self.seen(self.queries - 1, extent, false).end
    }

    /// Does one part of a group's rows. With a `key_part` it sees only that part of the keys, and
    /// leaves its results to be [merged](merge).
    #[inline(always)]
    unsafe fn compute<S: Simd>(
        &self,
        simd: S,
        [group, part]: [usize; 2],
        key_part: Option<usize>,
        memory: &Memory,
    ) -> Result<()> {
        let [places @ .., k, v, sample, head] = self.groups.at(group);
        // SAFETY: the sample is one of the batch.
        let extent = unsafe { self.extent(sample, memory) }?;
        let mut used = self.used(extent);
        if let Some(key_part) = key_part {
            let own = share(used.len(), self.key_split.parts(used.len()), key_part);
            used = used.start + own.start..used.start + own.end;
        }
        let (depth, size) = (self.keys.panels.depth, self.values.panels.columns);
        let pitches =
            [used.len() + S::LANES, size, depth].map(|len| len.next_multiple_of(S::LANES));
        let packed = if self.direct.is_some() {
            [0; 2]
        } else {
            [depth * pitches[0], used.len() * pitches[1]]
        };
        let (all, [a, b, c]) = (self.queries * self.sharing, pitches.map(|pitch| ROWS * pitch));
        let (_workspace, [packed_keys, packed_values, scores, sums, scaled]) =
            Workspace::take([packed[0], packed[1], a, b, c])?;
        // SAFETY: all offsets come from the tensors' geometry, and the areas have the sizes above.
        unsafe {
            let sources = [memory.input::<f32>(1).offset(k), memory.input::<f32>(2).offset(v)];
            let cache = match self.direct {
                Some(strides) => {
                    Cache::Direct(Direct::new(sources, strides, [depth, size], used.start))
                }
                None => {
                    let packs = [&self.keys, &self.values];
                    Cache::Packed(Packed::new(
                        simd,
                        packs,
                        sources,
                        used.clone(),
                        [packed_keys, packed_values],
                    ))
                }
            };
            // A key or a value that is not finite shows through a mask that is added.
            let may_skip = matches!((&self.sight, &cache), (Sight::Causal { .. }, Cache::Packed(it)) if it.is_finite(simd));
            let blocks = all.div_ceil(ROWS).next_multiple_of(self.parts);
            // Later rows see more keys, so the tasks take turns.
            for block in (part..blocks).step_by(self.parts) {
                let rows = share(all, blocks, block);
                let (mut starts, mut seen) = ([[0; 4]; ROWS], [const { 0..0 }; ROWS]);
                for (row, index) in rows.clone().enumerate() {
                    let (query, member) = (index / self.sharing, (index % self.sharing) as isize);
                    let [heads, queries] = self.strides;
                    starts[row] = [0, 1, 2, 3]
                        .map(|at| places[at] + member * heads[at] + query as isize * queries[at]);
                    let keys = match key_part {
                        Some(_) => used.clone(),
                        None => self.seen(query, extent, may_skip),
                    };
                    seen[row] = keys.start - used.start..keys.end - used.start;
                    let from = memory.input::<f32>(0).offset(starts[row][0]);
                    scale_row(simd, from, scaled.add(row * pitches[2]), depth, self.query_scale);
                }
                let (count, keys) = (rows.len(), seen[0].start..seen[rows.len() - 1].end);
                let (left, result) = ((scaled.cast_const(), pitches[2]), (scores, pitches[0]));
                match &cache {
                    Cache::Direct(direct) => direct.score(simd, count, left, keys.clone(), result),
                    Cache::Packed(packed) => packed.score(simd, count, left, keys.clone(), result),
                }
                let row = |row: usize| {
                    let first = (used.start + seen[row].start) as isize;
                    let mask = |input: usize, at: usize| {
                        memory.input::<f32>(input).offset(starts[row][at] + first)
                    };
                    let head = head as usize + (rows.start + row) % self.sharing;
                    Row {
                        scores: scores.add(row * pitches[0] + seen[row].start),
                        len: seen[row].len(),
                        margins: [seen[row].start - keys.start, keys.end - seen[row].end],
                        mask: self.extras.mask.map(|input| mask(input, 1)),
                        keep: self.extras.keep.map(|input| mask(input, 2)),
                        sink: self
                            .extras
                            .sinks
                            .filter(|_| key_part.is_none_or(|it| it == 0))
                            .map(|input| memory.input::<f32>(input).add(head).read_unaligned()),
                    }
                };
                let [largest, totals] = self.weighing.apply(simd, count, row);
                let (left, result) = ((scores.cast_const(), pitches[0]), (sums, pitches[1]));
                match &cache {
                    Cache::Direct(direct) => direct.mix(simd, count, left, keys, result),
                    Cache::Packed(packed) => packed.mix(simd, count, left, keys, result),
                }
                for (row, start) in starts[..count].iter().enumerate() {
                    let from = sums.add(row * pitches[1]);
                    let to = match key_part {
                        Some(key_part) => {
                            self.leave([group, row, key_part], [largest[row], totals[row]], memory)
                        }
                        None => memory.output::<f32>(0).offset(start[3]),
                    };
                    for_vectors!(at, count in 0..size, {
                        simd.store_some(to.add(at), count, simd.load(from.add(at)));
                    });
                }
            }
        }
        Ok(())
    }
}

impl Kernel for Attention {
    fn name(&self) -> String {
        let (heads, keys) = (self.groups.len() * self.sharing, self.keys.panels);
        format!("attention {heads}x{}x{}x{}", self.queries, keys.columns, keys.depth)
    }

    fn tasks(&self) -> usize {
        self.groups.len() * self.parts * self.key_parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let (rows, key_part) = (task / self.key_parts, task % self.key_parts);
        let (group, part) = (rows / self.parts, rows % self.parts);
        // SAFETY: the caller's promise.
        let compute = |key_part| dispatch!(isa, simd => unsafe { self.compute(simd, [group, part], key_part, memory) });
        if self.key_parts > 1 {
            let [.., sample, _] = self.groups.at(group);
            // SAFETY: the sample is one of the batch.
            let used = self.used(unsafe { self.extent(sample, memory) }?);
            let parts = self.key_split.parts(used.len());
            if key_part >= parts {
                return Ok(());
            }
            if parts > 1 {
                compute(Some(key_part))?;
                let is_last = memory.partials.completes(group, parts);
                // SAFETY: the caller's promise, and all parts have been left.
                if !is_last || unsafe { self.merge(group, parts, memory) } {
                    return Ok(());
                }
            }
        }
        compute(None)
    }

    fn partials(&self) -> [usize; 2] {
        match self.key_parts {
            1 => [0, 0],
            parts => {
                [self.groups.len() * self.sharing * parts * self.partial_len(), self.groups.len()]
            }
        }
    }

    fn work(&self, _: usize) -> Option<usize> {
        let (keys, size) = (self.keys.panels, self.values.panels.columns);
        let rows = (self.queries * self.sharing).div_ceil(self.parts).max(FEWEST_ROWS);
        Some(rows * keys.columns.div_ceil(self.key_parts) * (keys.depth + size) / MULTIPLY_ADDS)
    }
}
