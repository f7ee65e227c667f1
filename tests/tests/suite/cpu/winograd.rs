//! Winograd's convolution, element by element against sums in f64.

use tenon_tests::cpu_paths;

use super::{Case, kernels};

/// The height and the width of the image, which leave partial patches at two edges.
const SIZE: [usize; 2] = [13, 18];
const FILTERS: usize = 19;
/// What an output's error may be, over the sum of the magnitudes of its own terms.
const TOLERANCE: f64 = 1e-4;

struct Convolution {
    channels: usize,
    pad: usize,
    /// `[channels, height, width]` and `[FILTERS, channels, 3, 3]`.
    image: Vec<f32>,
    weights: Vec<f32>,
}

impl Convolution {
    /// One whose pixels and weights are between -1 and 1.
    fn random(channels: usize, pad: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(11);
        let mut draw = |count| (0..count).map(|_| random.f32() * 2.0 - 1.0).collect();
        let (image, weights) = (draw(channels * SIZE[0] * SIZE[1]), draw(FILTERS * channels * 9));
        Self { channels, pad, image, weights }
    }

    /// Changes each pixel, given its channel, row and column.
    fn pixels(mut self, change: impl Fn(f32, [usize; 3]) -> f32) -> Self {
        let [height, width] = SIZE;
        for (at, pixel) in self.image.iter_mut().enumerate() {
            *pixel = change(*pixel, [at / width / height, at / width % height, at % width]);
        }
        self
    }

    /// Changes each weight, given its filter, channel and tap.
    fn weights(mut self, change: impl Fn(f32, [usize; 3]) -> f32) -> Self {
        for (at, weight) in self.weights.iter_mut().enumerate() {
            *weight = change(*weight, [at / 9 / self.channels, at / 9 % self.channels, at % 9]);
        }
        self
    }

    /// The sum of an output's terms, and the sum of their magnitudes.
    fn sums(&self, output: usize) -> (f64, f64) {
        let [down, across] = SIZE.map(|size| size + 2 * self.pad - 2);
        let [filter, y, x] = [output / across / down, output / across % down, output % across];
        let (mut sum, mut magnitude) = (0.0, 0.0);
        for tap in 0..9 {
            let [y, x] = [y + tap / 3, x + tap % 3].map(|at| at.wrapping_sub(self.pad));
            for channel in (0..self.channels).filter(|_| y < SIZE[0] && x < SIZE[1]) {
                let pixel = self.image[(channel * SIZE[0] + y) * SIZE[1] + x];
                let weight = self.weights[(filter * self.channels + channel) * 9 + tap];
                let term = f64::from(pixel) * f64::from(weight);
                (sum, magnitude) = (sum + term, magnitude + term.abs());
            }
        }
        (sum, magnitude)
    }

    /// Checks every output on every path, with the weights as a constant and as an input. An
    /// output with no terms must be exactly the bias.
    #[track_caller]
    fn check(&self, bias: f32, tolerance: f64) {
        let Self { channels, pad, image, weights } = self;
        let (x, w) =
            (format!("x[1,{channels},{},{}]", SIZE[0], SIZE[1]), [FILTERS, *channels, 3, 3]);
        let body = format!(
            "b: f32[{FILTERS}] = {bias:?}; y = Conv(x, w, b, pads={:?}); return y",
            [pad; 4]
        );
        let constant = Case::new(&x, &format!("w: f32{w:?} = {weights:?}; {body}"));
        let given = Case::new(&format!("{x} w{w:?}"), &body).starting_with(1, weights);
        let outputs = FILTERS * SIZE.map(|size| size + 2 * pad - 2).iter().product::<usize>();
        let expected: Vec<_> = (0..outputs).map(|output| self.sums(output)).collect();
        for case in [constant, given].map(|case| case.starting_with(0, image)) {
            assert!(kernels(&case, cpu_paths().next().unwrap().1).contains(&"winograd".into()));
            for (path, options) in cpu_paths() {
                let got = case.session(options).run(&case.inputs).unwrap()[0].1.to_vec::<f32>();
                for (at, (got, (sum, magnitude))) in
                    got.unwrap().into_iter().zip(&expected).enumerate()
                {
                    let wanted = sum + f64::from(bias);
                    let allowed = tolerance * magnitude;
                    let is_right =
                        got == wanted as f32 || (f64::from(got) - wanted).abs() <= allowed;
                    assert!(is_right, "{path}: output {at} is {got}, not {wanted} ± {allowed:e}");
                }
            }
        }
    }
}

