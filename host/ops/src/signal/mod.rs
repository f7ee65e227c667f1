//! Signal processing.

mod dft;
mod fft;
mod windows;
