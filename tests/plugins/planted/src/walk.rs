//! Strided walks over row-major tensors.

/// Maps each position in a loop nest to an offset in a tensor.
pub struct Walk {
    pub start: isize,
    /// The length and the stride of each loop, outermost first.
    pub axes: Vec<(usize, isize)>,
}

impl Walk {
    pub fn dense(shape: &[usize]) -> Self {
        let stride = |axis: usize| count(&shape[axis + 1..]) as isize;
        Self { start: 0, axes: (0..shape.len()).map(|axis| (shape[axis], stride(axis))).collect() }
    }

    pub fn permuted(shape: &[usize], perm: &[usize]) -> Self {
        let dense = Self::dense(shape);
        Self { start: 0, axes: perm.iter().map(|&axis| dense.axes[axis]).collect() }
    }

    pub fn broadcast(from: &[usize], to: &[usize]) -> Self {
        let mut axes = Vec::from_iter(to.iter().map(|&len| (len, 0)));
        for (axis, own) in axes.iter_mut().rev().zip(Self::dense(from).axes.iter().rev()) {
            axis.1 = if own.0 == 1 { 0 } else { own.1 };
        }
        Self { start: 0, axes }
    }

    /// Goes through `len` elements again and again.
    pub fn cyclic(len: usize) -> Self {
        Self::dense(&[len])
    }

    pub fn at(&self, mut position: usize) -> usize {
        let mut offset = self.start;
        for &(len, stride) in self.axes.iter().rev() {
            offset += (position % len) as isize * stride;
            position /= len;
        }
        offset as usize
    }
}

pub fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// Sets each element to a function of its position.
pub fn fill(out: &mut [f32], element: impl Fn(usize) -> f32) {
    out.iter_mut().enumerate().for_each(|(position, y)| *y = element(position));
}
