//! The order of a tensor's axes in memory.

use abi_stable::StableAbi;
use abi_stable::std_types::RVec;

/// The order in which a tensor's axes lie in memory, outermost first.
///
/// Shapes and axis attributes always use the model's own order; a layout changes only where the
/// elements lie. An NCHW image that is stored as NHWC has the layout `[0, 2, 3, 1]`. The default
/// is plain row-major order, for any rank.
#[repr(transparent)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Layout(RVec<usize>);

impl Layout {
    /// Row-major order.
    pub fn plain() -> Self {
        Self::default()
    }

    /// The layout with these axes, outermost first.
    pub fn new(order: &[usize]) -> Self {
        if order.iter().copied().eq(0..order.len()) { Self::plain() } else { Self(order.into()) }
    }

    /// Axis 1 innermost: NWC, NHWC or NDHWC.
    pub fn channels_last(rank: usize) -> Self {
        if rank < 3 {
            return Self::plain();
        }
        Self([0].into_iter().chain(2..rank).chain([1]).collect())
    }

    /// Whether this is row-major order.
    pub fn is_plain(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this orders exactly the axes of a tensor of this rank.
    pub fn fits(&self, rank: usize) -> bool {
        self.is_plain() || (self.0.len() == rank && (0..rank).all(|axis| self.0.contains(&axis)))
    }

    /// The axes, outermost first.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        if self.is_plain() { (0..rank).collect() } else { self.0.to_vec() }
    }

    /// The axis at a position in memory order.
    pub fn axis_at(&self, position: usize) -> usize {
        self.0.get(position).copied().unwrap_or(position)
    }

    /// Where one of the model's axes lies in memory order.
    pub fn position(&self, axis: usize) -> usize {
        self.0.iter().position(|&stored| stored == axis).unwrap_or(axis)
    }

    /// Puts a list with one item for each axis, such as a shape, into memory order.
    pub fn permute<T: Clone>(&self, items: &[T]) -> Vec<T> {
        self.order(items.len()).into_iter().map(|axis| items[axis].clone()).collect()
    }

    /// The distance in elements between neighbours along each axis of `shape`.
    pub fn strides(&self, shape: &[usize]) -> Vec<usize> {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for axis in self.order(shape.len()).into_iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis];
        }
        strides
    }

    /// Whether both layouts put every element of `shape` at the same address.
    pub fn same_memory(&self, other: &Self, shape: &[usize]) -> bool {
        let long_axes =
            |layout: &Self| layout.order(shape.len()).into_iter().filter(|&axis| shape[axis] != 1);
        long_axes(self).eq(long_axes(other))
    }

    /// The layout in which the output of a `Transpose` by `perm` is this tensor's own memory.
    pub fn transposed(&self, perm: &[usize]) -> Self {
        let moved = Self::new(perm);
        let order = self.order(perm.len()).into_iter().map(|axis| moved.position(axis));
        Self::new(&order.collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn channels_last_strides() {
        assert_eq!(Layout::channels_last(4).strides(&[2, 3, 4, 5]), [60, 1, 15, 3]);
        assert_eq!(Layout::plain().strides(&[2, 3, 4]), [12, 4, 1]);
    }

    #[test]
    fn a_transpose_cancels_against_its_layout() {
        assert_eq!(Layout::plain().transposed(&[0, 3, 1, 2]), Layout::channels_last(4));
        assert!(Layout::channels_last(4).transposed(&[0, 2, 3, 1]).is_plain());
    }

    #[test]
    fn axes_of_size_one_do_not_move_memory() {
        assert!(Layout::channels_last(4).same_memory(&Layout::plain(), &[1, 8, 1, 1]));
        assert!(!Layout::channels_last(4).same_memory(&Layout::plain(), &[1, 8, 2, 1]));
    }

    #[test]
    fn only_permutations_fit() {
        assert!(Layout::new(&[1, 0]).fits(2));
        assert!(!Layout::new(&[1, 0]).fits(3));
        assert!(!Layout::new(&[1, 1]).fits(2));
    }
}
