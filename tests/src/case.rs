//! Small models for the tests of backends, and their comparison with `reference`.

use std::fmt::Write;

use tenon::Tensor;
use tenon_manager::Services;
use tenon_partition::Report;
use tenon_runtime::{Session, SessionOptions};
use tenon_tools::compare;

use crate::{dnnl, strictly_dnnl};

/// Tensors under a model's own names.
pub type Named = Vec<(String, Tensor)>;

/// A text graph and its inputs.
pub struct Case {
    /// The graph.
    pub text: String,
    /// Its inputs.
    pub inputs: Named,
    /// The arguments that it was made from, for messages.
    label: String,
}

impl Case {
    /// `tensors` lists f32 tensors, as in `x[1,3,8,8] W[4,3,1,1]`. Their elements are seeded and
    /// between -1 and 1. Those with a capital letter are constants. `body` ends with a `return`.
    pub fn new(tensors: &str, body: &str) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut header, mut constants, mut inputs) = (Vec::new(), String::new(), Vec::new());
        for tensor in tensors.replace(", ", ",").split_whitespace() {
            let (name, shape) = tensor.split_at(tensor.find('[').unwrap());
            let sizes: Vec<usize> = serde_json::from_str(shape).unwrap();
            let count = sizes.iter().product();
            let elements: Vec<_> = (0..count).map(|_| random.f32() * 2.0 - 1.0).collect();
            if name.starts_with(char::is_uppercase) {
                writeln!(constants, "{name}: f32{shape} = {elements:?}").unwrap();
            } else {
                header.push(format!("{name}: f32{shape}"));
                inputs.push((name.into(), Tensor::new(sizes, &elements).unwrap()));
            }
        }
        let text =
            format!("tenon 1\ngraph({}) opset 23 {{\n{constants}{body}\n}}", header.join(", "));
        Self { text, inputs, label: format!("{tensors}: {body}") }
    }

    /// Replaces the first elements of an input.
    pub fn starting_with(mut self, input: usize, start: &[f32]) -> Self {
        let tensor = &mut self.inputs[input].1;
        let mut elements = tensor.to_vec::<f32>().unwrap();
        elements[..start.len()].copy_from_slice(start);
        *tensor = Tensor::new(tensor.shape(), &elements).unwrap();
        self
    }

    /// Replaces all elements of an input, each by a function of its index.
    pub fn filled(self, input: usize, element: impl Fn(usize) -> f32) -> Self {
        let count = self.inputs[input].1.shape().iter().product();
        self.starting_with(input, &(0..count).map(element).collect::<Vec<_>>())
    }

    /// A session of its graph.
    pub fn session(&self, options: SessionOptions) -> Session {
        let graph = tenon_ir::text::parse(&self.text).unwrap_or_else(|error| self.fail(error));
        Session::new(graph, options).unwrap_or_else(|error| self.fail(error))
    }

    /// Runs it, checks the outputs against those of `reference`, and says where the nodes ran.
    pub fn run(&self, options: SessionOptions) -> Report {
        let run = self.session(options).run_reporting(&self.inputs);
        let (outputs, report) = run.unwrap_or_else(|error| self.fail(error));
        self.assert_right(&outputs);
        report
    }

    /// Checks that `dnnl` takes every node and is right.
    pub fn check(&self) -> Report {
        self.run(strictly_dnnl())
    }

    /// The primitive of each kernel that `dnnl` runs, in order.
    pub fn primitives(&self, options: &[&str]) -> Vec<String> {
        let timings = self.session(dnnl(options, &Services::new(2))).profile(&self.inputs).unwrap();
        timings.iter().map(|timing| timing.kernel.split(' ').next().unwrap().into()).collect()
    }

    /// Checks the outputs of a run against those of `reference`.
    pub fn assert_right(&self, outputs: &Named) {
        self.assert_all_right(std::slice::from_ref(outputs));
    }

    /// Checks the outputs of several runs against one of `reference`.
    pub fn assert_all_right(&self, runs: &[Named]) {
        let expected = self.session(SessionOptions::default()).run(&self.inputs);
        let expected = expected.unwrap_or_else(|error| self.fail(error));
        for outputs in runs {
            assert_eq!(outputs.len(), expected.len(), "{}", self.label);
            for (name, expected) in &expected {
                let got = outputs.iter().find(|(other, _)| other == name);
                let difference = compare(&got.unwrap_or_else(|| self.fail(name)).1, expected);
                assert!(difference.is_within(None), "`{name}`: {difference}\n{}", self.label);
            }
        }
    }

    fn fail(&self, error: impl std::fmt::Display) -> ! {
        panic!("{error}\n{}", self.label)
    }
}
