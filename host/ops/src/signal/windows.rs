//! Window functions and the mel filter bank, which are constants once their sizes are known.

use std::f64::consts::TAU;

use crate::framework::prelude::*;

fn size(cx: &mut Lowering, index: usize) -> Result<usize> {
    Ok(shape::sizes(&[cx.int(index)?])?[0])
}

/// The window that sums the harmonics of one turn with these `amplitudes`.
fn cosine_sum(cx: &mut Lowering, amplitudes: &[f64]) -> Result<ValueId> {
    let (len, dtype) = (size(cx, 0)?, cx.attr("output_datatype", DType::F32)?);
    let period = len as f64 - if cx.attr("periodic", true)? { 0. } else { 1. };
    let element = |i: usize| {
        let harmonic =
            |(k, amplitude): (usize, &f64)| amplitude * (TAU * (k * i) as f64 / period).cos();
        amplitudes.iter().enumerate().map(harmonic).sum::<f64>()
    };
    Ok(cx.constant(tabulate(TensorType::new(dtype, [len]), element)?))
}

fn lower_hamming(cx: &mut Lowering) -> Result<ValueId> {
    let (alpha, beta) = match cx.opset {
        ..29 => (25. / 46., 21. / 46.),
        _ => (cx.attr("alpha", 0.54f32)?.into(), f64::from(cx.attr("beta", 0.46f32)?)),
    };
    cosine_sum(cx, &[alpha, -beta])
}

fn lower_mel(cx: &mut Lowering) -> Result<ValueId> {
    let (bands, dft_length, rate) = (size(cx, 0)?, size(cx, 1)?, size(cx, 2)? as f64);
    let mut hertz = |index| cx.input(index).and_then(|edge| cx.known_number(edge));
    let (low, high) = (hertz(3)?, hertz(4)?);
    ensure!(
        rate > 0. && 0. <= low && low <= high,
        "{low} to {high} Hz is not a band at a rate of {rate}"
    );
    // The bands' corners are evenly spaced in mels, and rounded down to whole bins.
    let [low, high] = [low, high].map(|hertz| (hertz / 700.).ln_1p());
    let corner = |i: usize| {
        let hertz = 700. * (low + (high - low) * i as f64 / (bands as f64 + 2.)).exp_m1();
        ((dft_length as f64 + 1.) * hertz / rate).floor()
    };
    let element = |i: usize| {
        let (bin, [start, peak, end]) =
            ((i / bands) as f64, [0, 1, 2].map(|k| corner(i % bands + k)));
        match bin.total_cmp(&peak) {
            std::cmp::Ordering::Less => ((bin - start) / (peak - start)).max(0.),
            std::cmp::Ordering::Equal => 1.,
            std::cmp::Ordering::Greater => ((end - bin) / (end - peak)).max(0.),
        }
    };
    let ty = TensorType::new(cx.attr("output_datatype", DType::F32)?, [dft_length / 2 + 1, bands]);
    Ok(cx.constant(tabulate(ty, element)?))
}

onnx_ops! {
    "HannWindow" => |cx| cosine_sum(cx, &[0.5, -0.5]),
    "HammingWindow" => lower_hamming,
    "BlackmanWindow" => |cx| cosine_sum(cx, &[0.42, -0.5, 0.08]),
    "MelWeightMatrix" => lower_mel,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn windows_follow_their_version_and_period() {
        for (op, opset, periodic, expected) in [
            ("HannWindow", 17, true, [0f32, 0.75, 0.75]),
            ("HannWindow", 17, false, [0., 1., 0.]),
            ("HammingWindow", 17, false, [4. / 46., 1., 4. / 46.]),
            ("HammingWindow", 29, false, [0.08, 1., 0.08]),
            ("BlackmanWindow", 17, true, [0., 0.63, 0.63]),
        ] {
            let y = onnx(op, opset, Attrs::new().with("periodic", periodic), &[Tensor::scalar(3)]);
            assert_close(&y.unwrap(), &tensor(&[3], &expected));
        }
    }

    #[test]
    fn a_mel_band_is_a_triangle() {
        // The corners lie at 0, 700 and 2100 Hz, and a bin is 300 Hz wide.
        let mut inputs = [1, 14, 4500].map(Tensor::scalar).to_vec();
        inputs.extend([0f32, 4901.].map(Tensor::scalar));
        let y = onnx("MelWeightMatrix", 17, Attrs::new(), &inputs).unwrap();
        assert_close(&y, &tensor(&[8, 1], &[0f32, 0.5, 1., 0.8, 0.6, 0.4, 0.2, 0.]));
    }
}
