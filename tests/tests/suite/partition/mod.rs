//! The partitioner, on text graphs and backends that take what each test says.

mod candidates;
mod decompositions;
mod fusion;
mod layouts;
mod random;
mod regions;
mod replanning;
mod rules;
mod scale;

use tenon_ir::{DType, Graph, Tensor};
use tenon_manager::Backend;
use tenon_partition::{Bans, Error, Partitioned, Policy, Report};
use tenon_passes::PassContext;
use tenon_runtime::{Session, SessionOptions};

/// A graph in normal form, with its types inferred.
fn graph(text: &str) -> Graph {
    let mut graph = tenon_ir::text::parse(&format!("tenon 1\n{text}")).unwrap();
    tenon_ops::infer_types(&mut graph).unwrap();
    graph
}

fn policy(backends: impl Into<Vec<Backend>>, rules: &[&str]) -> Policy {
    let rules = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Policy { backends: backends.into(), rules, ..Policy::default() }
}

fn without(pass: &str) -> PassContext {
    PassContext { disabled: [pass.into()].into(), ..verifying() }
}

fn verifying() -> PassContext {
    PassContext { verify: true, opt_level: 0, ..PassContext::default() }
}

fn try_split(graph: &Graph, policy: &Policy) -> Result<Partitioned, Error> {
    tenon_partition::partition(graph.clone(), policy, &Bans::default(), &verifying())
}

/// Partitions a graph, and checks that it still computes the same.
fn split(graph: &Graph, policy: &Policy) -> Partitioned {
    split_under(graph, policy, &verifying())
}

fn split_under(graph: &Graph, policy: &Policy, cx: &PassContext) -> Partitioned {
    // A test backend that is not given what it asked for fails to compile, which a run survives.
    let report = run(graph, policy, cx);
    assert!(report.declined.iter().all(|it| !it.reason.contains("`compile`")), "{report}");
    tenon_partition::partition(graph.clone(), policy, &Bans::default(), cx).unwrap()
}

/// Runs a graph on the backends, and compares its results with the plain kernels' on the whole.
fn run(graph: &Graph, policy: &Policy, cx: &PassContext) -> Report {
    let mut random = fastrand::Rng::with_seed(7);
    let input = |&input| {
        let ty = graph.ty(input);
        let elements: Vec<_> = (0..ty.elements()).map(|_| random.f32() * 2.0 - 1.0).collect();
        match ty.dtype {
            DType::F32 => Tensor::new(ty.shape.clone(), &elements).unwrap(),
            _ => Tensor::zeros(ty.clone()).unwrap(),
        }
    };
    let inputs: Vec<_> = graph.inputs.iter().map(input).collect();
    let expected = tenon_ops::evaluate_graph(graph, &inputs).unwrap();

    let options = SessionOptions { policy: policy.clone(), passes: cx.clone() };
    let names = graph.inputs.iter().map(|&input| graph[input].name.clone());
    let session = Session::new(graph.clone(), options).unwrap();
    let (outputs, report) = session.run_reporting(&Vec::from_iter(names.zip(inputs))).unwrap();
    assert_eq!(outputs.len(), expected.len());
    for ((name, output), expected) in outputs.iter().zip(&expected) {
        assert_eq!(output.ty(), expected.ty());
        let [given, wanted] = [output, expected].map(tenon_ops::elements::<f32>);
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
        assert!(given.iter().zip(&wanted).all(is_close), "`{name}` is wrong in\n{graph}");
    }
    report
}

/// Each region as `backend: node node`, in the order in which they run.
fn outline(report: &Report) -> Vec<String> {
    report.regions.iter().map(|it| format!("{}: {}", it.backend, it.nodes.join(" "))).collect()
}

fn regions(graph: &Graph, policy: &Policy) -> Vec<String> {
    outline(&Report::of(&split(graph, policy)))
}

/// Each reason as `node backend: reason`.
fn reasons(report: &Report) -> Vec<String> {
    report.declined.iter().map(|it| format!("{} {}: {}", it.node, it.backend, it.reason)).collect()
}

fn after(passes: &[&str], graph: &Graph, policy: &Policy) -> Graph {
    tenon_partition::run_passes(graph.clone(), passes, policy, &verifying()).unwrap()
}
