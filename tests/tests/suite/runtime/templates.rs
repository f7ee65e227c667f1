//! The extension `tenon.sizes`: what a backend is shown, and what the host does with its guards.

use std::sync::{Arc, Mutex};

use tenon::Tensor;
use tenon_manager::{Backend, Isolate, Need, Services};
use tenon_passes::PassContext;
use tenon_plugin_api::sdk::{self, Compiled, FreeGraph, Group, Project, Region, Template};
use tenon_plugin_api::sizes::Notation;
use tenon_plugin_api::{Result, ensure};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Interpreter, Sandbox, model};
use tenon_tools::{emit, random_inputs};

use super::{floats, run};

/// Lists the calls that it gets. Its templates hold for inputs of up to 20 elements, and refuse 13.
#[derive(Clone)]
struct Recorder {
    inner: Interpreter,
    takes_free_sizes: bool,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Recorder {
    fn new(takes_free_sizes: bool) -> Self {
        let inner = Interpreter::taking(&["Concat", "Neg", "Reshape", "Slice"]);
        Self { inner, takes_free_sizes, calls: Arc::default() }
    }

    fn note(&self, call: String) {
        self.calls.lock().unwrap().push(call);
    }

    fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    fn backend(&self) -> Backend {
        Backend::in_process("recorder", self.clone())
    }
}

impl sdk::Backend for Recorder {
    fn check(&self, group: Group) -> Result<()> {
        self.note(format!("check {:?}", group.root().input(0).shape()));
        self.inner.check(group)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        self.note(format!("compile {:?}", region.inputs().next().unwrap().shape()));
        self.inner.compile(region)
    }

    fn takes_free_sizes(&self) -> bool {
        self.takes_free_sizes
    }

    fn template(&self, region: Region) -> Result<Template> {
        self.note(format!("template {:?}", region.outputs().next().unwrap().sizes()));
        ensure!(region.inputs().next().unwrap().size(0).at_most(20), "it is too long");
        let (this, graph) = (self.clone(), FreeGraph::of(region));
        Ok(Template::new(move |symbols| {
            this.note(format!("bind {symbols:?}"));
            ensure!(symbols != [13], "that is unlucky");
            graph.at(symbols, |graph| this.inner.compile(Region::new(graph)))
        }))
    }

    /// Describes the output. It reads the size of a second input as a number.
    fn emit(&self, region: Region) -> Result<Project> {
        region.inputs().skip(1).for_each(|input| _ = input.shape());
        let y = region.outputs().next().unwrap();
        let text = match region.free_sizes().map(|free| free.symbols()) {
            Some(it) => {
                format!("{:?} if {:?}", y.sizes(), it.guards(Notation::python(&it.names())))
            }
            None => format!("{:?} {:?}", y.shape(), y.symbol(0).map(|it| (&it.name, it.factor))),
        };
        Ok(Project::default().file("y.txt", text))
    }
}

fn session(backend: Backend, body: &str) -> Session {
    let mut options = SessionOptions::default();
    options.policy.backends.push(backend);
    Session::new(model("x: f32[n]", body), options).unwrap()
}

#[test]
fn a_region_is_compiled_once_and_bound_wherever_its_own_guards_hold() {
    let recorder = Recorder::new(true);
    let session = session(recorder.backend(), "y = Concat(x, x, axis=0); return y");
    let at = |len: usize| {
        assert_eq!(run(&session, &[("x", floats(&vec![2.; len]))]), [vec![2.; 2 * len]]);
        recorder.take_calls()
    };
    at(3);
    assert!(at(4).ends_with(&["template [2 * n]".into(), "bind [4]".into()]));
    assert_eq!(at(20), ["bind [20]"]);
    assert_eq!(at(4), [""; 0]);
    assert_eq!(at(21), ["check [21]", "compile [21]"]);
    assert_eq!(at(5), ["bind [5]"]);
    let refused = at(13);
    assert_eq!([&refused[0], refused.last().unwrap()], ["bind [13]", "compile [13]"]);
}

#[test]
fn an_isolated_template_is_bound_again_in_a_new_process() {
    let sandbox = Sandbox::with_faulty();
    let plugin = sandbox.registry().find("faulty").unwrap().clone().isolated(Isolate::default());
    let options = ["faulty.call=compile".into(), "faulty.fault=once".into()];
    let backend = plugin.backend(&options, &Services::new(1), Need::Run).unwrap();
    let session = session(backend, "y = Relu(x); return y");
    let at = |x: &[f32]| {
        let (outputs, report) = session.run_reporting(&[("x", floats(x))])?;
        assert_eq!(report.regions[0].backend, "faulty");
        Ok::<_, tenon_runtime::Error>(outputs[0].1.clone())
    };
    for len in 2..6 {
        assert_eq!(at(&vec![-1.; len]).unwrap(), floats(&vec![0.; len]));
    }
    assert!(at(&[f32::NAN; 4]).unwrap_err().to_string().contains("its process died"));
    assert_eq!(at(&[3.; 4]).unwrap(), floats(&[3.; 4]));
    assert_eq!(at(&[3.; 9]).unwrap(), floats(&[3.; 9]));
}

fn emitted(takes_free_sizes: bool, inputs: &str, body: &str, example: &[Tensor]) -> String {
    let (graph, backend) = (model(inputs, body), Recorder::new(takes_free_sizes).backend());
    let mut inputs = random_inputs(&graph, &[]).unwrap();
    inputs.iter_mut().zip(example).for_each(|((_, own), given)| *own = given.clone());
    let project = emit(&graph, &inputs, &backend, &PassContext::default()).unwrap();
    String::from_utf8(project.files[0].contents.to_vec()).unwrap()
}

#[test]
fn emit_shows_every_free_size_and_the_guards() {
    let body = "one: i64[1] = 1; far: i64[1] = 100; y = Slice(x, one, far, one); return y";
    let x = Tensor::new([1, 7], &[0f32; 7]).unwrap();
    let text = emitted(true, "x: f32[batch, length]", body, &[x]);
    assert_eq!(text, r#"[batch, length - 1] if ["batch >= 1", "length >= 2", "length <= 100"]"#);
}

#[test]
fn a_size_that_an_emitter_reads_as_a_number_is_that_of_the_example() {
    let text = emitted(true, "x: f32[n], z: f32[m]", "y = Concat(x, z, axis=0); return y", &[]);
    assert_eq!(text, r#"[n + 1] if ["n >= 1"]"#);
}

#[test]
fn an_emitter_without_the_extension_is_told_of_multiples_of_the_batch() {
    let emitted = |body| emitted(false, "x: f32[n, 3]", body, &[]);
    let flat = "all: i64[1] = -1; y = Reshape(x, all); return y";
    assert_eq!(emitted(flat), r#"[3] Some(("n", 3))"#);
    assert_eq!(emitted("w: f32[1, 3] = 1; y = Concat(x, w, axis=0); return y"), "[2, 3] None");
}
