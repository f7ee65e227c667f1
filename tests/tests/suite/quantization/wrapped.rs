//! Float operators between dequantises and a quantise, with random scales, zero points and types.

use std::fmt::Write;

use fastrand::Rng;
use tenon::Tensor;
use tenon_ir::{DType, Graph, TensorType};
use tenon_ops::elements;
use tenon_partition::Report;
use tenon_runtime::{Session, SessionOptions};

use super::steps_apart;

/// A model and its inputs.
pub struct Wrapped {
    pub text: String,
    pub inputs: Vec<(String, Tensor)>,
}

/// How the activations are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// With either sign and any zero point.
    Any,
    /// As i8 with a zero point of 0.
    Symmetric,
    /// Like `Any`, with scales of which some are negative and some zero.
    SignedScales,
    /// Like `Symmetric`, with such scales only for the weights and the bias.
    SignedWeights,
}

impl Wrapped {
    /// `tensors` lists dequantised tensors, as in `x[1,3,8,8] W[4,3,1,1]@0 B[4]`. `@` gives the axis
    /// of a scale for each channel. `W` is symmetric weights, `B` an i32 bias, and any other with a
    /// capital letter is a constant too. `body` computes `y`, which is then quantised if it is float.
    pub fn new(seed: u64, style: Style, tensors: &str, body: &str) -> Self {
        let mut random = Rng::with_seed(seed);
        let (mut header, mut nodes, mut inputs) = (Vec::new(), String::new(), Vec::new());
        for tensor in tensors.split_whitespace() {
            let (tensor, axis) = tensor
                .split_once('@')
                .map_or((tensor, None), |(it, axis)| (it, axis.parse::<usize>().ok()));
            let (name, shape) = tensor.split_at(tensor.find('[').unwrap());
            let sizes: Vec<usize> = serde_json::from_str(shape).unwrap();
            let is_weight = ["W", "B"].contains(&name);
            let symmetric = is_weight || matches!(style, Style::Symmetric | Style::SignedWeights);
            let (dtype, range) = match name {
                "B" => (DType::I32, -3000..=3000),
                _ if symmetric || random.bool() => (DType::I8, -128..=127),
                _ => (DType::U8, 0..=255),
            };
            let stored: Vec<i32> =
                (0..sizes.iter().product()).map(|_| random.i32(range.clone())).collect();
            let (channels, each) =
                axis.map_or((1, String::new()), |axis| (sizes[axis], sizes[axis].to_string()));
            let mut scales: Vec<_> = (0..channels).map(|_| 0.004 + 0.02 * random.f32()).collect();
            if style == Style::SignedScales || (style == Style::SignedWeights && is_weight) {
                scales.iter_mut().for_each(|it| *it *= [1., 1., -1., -1., 0.][random.usize(..5)]);
            }
            let zero = |_| if symmetric { 0 } else { random.i32(range.clone()) };
            let zeros: Vec<_> = (0..channels).map(zero).collect();
            if name.starts_with(char::is_uppercase) {
                writeln!(nodes, "{name}_q: {dtype}{shape} = {stored:?}").unwrap();
            } else {
                header.push(format!("{name}_q: {dtype}{shape}"));
                let bytes: Vec<_> = stored.iter().map(|&it| it as u8).collect();
                let tensor = Tensor::from_bytes(TensorType::new(dtype, sizes), &bytes).unwrap();
                inputs.push((format!("{name}_q"), tensor));
            }
            let axis = axis.unwrap_or(0);
            writeln!(
                nodes,
                "{name}_s: f32[{each}] = {scales:?}; {name}_z: {dtype}[{each}] = {zeros:?}"
            )
            .unwrap();
            writeln!(nodes, "{name} = DequantizeLinear({name}_q, {name}_s, {name}_z, axis={axis})")
                .unwrap();
        }
        let start = format!("tenon 1\ngraph({}) opset 21 {{\n{nodes}{body}\n", header.join(", "));
        let float = Self { text: format!("{start}return y }}"), inputs };
        let y = float.expected().remove(0).1;
        if !y.dtype().is_float() {
            return float;
        }
        // Some results saturate, and most do not.
        let largest = elements::<f32>(&y)
            .into_iter()
            .filter(|it| it.is_finite())
            .fold(1e-3f32, |a, b| a.max(b.abs()));
        let mut scale = largest / (60. + 100. * random.f32());
        if style == Style::SignedScales && random.bool() {
            scale = -scale;
        }
        let (dtype, zero) = match style {
            Style::Symmetric | Style::SignedWeights => ("i8", 0),
            _ if random.bool() => ("i8", random.i32(-50..50)),
            _ => ("u8", random.i32(80..180)),
        };
        let closing =
            format!("s: f32[] = {scale:?}; z0: {dtype}[] = {zero}; q = QuantizeLinear(y, s, z0)");
        Self { text: format!("{start}{closing}\nreturn q }}"), ..float }
    }

    #[track_caller]
    pub fn graph(&self) -> Graph {
        tenon_ir::text::parse(&self.text).unwrap_or_else(|error| panic!("{error}\n{}", self.text))
    }

    /// The outputs of the float subgraph, with no rewrite made.
    pub fn expected(&self) -> Vec<(String, Tensor)> {
        let mut options = SessionOptions::default();
        options.passes.opt_level = 0;
        self.run(options).0
    }

    #[track_caller]
    pub fn run(&self, options: SessionOptions) -> (Vec<(String, Tensor)>, Report) {
        let run = Session::new(self.graph(), options).and_then(|it| it.run_reporting(&self.inputs));
        run.unwrap_or_else(|error| panic!("{error}\n{}", self.text))
    }

    /// Checks that the results are within a step of the float subgraph's, and says what ran.
    #[track_caller]
    pub fn check(&self, options: SessionOptions) -> Report {
        let ((outputs, report), expected) = (self.run(options), self.expected());
        for ((_, got), (_, expected)) in outputs.iter().zip(&expected) {
            let allowed = i64::from(expected.dtype().size() == 1);
            assert!(
                steps_apart(got, expected) <= allowed,
                "{got:?} is not {expected:?}\n{report}\n{}",
                self.text
            );
        }
        report
    }
}

/// The operators of a report, in order.
pub fn operators(report: &Report) -> String {
    Vec::from_iter(report.regions.iter().flat_map(|region| &region.ops).map(String::as_str))
        .join(" ")
}
