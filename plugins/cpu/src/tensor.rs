//! Strided views of buffers. Transposing, slicing and broadcasting one moves no data.

use std::cmp::Reverse;

use smallvec::SmallVec;
use tenon_kit::chain::BufferId;
use tenon_plugin_api::{DType, Layout};

use crate::walk::Walk;

/// One item for each axis. Every new size lowers a region again, so this avoids the heap.
pub type Axes<T> = SmallVec<[T; 6]>;

/// Where the elements of a value lie. The offset and the strides count elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub buffer: BufferId,
    pub offset: usize,
    pub dtype: DType,
    pub shape: Axes<usize>,
    pub strides: Axes<isize>,
}

impl Tensor {
    /// The whole of a buffer.
    pub fn dense(buffer: BufferId, dtype: DType, shape: &[usize], layout: &Layout) -> Self {
        let (mut strides, mut stride) = (Axes::from_elem(0, shape.len()), 1);
        for position in (0..shape.len()).rev() {
            let axis = layout.axis_at(position);
            (strides[axis], stride) = (stride, stride * shape[axis] as isize);
        }
        Self { buffer, offset: 0, dtype, shape: shape.into(), strides }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// The layout that is nearest to the order in memory. Axes of size one stay outermost.
    pub fn layout(&self) -> Layout {
        let mut order: Axes<_> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| match (self.shape[axis], self.strides[axis]) {
            (1, _) | (_, 0) => Reverse(usize::MAX),
            (_, stride) => Reverse(stride.unsigned_abs()),
        });
        Layout::new(&order)
    }

    /// Visits the elements in the order that `layout` stores them.
    pub fn walk(&self, layout: &Layout) -> Walk<1> {
        let order = (0..self.rank()).map(|position| layout.axis_at(position));
        Walk::new(order.map(|axis| (self.shape[axis], [self.strides[axis]])))
    }

    /// Whether the elements lie in this layout, with no gaps.
    pub fn is_dense(&self, layout: &Layout) -> bool {
        matches!(self.walk(layout).loops(), [only] if only.strides == [1])
    }

    /// Whether both have one shape, and each element lies as far from the start in both.
    pub fn is_laid_out_as(&self, other: &Self) -> bool {
        let alike =
            |axis: usize| self.shape[axis] == 1 || self.strides[axis] == other.strides[axis];
        self.shape == other.shape && (0..self.rank()).all(alike)
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub fn is_contiguous(&self, axis: usize) -> bool {
        self.shape[axis] == 1 || self.strides[axis] == 1
    }

    /// The view with these axes, in this order. An axis that is left out stays at its start.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        let strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Self { shape, strides, ..*self }
    }

    /// The view with one more axis, of size one.
    pub fn with_axis(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.shape.insert(axis, 1);
        view.strides.insert(axis, 0);
        view
    }

    /// The view that broadcasts to `shape`, as in NumPy.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = Axes::from_elem(0, shape.len() - self.rank());
        let own = self.shape.iter().zip(&self.strides);
        strides.extend(own.map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
        Self { shape: shape.into(), strides, ..*self }
    }

    /// `size` elements along `axis`, `step` apart from `start` on.
    pub fn stepped(&self, axis: usize, start: usize, step: isize, size: usize) -> Self {
        let mut view = self.clone();
        view.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        view.shape[axis] = size;
        // The step of a single element may be any number, and is never taken.
        view.strides[axis] *= if size > 1 { step } else { 1 };
        view
    }

    /// `size` neighbours along `axis`, from `start` on.
    pub fn sliced(&self, axis: usize, start: usize, size: usize) -> Self {
        self.stepped(axis, start, 1, size)
    }

    /// The same elements in row-major order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let walk = self.walk(&Layout::plain());
        let mut loops = walk.loops().iter().rev();
        let (mut strides, mut left, mut stride) = (Axes::from_elem(0, shape.len()), 1, 1);
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left == 1 && size != 1 {
                let level = loops.next()?;
                (left, stride) = (level.size, level.strides[0]);
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(Self { shape: shape.into(), strides, ..*self })
    }
}