#[test]
fn one_lit_pixel_leaves_no_negative_sum_for_a_square_root() {
    let body = "w: f32[16,16,3,3] = 1; c = Conv(x, w, pads=[1,1,1,1]); y = Sqrt(c); return y";
    let case = Case::new("x[1,16,8,8]", body).filled(0, |at| f32::from(at == 0));
    let expected: Vec<_> =
        (0..1024).map(|at| f32::from([0, 1, 8, 9].contains(&(at % 64)))).collect();
    for (path, options) in cpu_paths() {
        let outputs = case.session(options).run(&case.inputs).unwrap();
        assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), expected, "{path}");
    }
}

#[test]
fn a_large_pixel_stays_inside_its_windows() {
    for marker in [1e2, 1e3, -9999.0, 1e9, -3e34] {
        for marked_channels in [1, 21] {
            let is_marked =
                |[channel, y, x]: [usize; 3]| channel < marked_channels && (7 * y + x) % 31 == 0;
            let raster = Convolution::random(21, 1)
                .pixels(|own, at| if is_marked(at) { marker } else { own });
            raster.check(0.0, TOLERANCE);
        }
    }
}

#[test]
fn a_large_pixel_that_cancels_across_channels_stays_inside_its_windows() {
    let contrasts = Convolution::random(16, 1)
        .weights(|_, [filter, channel, tap]| [0.3, -0.3][channel / 8] * (1 + filter + tap) as f32);
    contrasts
        .pixels(|own, [_, y, x]| if [y, x] == [5, 6] { 1e9 } else { own })
        .check(0.0, TOLERANCE);
}

#[test]
fn a_window_of_zeros_gives_exactly_the_bias() {
    for (pad, bias) in [(0, 0.0), (1, 1e-9), (3, 0.0)] {
        let sparse = Convolution::random(16, pad).pixels(|own, _| (own - 0.98).max(0.0));
        sparse.check(bias, TOLERANCE);
        let is_hole = |[_, y, x]: [usize; 3]| y % 5 < 3 && x % 7 < 3;
        let holed =
            Convolution::random(16, pad).pixels(|own, at| if is_hole(at) { 0.0 } else { own });
        holed.check(bias, TOLERANCE);
    }
}

#[test]
fn small_whole_numbers_sum_exactly() {
    let counts = || Convolution::random(20, 1).pixels(|own, _| (own * 100.0).round());
    counts().weights(|own, _| (own * 9.0).round()).check(3.0, 0.0);
    counts()
        .weights(|_, [_, _, tap]| [1., 2., 1., 2., 4., 2., 1., 2., 1.][tap] / 16.0)
        .check(0.0, 0.0);
}

#[test]
fn a_large_channel_hides_no_leak_in_a_small_one() {
    let image = |own: f32, [channel, y, x]: [usize; 3]| match channel {
        0 => 1e9 * (2.0 + own),
        1 if [y, x] == [6, 9] => 1e6,
        _ => own,
    };
    for scale in [0.0, 1e-9] {
        let weights =
            |own, [_, channel, _]: [usize; 3]| if channel == 0 { own * scale } else { own };
        Convolution::random(16, 1).pixels(image).weights(weights).check(0.0, TOLERANCE);
    }
}

#[test]
fn weights_of_zero_or_of_a_wide_range_let_nothing_through() {
    let rectified = || Convolution::random(19, 1).pixels(|own, _| own.max(0.0));
    let one_tap = |own, [filter, channel, tap]: [usize; 3]| {
        if channel == filter && tap == filter % 9 { own } else { 0.0 }
    };
    rectified().weights(one_tap).check(0.0, TOLERANCE);
    rectified().weights(|own, _| own.powi(31) * 1e6).check(0.0, TOLERANCE);
    // At the top edge the large weights meet only padding.
    rectified()
        .weights(|own, [_, _, tap]| if tap < 3 { own * 1e6 } else { own })
        .check(0.0, TOLERANCE);
}

#[test]
fn ordinary_data_is_accurate_at_any_scale() {
    for scale in [1e-25, 1.0, 1e25] {
        Convolution::random(70, 1).pixels(|own, _| own.max(0.0) * scale).check(0.0, 3e-6);
    }
}
