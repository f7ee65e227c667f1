//! Strided tensors, and the views of them that copy nothing.

use std::cmp::Reverse;

use tenon_kit::chain::Slot;
use tenon_plugin_api::{DType, Layout};

/// The size of the widest element, and of all those in emitted code.
pub const ELEMENT_BYTES: usize = size_of::<f32>();

/// An element type, a shape, and the distance in elements between neighbours along each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Desc {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Desc {
    /// A dense f32 tensor.
    pub fn new(shape: &[usize], layout: &Layout) -> Self {
        Self { dtype: DType::F32, shape: shape.into(), strides: layout.strides(shape) }
    }

    /// The same with another element type.
    pub fn of(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    pub fn plain(shape: &[usize]) -> Self {
        Self::new(shape, &Layout::plain())
    }

    pub fn channels_last(shape: &[usize]) -> Self {
        Self::new(shape, &Layout::channels_last(shape.len()))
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

    /// The number of bytes from the start of the first element to the end of the last.
    pub fn reach(&self) -> usize {
        let steps = self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride);
        (steps.sum::<usize>() + 1) * self.dtype.size()
    }

    /// Whether the elements lie exactly where a dense tensor in `layout` has them.
    pub fn has_layout(&self, layout: &Layout) -> bool {
        let wanted = layout.strides(&self.shape);
        (0..self.rank()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == wanted[axis])
    }

    /// The order of the axes. Where axes of size 1 leave a choice, it is one that oneDNN knows.
    pub fn layout(&self) -> Layout {
        let usual = [Layout::plain(), Layout::channels_last(self.rank())];
        usual.into_iter().find(|layout| self.has_layout(layout)).unwrap_or_else(|| {
            let mut order: Vec<_> = (0..self.rank()).collect();
            order.sort_by_key(|&axis| Reverse(self.strides[axis]));
            Layout::new(&order)
        })
    }

    /// The same memory under another shape, unless that merges axes which are apart in memory.
    fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let long_axes = self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size != 1);
        let mut old_axes = long_axes.rev();
        let mut strides = vec![0; shape.len()];
        // The run of evenly spaced elements that the new axes have not covered yet.
        let (mut left, mut stride) = (1, 1);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while left % size != 0 {
                let (&old_size, &old_stride) = old_axes.next()?;
                if left == 1 {
                    stride = old_stride;
                } else if old_stride != left * stride {
                    return None;
                }
                left *= old_size;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size);
        }
        Some(Self::new(shape, &Self { shape: shape.into(), strides, ..*self }.layout()))
    }
}

/// Elements in a buffer. They are dense, except in the source of a copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub slot: Slot,
    pub desc: Desc,
}

impl Tensor {
    pub fn shape(&self) -> &[usize] {
        &self.desc.shape
    }

    pub fn rank(&self) -> usize {
        self.desc.rank()
    }

    /// The same elements, described differently. They keep their type.
    pub fn view(&self, desc: Desc) -> Self {
        Self { slot: self.slot, desc: Desc { dtype: self.desc.dtype, ..desc } }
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
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        self.desc.reshaped(shape).map(|desc| self.view(desc))
    }

    /// The view with axes of size 1 in front, up to `rank`, as broadcasting sees it.
    pub fn with_rank(&self, rank: usize) -> Self {
        let padded = |items: &[usize], filler| [&vec![filler; rank - items.len()], items].concat();
        let strides = padded(&self.desc.strides, self.desc.elements());
        self.view(Desc { shape: padded(self.shape(), 1), strides, ..self.desc })
    }

    /// The view of every `steps[i]`th element from `starts[i]` on along each axis `i`.
    pub fn sliced(&self, starts: &[usize], steps: &[usize], shape: &[usize]) -> Self {
        let scaled = |factors: &[usize]| -> Vec<usize> {
            factors.iter().zip(&self.desc.strides).map(|(factor, stride)| factor * stride).collect()
        };
        let offset =
            self.slot.offset + scaled(starts).iter().sum::<usize>() * self.desc.dtype.size();
        let desc = Desc { shape: shape.into(), strides: scaled(steps), ..self.desc };
        Self { slot: Slot { offset, ..self.slot }, desc }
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
        let image = Desc::channels_last(&[2, 6, 4, 5]);
        assert_eq!(image.reshaped(&[2, 6, 20]).unwrap().strides, [120, 1, 6]);
        assert_eq!(image.reshaped(&[2, 2, 3, 20]).unwrap().strides, [120, 3, 1, 6]);
        assert_eq!(image.reshaped(&[2, 6, 5, 4]).unwrap().strides, [120, 1, 24, 6]);
        assert_eq!(image.reshaped(&[2, 120]), None);
        assert_eq!(image.reshaped(&[12, 4, 5]), None);
    }

    #[test]
    fn axes_of_size_one_do_not_decide_the_layout() {
        assert!(Desc::channels_last(&[1, 8, 1, 1]).layout().is_plain());
        assert_eq!(
            Desc::channels_last(&[1, 8, 1, 1]).reshaped(&[1, 8]),
            Some(Desc::plain(&[1, 8]))
        );
    }
}
