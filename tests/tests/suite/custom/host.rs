//! Custom nodes in import, passes, layout inference, the runtime and export.

use tenon::Tensor;
use tenon_formats::open_model_with;
use tenon_ir::Graph;
use tenon_manager::{Need, Services};
use tenon_ops::{Builder, evaluate_graph};
use tenon_partition::Policy;
use tenon_passes::{Folder, PassContext, simplify, specialize};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Sandbox, bundled_registry};
use tenon_tools::{compare, random_inputs};

use super::{floats, open, run};

fn example(inputs: &str, body: &str) -> Graph {
    open(&bundled_registry(), inputs, body).unwrap()
}

fn samples(graph: &Graph) -> Vec<Tensor> {
    random_inputs(graph, &[]).unwrap().into_iter().map(|(_, tensor)| tensor).collect()
}

#[test]
fn kernels_get_their_attributes_and_defaults() {
    let image = floats(&[1, 1, 2, 3], &[1., 9., 2., 8., 3., 7.]);
    for (node, expected) in [
        ("@Polynomial(x, coefficients=[1., -2.], powers=[2, 0])", [-1., 79., 2., 62., 7., 47.]),
        ("@RankFilter(x, window=[1, 3])", [1., 2., 2., 8., 7., 7.]),
        (
            "@RankFilter(x, window=[1, 3], footprint=[1, 0, 1], rank=0, fill=5., \
             borders=[\"wrap\", \"constant\"])",
            [5., 1., 5., 3., 7., 3.],
        ),
    ] {
        let graph = example("x: f32[1, 1, 2, n]", &format!("y = {node}; return y"));
        assert_eq!(run(graph, image.clone()).unwrap(), expected, "{node}");
    }
}

#[test]
fn each_decomposition_agrees_with_its_kernel() {
    for body in [
        "y = @GeGlu(x); return y",
        "y = @GeGlu(x, axis=1, approximate=\"tanh\"); return y",
        "y, d = @ChannelNorm(x, scale); return y, d",
        "y, d = @ChannelNorm(x, scale, center=0, epsilon=0.5); return y, d",
        "y = @Polynomial(x, coefficients=[3., 1., -2.], powers=[0, 5, 2]); return y",
    ] {
        let general = example("x: f32[2, 6, 3, 4], scale: f32[6]", body);
        let inputs = samples(&general);
        let whole = specialize(&general, &inputs).unwrap();
        let mut parts = whole.clone();
        let node = parts.take_nodes(0).remove(0);
        let mut builder = Builder::new(&mut parts, node.origin.clone());
        let results = tenon_ops::operator(&node).unwrap().decomposition(&mut builder, &node.inputs);
        parts.outputs = results.unwrap().unwrap();
        let [got, expected] = [parts, whole].map(|graph| evaluate_graph(&graph, &inputs).unwrap());
        for difference in got.iter().zip(&expected).map(|(got, expected)| compare(got, expected)) {
            assert!(difference.is_within(None), "{body}: {difference}");
        }
    }
}

#[test]
fn a_node_on_constants_is_folded_and_twins_are_merged() {
    let general = example(
        "x: f32[2]",
        "c: f32[2] = [2, 3]; k = @Polynomial(c, coefficients=[1.], powers=[3])
         a = @GeGlu(x); b = @GeGlu(x, axis=-1); y = Add(a, b); return y, k",
    );
    let mut graph = specialize(&general, &samples(&general)).unwrap();
    simplify(&mut graph, &PassContext::default(), &Folder::default()).unwrap();
    let ops: Vec<_> = graph.nodes().iter().map(|node| &*node.op).collect();
    assert_eq!(ops, ["tenon.example::GeGlu", "Add"]);
    assert_eq!(graph.constant(graph.outputs[1]), Some(&floats(&[2], &[8., 27.])));
}

#[test]
fn a_body_may_hold_one() {
    let body = "n: i64[] = 2; go: bool[] = true
        y = Loop(n, go, x) body(i, more, v) {
          w = @Polynomial(v, coefficients=[1.], powers=[2]); return more, w
        }
        return y";
    assert_eq!(run(example("x: f32[2]", body), floats(&[2], &[2., 3.])).unwrap(), [16., 81.]);
}

