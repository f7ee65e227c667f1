//! Integer kernels. The scales are powers of two, so that only exact halves may round either way.

use std::fmt::Write;

use tenon_runtime::SessionOptions;
use tenon_tests::cpu_paths;

use super::{Case, kernels};

/// The text of a quantised model, whose tensors `x`, `y`, … are u8 or i8.
struct Model {
    body: String,
    random: fastrand::Rng,
}

impl Model {
    fn new(dtype: &str, zero_point: i32) -> Self {
        let body = format!(
            "zero: {dtype}[] = {zero_point}; fine: f32[] = 0.0078125; coarse: f32[] = 0.03125\n"
        );
        Self { body, random: fastrand::Rng::with_seed(3) }
    }

    /// Adds `name`, which is `call` rounded to a scale.
    fn rounded(mut self, name: &str, call: &str, scale: &str) -> Self {
        let stored = format!("{name}_q = QuantizeLinear({name}_r, {scale}, zero)");
        let real = format!("{name} = DequantizeLinear({name}_q, {scale}, zero)");
        writeln!(self.body, "{name}_r = {call}; {stored}; {real}").unwrap();
        self
    }

    /// Adds weights that use the whole range of i8.
    fn weights(mut self, name: &str, shape: &[usize]) -> Self {
        let elements: Vec<_> =
            (0..shape.iter().product()).map(|_: usize| self.random.i8(..)).collect();
        let scale = format!("{name}_s: f32[] = 0.001953125");
        let real = format!("{name} = DequantizeLinear({name}_q, {name}_s)");
        writeln!(self.body, "{name}_q: i8{shape:?} = {elements:?}; {scale}; {real}").unwrap();
        self
    }

    /// Checks that `y` is within one coarse step of `reference`, nearly always equal to it, and
    /// made by kernels among which are `expected`.
    #[track_caller]
    fn check(self, tensors: &str, expected: &[&str]) {
        let case = Case::new(tensors, &format!("{} return y", self.body));
        let run = |options| {
            case.session(options).run(&case.inputs).unwrap()[0].1.to_vec::<f32>().unwrap()
        };
        let wanted = run(SessionOptions::default());
        for (path, options) in cpu_paths() {
            let errors =
                run(options).into_iter().zip(&wanted).map(|(got, wanted)| (got - wanted).abs());
            let errors: Vec<_> = errors.filter(|&error| error > 1e-5 || error.is_nan()).collect();
            assert!(errors.iter().all(|&error| error <= 0.03125), "{path}, {tensors}: {errors:?}");
            assert!(
                errors.len() * 50 <= wanted.len(),
                "{path}, {tensors}: {} differ",
                errors.len()
            );
        }
        let mut seen = kernels(&case, cpu_paths().next().unwrap().1);
        seen.retain(|kernel| kernel != "pointwise");
        assert_eq!(seen, expected);
    }
}

fn both_signs() -> [Model; 2] {
    [Model::new("u8", 120), Model::new("i8", -6)]
        .map(|model| model.rounded("a", "Identity(x)", "fine"))
}

#[test]
fn convolutions_of_odd_sizes() {
    for (channels, columns, taps, stride) in
        [(3, 20, 7, 2), (8, 70, 1, 1), (13, 33, 3, 1), (260, 5, 3, 2)]
    {
        for model in both_signs() {
            let call =
                format!("Conv(a, w, B, strides=[{stride},{stride}], pads={:?})", [taps / 2; 4]);
            let model =
                model.weights("w", &[columns, channels, taps, taps]).rounded("y", &call, "coarse");
            model.check(&format!("x[2,{channels},9,7] B[{columns}]"), &["int8 product"]);
        }
    }
}

#[test]
fn a_residual_joins_the_convolution() {
    for model in both_signs() {
        let model = model.weights("w", &[21, 4, 1, 1]).weights("v", &[21, 21, 1, 1]);
        let model = model.rounded("b", "Conv(a, w)", "coarse").rounded("c", "Conv(b, v)", "coarse");
        model.rounded("y", "Add(c, b)", "coarse").check("x[1,4,9,9]", &["int8 product"; 2]);
    }
}

#[test]
fn a_sum_that_is_rounded_once_joins_its_product() {
    for model in both_signs() {
        let model = model.weights("w", &[21, 21, 1, 1]);
        let model = model.rounded("y", "Conv(a, w); y_s = Add(y_r, a)", "coarse");
        let body = model.body.replace("QuantizeLinear(y_r", "QuantizeLinear(y_s");
        Model { body, ..model }.check("x[1,21,9,8]", &["int8 product"]);
    }
}

#[test]
fn depthwise_alone_and_after_a_product() {
    let call = |x: &str| format!("Conv({x}, d, group=70, pads=[1,1,1,1])");
    for (alone, fused) in both_signs().into_iter().zip(both_signs()) {
        let alone = alone.weights("d", &[70, 1, 3, 3]).rounded("y", &call("a"), "coarse");
        alone.check("x[1,70,9,8]", &["depthwise"]);
        let fused = fused.weights("w", &[70, 4, 1, 1]).weights("d", &[70, 1, 3, 3]);
        let fused = fused.rounded("b", "Conv(a, w)", "fine").rounded("y", &call("b"), "coarse");
        fused.check("x[1,4,9,8]", &["int8 product + depthwise"]);
    }
}

#[test]
fn products_pools_and_tables() {
    for (call, scale, expected) in [
        ("MatMul(a, w)", "coarse", "int8 product"),
        ("MaxPool(a, kernel_shape=[2,3], pads=[1,1,0,1])", "fine", "pool"),
        ("GlobalAveragePool(a)", "fine", "reduce"),
        ("Tanh(a)", "fine", "lookup"),
    ] {
        for model in both_signs() {
            model
                .weights("w", &[7, 19])
                .rounded("y", call, scale)
                .check("x[1,83,5,7]", &[expected]);
        }
    }
}

#[test]
fn a_dynamically_quantised_product() {
    let mut model = Model::new("u8", 0).weights("w", &[30, 19]);
    model.body += "q, scale, point = DynamicQuantizeLinear(x); sums = MatMulInteger(q, w_q, point)
                   real = Cast(sums, to=1); step = Mul(scale, w_s); y = Mul(real, step)\n";
    model.check("x[700,30]", &["range", "quantize", "int8 product"]);
}
