//! Aligned memory, and a planner that lets short-lived tensors share it.
//!
//! The host plans the tensors between regions with it, and a backend can plan those inside one.
#![allow(unsafe_code)]

use std::alloc;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use memmap2::MmapMut;

use crate::{Result, error};

/// The alignment of every buffer and planned offset: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// A buffer of this size or more lies in huge pages where the system has them. They take far
/// fewer faults to fill, and fewer translations to read.
pub const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start at a multiple of [`ALIGNMENT`].
pub struct Buffer {
    first: NonNull<u8>,
    len: usize,
    owner: Owner,
}

enum Owner {
    Heap(NonNull<u8>, alloc::Layout),
    Pages { _mapping: MmapMut },
}

// SAFETY: a buffer owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates `len` bytes, or says that there is not enough memory.
    pub fn zeroed(len: usize) -> Result<Self> {
        let buffer = if len < HUGE_PAGE { Self::on_heap(len) } else { Self::in_huge_pages(len) };
        buffer.ok_or_else(|| error!("cannot allocate {len} bytes"))
    }

    fn on_heap(len: usize) -> Option<Self> {
        // Aligning by hand keeps the allocator on its path that zeroes pages only on first use.
        let layout = alloc::Layout::array::<u8>(len + ALIGNMENT).ok()?;
        // SAFETY: the layout's size is at least `ALIGNMENT`, so not zero.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let first =
            allocation.map_addr(|at| at.saturating_add(at.get().wrapping_neg() % ALIGNMENT));
        Some(Self { first, len, owner: Owner::Heap(allocation, layout) })
    }

    fn in_huge_pages(len: usize) -> Option<Self> {
        let mut mapping = MmapMut::map_anon(len.checked_add(HUGE_PAGE)?).ok()?;
        let start = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // Only whole pages, so that none takes more memory than is used. A refusal does no harm.
        #[cfg(target_os = "linux")]
        mapping.advise_range(memmap2::Advice::HugePage, start, len - len % HUGE_PAGE).ok();
        let first = NonNull::new(mapping.as_mut_ptr().wrapping_add(start))?;
        Some(Self { first, len, owner: Owner::Pages { _mapping: mapping } })
    }

    /// A pointer to the first byte, made without borrowing the bytes.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.first.as_ptr()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is inside the owner's zeroed memory, which has room for the alignment.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Heap(allocation, layout) = self.owner {
            // SAFETY: the pointer came from `alloc_zeroed` with this layout.
            unsafe { alloc::dealloc(allocation.as_ptr(), layout) }
        }
    }
}

/// A need for memory from step `first` to step `last`, both included.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    /// How much memory is needed.
    pub bytes: usize,
    /// The step that writes it.
    pub first: usize,
    /// The last step that reads it.
    pub last: usize,
}

/// Where each [`Lifetime`] lies in one block of memory.
#[derive(Clone, Debug, Default)]
pub struct MemoryPlan {
    /// The offset of each lifetime, in the order given.
    pub offsets: Vec<usize>,
    /// The size of the block.
    pub bytes: usize,
}

impl MemoryPlan {
    /// Gives lifetimes that overlap in time separate ranges, by best fit, in O(n log n).
    pub fn new(lifetimes: &[Lifetime]) -> Self {
        let mut events = Vec::with_capacity(2 * lifetimes.len());
        for (index, lifetime) in lifetimes.iter().enumerate().filter(|(_, life)| life.bytes > 0) {
            events.extend([(lifetime.first, false, index), (lifetime.last, true, index)]);
        }
        events.sort_unstable();
        let mut offsets = vec![0; lifetimes.len()];
        let mut block = Block::default();
        for (_, ends, index) in events {
            let bytes = lifetimes[index].bytes.next_multiple_of(ALIGNMENT);
            if ends {
                block.release(offsets[index], bytes);
            } else {
                offsets[index] = block.take(bytes);
            }
        }
        Self { offsets, bytes: block.end }
    }
}

/// A growing block, with its gaps indexed by offset and by size.
#[derive(Default)]
struct Block {
    end: usize,
    gaps: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Block {
    fn take(&mut self, bytes: usize) -> usize {
        if let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() {
            self.close(offset);
            self.open(offset + bytes, size - bytes);
            return offset;
        }
        let offset = self.close_gap_before(self.end);
        self.end = offset + bytes;
        offset
    }

    fn release(&mut self, offset: usize, bytes: usize) {
        let start = self.close_gap_before(offset);
        let end = offset + bytes + self.close(offset + bytes);
        self.open(start, end - start);
    }

    /// Removes the gap that ends at `offset`, if there is one, and returns where it started.
    fn close_gap_before(&mut self, offset: usize) -> usize {
        match self.gaps.range(..offset).next_back() {
            Some((&start, &size)) if start + size == offset => offset - self.close(start),
            _ => offset,
        }
    }

    fn close(&mut self, offset: usize) -> usize {
        let size = self.gaps.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    fn open(&mut self, offset: usize, size: usize) {
        if size > 0 {
            self.gaps.insert(offset, size);
            self.by_size.insert((size, offset));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_two_tensors() {
        let chain = (0..100).map(|step| Lifetime { bytes: 1000, first: step, last: step + 1 });
        assert_eq!(MemoryPlan::new(&chain.collect::<Vec<_>>()).bytes, 2048);
    }

    #[test]
    fn live_ranges_never_overlap() {
        let lifetimes: Vec<_> = (0..300)
            .map(|i| Lifetime {
                bytes: 1 + i * 7919 % 900,
                first: i / 2,
                last: i / 2 + i * 31 % 17,
            })
            .collect();
        let plan = MemoryPlan::new(&lifetimes);
        for (i, a) in lifetimes.iter().enumerate() {
            assert!(plan.offsets[i] + a.bytes <= plan.bytes);
            for (j, b) in lifetimes[..i].iter().enumerate().filter(|(_, b)| b.last >= a.first) {
                let (x, y) = (plan.offsets[i], plan.offsets[j]);
                assert!(x + a.bytes <= y || y + b.bytes <= x, "{i} overlaps {j}");
            }
        }
    }

    #[test]
    fn buffers_are_aligned_and_can_fail() {
        for len in [100, HUGE_PAGE + 100] {
            let buffer = Buffer::zeroed(len).unwrap();
            assert_eq!((buffer.as_ptr().addr() % ALIGNMENT, buffer.len()), (0, len));
            assert!(buffer.iter().all(|&byte| byte == 0));
        }
        assert!(Buffer::zeroed(usize::MAX).is_err());
    }
}
