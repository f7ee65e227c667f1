//! Signal processing.

operators! {
    /// The discrete Fourier transform along an axis. The last axis has size 1 for real numbers, or
    /// 2 for complex ones.
    DFT {
        /// The axis, which is not the last.
        axis: usize,
        /// The length of the signal. The input is cut, or padded with zeros, to fit.
        dft_length: usize,
        /// Whether it is the inverse transform, which divides by the length.
        inverse: bool,
        /// Whether the signal is real, and the spectrum only its first `dft_length / 2 + 1` bins.
        onesided: bool,
    }
}
