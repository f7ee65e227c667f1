//! Strided tensors, and the views of them that copy nothing.
//!
//! Sizes may be free. Comparing them with `==` leaves no guard and may miss that two are equal, so
//! the other branch must be right at every size, 1 among them.

use std::cmp::Reverse;

use tenon_kit::chain::{BufferId, Slot};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Layout};

/// The size of the widest element that a primitive is given.
pub const ELEMENT_BYTES: usize = size_of::<f32>();

/// A list of sizes, from numbers and from sizes.
macro_rules! sizes {
    ($($size:expr),*) => { Vec::from([$(tenon_plugin_api::sizes::Size::from($size)),*]) };
}
pub(crate) use sizes;

/// Whether a size is 1 whatever the symbols are.
pub fn is_one(size: &Size) -> bool {
    size.fixed() == Some(1)
}

pub fn product(sizes: &[Size]) -> Size {
    sizes.iter().product()
}

/// The numbers of a program that has no free size.
pub fn numbers(sizes: &[Size]) -> Vec<i64> {
    sizes.iter().map(Size::pin).collect()
}

/// An element type, a shape, and the distance in elements between neighbours along each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Desc {
    pub dtype: DType,
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
}

impl Desc {
    /// A dense f32 tensor.
    pub fn new(shape: &[Size], layout: &Layout) -> Self {
        let (mut strides, mut stride) = (shape.to_vec(), Size::from(1));
        for axis in layout.order(shape.len()).into_iter().rev() {
            let next = &stride * &shape[axis];
            strides[axis] = std::mem::replace(&mut stride, next);
        }
        Self { dtype: DType::F32, shape: shape.into(), strides }
    }

    /// The same with another element type.
    pub fn of(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    pub fn plain(shape: &[Size]) -> Self {
        Self::new(shape, &Layout::plain())
    }

    pub fn channels_last(shape: &[Size]) -> Self {
        Self::new(shape, &Layout::channels_last(shape.len()))
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> Size {
        product(&self.shape)
    }

    /// How many bytes it has. With a free size that is only a hint, as [`Program::at`] knows.
    ///
    /// [`Program::at`]: crate::program::Program::at
    pub fn bytes(&self) -> usize {
        self.shape.iter().map(|size| size.hint() as usize).product::<usize>() * self.dtype.size()
    }

    /// The number of bytes from the start of the first element to the end of the last.
    pub fn reach(&self) -> usize {
        let steps = self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride);
        (steps.sum::<Size>().pin() as usize + 1) * self.dtype.size()
    }

    /// Whether the elements lie exactly where a dense tensor in `layout` has them.
    pub fn has_layout(&self, layout: &Layout) -> bool {
        let wanted = Self::new(&self.shape, layout).strides;
        (0..self.rank()).all(|axis| is_one(&self.shape[axis]) || self.strides[axis] == wanted[axis])
    }

    /// The order of the axes. Where axes of size 1 leave a choice, it is one that oneDNN knows.
    pub fn layout(&self) -> Layout {
        let usual = [Layout::plain(), Layout::channels_last(self.rank())];
        usual.into_iter().find(|layout| self.has_layout(layout)).unwrap_or_else(|| {
            let mut order: Vec<_> = (0..self.rank()).collect();
            order.sort_by_key(|&axis| Reverse(self.strides[axis].hint()));
            Layout::new(&order)
        })
    }

    /// The same memory under another shape, unless that merges axes which are apart in memory.
    fn reshaped(&self, shape: &[Size]) -> Option<Self> {
        let long_axes = self.shape.iter().zip(&self.strides).filter(|(size, _)| !is_one(size));
        let mut old_axes = long_axes.rev();
        let mut strides = shape.to_vec();
        // The run of evenly spaced elements that the new axes have not covered yet.
        let (mut left, mut stride) = (Size::from(1), Size::from(1));
        for (axis, size) in shape.iter().enumerate().rev() {
            left = loop {
                if let Some(rest) = left.exact_quotient(size) {
                    break rest;
                }
                let (old_size, old_stride) = old_axes.next()?;
                if is_one(&left) {
                    stride = old_stride.clone();
                } else if *old_stride != &left * &stride {
                    return None;
                }
                left = left * old_size;
            };
            strides[axis] = stride.clone();
            stride = stride * size;
        }
        Some(Self::new(shape, &Self { shape: shape.into(), strides, ..*self }.layout()))
    }
}

/// Elements in a buffer. They are dense, except in the source of a copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub buffer: BufferId,
    /// How many elements of the buffer come before its first.
    pub offset: Size,
    pub desc: Desc,
}

