//! Where a kernel puts the pixels of an image whose channels are last.

use crate::walk::Walk;

/// They lie densely, unless the kernel has been [redirected](super::Kernel::redirect).
pub struct Pixels {
    starts: Walk<1>,
    channels: usize,
}

impl Pixels {
    pub fn dense(count: usize, channels: usize) -> Self {
        Self { starts: Walk::new([(count, [channels as isize])]), channels }
    }

    /// The element at which a pixel starts.
    #[inline(always)]
    pub fn start(&self, pixel: usize) -> isize {
        self.starts.at(pixel)[0]
    }

    /// The distance between neighbours in a row of the image.
    #[inline(always)]
    pub fn step(&self) -> isize {
        self.starts.innermost().strides[0]
    }

    /// Moves the pixels to these offsets if they have `width` channels, and says whether it did.
    pub fn redirect(&mut self, starts: &Walk<1>, width: usize) -> bool {
        if width == self.channels {
            self.starts = starts.clone();
        }
        width == self.channels
    }
}
