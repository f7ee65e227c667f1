//! The fast Fourier transform of any length.

use std::f64::consts::PI;

use crate::framework::prelude::*;

/// The real and the imaginary part.
pub type Complex = [f64; 2];

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

pub fn conjugate([re, im]: Complex) -> Complex {
    [re, -im]
}

/// `e^(-i * pi * half_turns(k))` for each `k` below `len`.
fn rotations(len: usize, half_turns: impl Fn(usize) -> f64) -> Result<Temporary<Complex>> {
    let mut table = Temporary::zeros(len)?;
    for (k, entry) in table.iter_mut().enumerate() {
        let (sin, cos) = (PI * half_turns(k)).sin_cos();
        *entry = [cos, -sin];
    }
    Ok(table)
}

/// The forward transform of one length.
pub struct Fft {
    twiddles: Temporary<Complex>,
    /// For a length that is not a power of two.
    chirp: Option<Chirp>,
}

/// Bluestein's method, which turns a transform into a convolution of a longer, convenient length.
struct Chirp {
    factors: Temporary<Complex>,
    /// The transform of the convolution's kernel, divided by its length.
    kernel: Temporary<Complex>,
    padded: Temporary<Complex>,
}

impl Fft {
    pub fn new(len: usize) -> Result<Self> {
        let size = if len.is_power_of_two() { len } else { (2 * len).next_power_of_two() };
        let twiddles = rotations(size / 2, |k| 2. * k as f64 / size as f64)?;
        if size == len {
            return Ok(Self { twiddles, chirp: None });
        }
        let factors =
            rotations(len, |k| ((k as u128).pow(2) % (2 * len as u128)) as f64 / len as f64)?;
        let mut kernel = Temporary::zeros(size)?;
        for (k, &factor) in factors.iter().enumerate() {
            kernel[k] = conjugate(factor).map(|part| part / size as f64);
            kernel[(size - k) % size] = kernel[k];
        }
        radix_two(&mut kernel, &twiddles);
        Ok(Self {
            twiddles,
            chirp: Some(Chirp { factors, kernel, padded: Temporary::zeros(size)? }),
        })
    }

    pub fn transform(&mut self, signal: &mut [Complex]) {
        let Some(Chirp { factors, kernel, padded }) = &mut self.chirp else {
            return radix_two(signal, &self.twiddles);
        };
        padded.fill([0.; 2]);
        (0..signal.len()).for_each(|k| padded[k] = times(signal[k], factors[k]));
        radix_two(padded, &self.twiddles);
        // Conjugating on both sides makes the second transform an inverse one.
        padded.iter_mut().zip(&**kernel).for_each(|(x, &k)| *x = conjugate(times(*x, k)));
        radix_two(padded, &self.twiddles);
        (0..signal.len()).for_each(|k| signal[k] = times(conjugate(padded[k]), factors[k]));
    }
}

fn radix_two(signal: &mut [Complex], twiddles: &[Complex]) {
    let bits = signal.len().ilog2();
    for i in 1..signal.len() {
        let reversed = i.reverse_bits() >> (usize::BITS - bits);
        if i < reversed {
            signal.swap(i, reversed);
        }
    }
    for half in (0..bits).map(|level| 1 << level) {
        for block in signal.chunks_exact_mut(2 * half) {
            let (even, odd) = block.split_at_mut(half);
            let twiddles = twiddles.iter().step_by(twiddles.len() / half);
            for ((even, odd), &twiddle) in even.iter_mut().zip(odd).zip(twiddles) {
                let ([a, b], [c, d]) = (*even, times(*odd, twiddle));
                (*even, *odd) = ([a + c, b + d], [a - c, b - d]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_agrees_with_the_definition() {
        for len in 1..=33 {
            let signal: Vec<Complex> = (0..len).map(|i| [(i * i % 7) as f64, i as f64]).collect();
            let mut spectrum = signal.clone();
            Fft::new(len).unwrap().transform(&mut spectrum);
            for (k, got) in spectrum.iter().enumerate() {
                let basis = rotations(len, |i| (2 * i * k) as f64 / len as f64).unwrap();
                let terms = signal.iter().zip(&*basis).map(|(&x, &e)| times(x, e));
                let error = terms.fold(*got, |[a, b], [c, d]| [a - c, b - d]);
                assert!(error[0].hypot(error[1]) < 1e-9, "bin {k} of {len}");
            }
        }
    }
}