#[test]
fn both_forms_export_to_onnx_and_import_again() {
    let general =
        example("x: f32[2]", "y: f32[2] = @Polynomial(x, coefficients=[2.], powers=[2]); return y");
    let (sandbox, x) = (Sandbox::default(), floats(&[2], &[2., 3.]));
    for graph in [specialize(&general, std::slice::from_ref(&x)).unwrap(), general] {
        tenon_formats::onnx::export(&graph, &Default::default(), sandbox.path("m.onnx")).unwrap();
        let again = open_model_with(sandbox.path("m.onnx"), &bundled_registry()).unwrap();
        assert_eq!(&*again.nodes()[0].op, "tenon.example::Polynomial");
        assert_eq!(run(again, x.clone()).unwrap(), [8., 18.]);
    }
}

#[test]
fn a_bad_node_is_named() {
    let registry = bundled_registry();
    for (node, expected) in [
        ("@Polynomial(x, powers=[1])", "attribute `coefficients` (list(float)) is missing"),
        ("@GeGlu(x, axis=1.5)", "attribute `axis` (int64): expected one integer, found"),
        ("@GeGlu(x, axes=1)", "attribute `axes` is not understood: did you mean `axis`?"),
        ("@GeGlu(x, \"tenon.library\"=\"a.so\")", "attribute `tenon.library` is not understood"),
        ("@RankFilter(x, rank=3000000000)", "3000000000 does not fit 32 bits"),
        ("@RankFilter(x, footprint=[2])", "expected 0 or 1, found 2"),
        ("@GeGlu(x, x)", "takes 1 operands, not 2"),
        ("@GeGlu(whole)", "`x` is i64, and must be one of [f32]"),
        ("@GeGlu(x)", "`infer_outputs` of plugin `example-ops`: axis 0 has the odd size 3"),
        ("@Polynomial(x, coefficients=[1.], powers=[])", "there are 1 coefficients for 0 powers"),
    ] {
        let body = format!("whole = Cast(x, to=7); y = {node} from culprit; return y");
        let opened = open(&registry, "x: f32[3]", &body);
        let error = opened.and_then(|graph| run(graph, floats(&[3], &[0.; 3]))).unwrap_err();
        assert!(error.contains("`culprit`") && error.contains(expected), "{node}: {error}");
    }
}

/// The copies in a run of a model whose convolutions are on a backend that wants NHWC. The results
/// must be those of `reference` alone.
fn copies(backend: &str, middle: &str) -> Vec<String> {
    let registry = bundled_registry();
    let body = format!(
        "w: f32[16, 16, 3, 3] = {:?}; scale: f32[16] = {:?}
         a = Conv(x, w, pads=[1, 1, 1, 1]); {middle}; y = Conv(b, w, pads=[1, 1, 1, 1]); return y",
        Vec::from_iter((0..16 * 16 * 9).map(|i| (i % 13 - 6) as f32 / 50.)),
        Vec::from_iter((0..16).map(|i| 1. + i as f32 / 16.)),
    );
    let graph = open(&registry, "x: f32[2, 16, 7, 9]", &body).unwrap();
    let inputs = random_inputs(&graph, &[]).unwrap();
    let backends = registry.backends(Some(&[backend.into()]), &[], &Services::new(1), Need::Run);
    let rules = vec!["custom*=reference".parse().unwrap()];
    let policy = Policy { backends: backends.unwrap(), rules, strict: true, ..Policy::default() };
    let session = Session::new(graph.clone(), SessionOptions { policy, ..Default::default() });
    let (got, report) = session.unwrap().run_reporting(&inputs).unwrap();
    let expected = Session::new(graph, SessionOptions::default()).unwrap().run(&inputs).unwrap();
    let difference = compare(&got[0].1, &expected[0].1);
    assert!(difference.is_within(None), "{middle}: {difference}");
    report.copies.iter().map(|copy| copy.value.to_string()).collect()
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn an_operator_that_accepts_nhwc_causes_no_transpose() {
    for middle in [
        "b = @RankFilter(a, window=[3, 5]) from custom",
        "b, d = @ChannelNorm(a, scale) from custom",
        "b = @Polynomial(a, coefficients=[0.5], powers=[2]) from custom",
    ] {
        assert_eq!(copies("dnnl", middle), ["y"], "{middle}");
    }
    let no_rule = "c = Concat(a, a, axis=1); b = @GeGlu(c, axis=1) from custom";
    assert!(copies("dnnl", no_rule).contains(&"c".to_string()));
}
