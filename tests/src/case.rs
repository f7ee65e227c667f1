//! Small models for the tests of `dnnl` and `cpu`, and their comparison with `reference`.

use std::fmt::Write;
use std::sync::Arc;

use tenon::partition::{Policy, Report};
use tenon::plugins::{Need, Services};
use tenon::tools::compare;
use tenon::{Session, SessionOptions, Tensor};
use tenon_tests::bundled_registry;

pub type Named = Vec<(String, Tensor)>;

/// A text graph and its inputs.
pub struct Case {
    pub text: String,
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

/// A session's options under which `dnnl` must take every node.
pub fn strictly_dnnl() -> SessionOptions {
    let mut options = dnnl(&[], &Services::new(2));
    options.policy.strict = true;
    options
}

/// A session's options for `dnnl`, with `reference` behind it.
pub fn dnnl(options: &[&str], services: &Arc<Services>) -> SessionOptions {
    let options: Vec<_> = options.iter().map(|option| format!("dnnl.{option}")).collect();
    let backends =
        bundled_registry().backends(Some(&["dnnl".into()]), &options, services, Need::Run);
    let policy = Policy { backends: backends.unwrap(), ..Policy::default() };
    SessionOptions { policy, ..SessionOptions::default() }
}