impl Tensor {
    /// All of a buffer.
    pub fn new(buffer: BufferId, desc: Desc) -> Self {
        Self { buffer, offset: 0.into(), desc }
    }

    pub fn slot(&self) -> Slot {
        Slot { buffer: self.buffer, offset: self.offset.pin() as usize * self.desc.dtype.size() }
    }

    pub fn shape(&self) -> &[Size] {
        &self.desc.shape
    }

    pub fn rank(&self) -> usize {
        self.desc.rank()
    }

    /// The same elements, described differently. They keep their type.
    pub fn view(&self, desc: Desc) -> Self {
        let desc = Desc { dtype: self.desc.dtype, ..desc };
        Self { buffer: self.buffer, offset: self.offset.clone(), desc }
    }

    /// The view whose axis `i` is this tensor's axis `perm[i]`.
    pub fn transposed(&self, perm: &[usize]) -> Self {
        let perm = Layout::new(perm);
        let (shape, strides) = (perm.permute(self.shape()), perm.permute(&self.desc.strides));
        self.view(Desc { shape, strides, ..self.desc })
    }

    /// The view with the last two axes exchanged.
    pub fn matrix_transposed(&self) -> Self {
        self.transposed(&last_two_exchanged(self.rank()))
    }

    /// The view with another shape, if there is one.
    pub fn reshaped(&self, shape: &[Size]) -> Option<Self> {
        self.desc.reshaped(shape).map(|desc| self.view(desc))
    }

    /// The view with axes of size 1 in front, up to `rank`, as broadcasting sees it.
    pub fn with_rank(&self, rank: usize) -> Self {
        let padded = |items: &[Size], filler| [&vec![filler; rank - items.len()], items].concat();
        let strides = padded(&self.desc.strides, self.desc.elements());
        self.view(Desc { shape: padded(self.shape(), 1.into()), strides, ..self.desc })
    }

    /// The view of every `steps[i]`th element from `starts[i]` on along each axis `i`.
    pub fn sliced(&self, starts: &[Size], steps: &[usize], shape: &[Size]) -> Self {
        let strides = || self.desc.strides.iter();
        let skipped: Size = strides().zip(starts).map(|(stride, start)| stride * start).sum();
        let strides = strides().zip(steps).map(|(stride, &step)| stride * step).collect();
        let desc = Desc { shape: shape.into(), strides, ..self.desc };
        Self { buffer: self.buffer, offset: skipped + &self.offset, desc }
    }
}

/// The permutation that transposes each matrix of a batch.
pub fn last_two_exchanged(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_is_a_view_when_merged_axes_are_neighbours_in_memory() {
        let image = Desc::channels_last(&sizes![2, 6, 4, 5]);
        assert_eq!(image.reshaped(&sizes![2, 6, 20]).unwrap().strides, sizes![120, 1, 6]);
        assert_eq!(image.reshaped(&sizes![2, 2, 3, 20]).unwrap().strides, sizes![120, 3, 1, 6]);
        assert_eq!(image.reshaped(&sizes![2, 6, 5, 4]).unwrap().strides, sizes![120, 1, 24, 6]);
        assert_eq!(image.reshaped(&sizes![2, 120]), None);
        assert_eq!(image.reshaped(&sizes![12, 4, 5]), None);
    }

    #[test]
    fn axes_of_size_one_do_not_decide_the_layout() {
        assert!(Desc::channels_last(&sizes![1, 8, 1, 1]).layout().is_plain());
        assert_eq!(
            Desc::channels_last(&sizes![1, 8, 1, 1]).reshaped(&sizes![1, 8]),
            Some(Desc::plain(&sizes![1, 8]))
        );
    }
}
