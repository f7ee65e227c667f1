//! Each tool, its strategies and its plan.

use std::fs;

use serde_json::{Value, json};
use tenon::Tensor;
use tenon_formats::read_npz;
use tenon_ir::Graph;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::printed;
use tenon_tools::compare;

use super::{Project, figure, network, rerun, stage};

fn edge<'a>(plan: &'a Value, tensor: &str, consumer: &str) -> &'a Value {
    let is_it = |edge: &&Value| edge["tensor"] == tensor && edge["consumer"] == consumer;
    plan["edges"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {tensor} in {plan}"))
}

fn outputs(project: &Project, graph: Graph) -> Tensor {
    let inputs = read_npz(project.0.path("data.npz")).unwrap();
    Session::new(graph, SessionOptions::default()).unwrap().run(&inputs).unwrap().remove(0).1
}

fn count(graph: &Graph, op: &str) -> usize {
    graph.nodes().iter().filter(|node| &*node.op == op).count()
}

#[test]
fn pruning_equals_the_original_with_the_channels_unread() {
    let project = Project::new();
    let report =
        project.run("max_error = 10; [prune]; [[prune.strategies]]; node = 'side'; density = 0.25");
    let plan = project.json("w/plans/prune.json");
    let kept = |tensor, node| {
        serde_json::from_value::<Vec<usize>>(edge(&plan, tensor, node)["keep"].clone()).unwrap()
    };
    let (trunk, side) = (kept("w1", "stem"), kept("w3", "side"));
    assert_eq!((trunk.len(), side.len(), kept("w2", "block")), (4, 1, trunk.clone()));
    assert_eq!(
        stage(&report, "prune")["multiply_adds"],
        36 * (4 * 27 + 4 * 36 + 4) + 4 * 5 * 9 + 5 * 20
    );

    let joined: Vec<_> = trunk.iter().copied().chain(side.iter().map(|at| at + 8)).collect();
    let masked = network(|name, weights| {
        let (alive, channels, run) = match name {
            "w2" => (&trunk, 8, 9),
            "w3" => (&trunk, 8, 1),
            "w5" => (&joined, 12, 4),
            _ => return,
        };
        let unread = weights
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| !alive.contains(&(at / run % channels)));
        unread.for_each(|(_, weight)| *weight = 0.);
    });
    let expected = outputs(&project, tenon_ir::text::parse(&masked).unwrap());
    assert!(compare(&outputs(&project, project.result()), &expected).is_within(None));
}

#[test]
fn pruning_removes_the_weakest_and_a_search_no_more() {
    let silent = |name: &str, it: &mut [f32]| {
        it.iter_mut().take(16).filter(|_| name == "w3").for_each(|it| *it = 0.)
    };
    let project = Project::of(&network(silent), &[8, 3, 6, 6]);
    project.run("max_error = 1e-4; [prune]; search = { max_error = 1e-4 }");
    let plan = project.json("w/plans/prune.json");
    assert_eq!(edge(&plan, "w3", "side")["keep"], json!([2, 3]));
    assert_eq!(edge(&plan, "w1", "stem")["keep"].as_array().unwrap().len(), 8);
}

#[test]
fn pruning_by_effect_keeps_the_channel_that_is_read_most_and_not_the_largest_filter() {
    let model = "tenon 1 graph(x: f32[1, 2]) opset 17 {
        w: f32[2, 2] = [5, 1, 5, 1]; v: f32[2, 1] = [0.01, 1]
        a = MatMul(x, w); y: f32[1, 1] = MatMul(a, v); return y }";
    let project = Project::of(model, &[8, 2]);
    for (method, kept) in [("l1", 0), ("effect", 1)] {
        project.run(&format!("max_error = 10; [prune]; method = '{method}'"));
        assert_eq!(edge(&project.json("w/plans/prune.json"), "w", "a")["keep"], json!([kept]));
    }
}

#[test]
fn every_calibration_gives_integer_layers_and_a_free_batch() {
    let project = Project::new();
    let float = outputs(&project, tenon_ir::text::parse(&network(|_, _| {})).unwrap());
    for settings in [
        "method = 'min-max'; per_channel = false",
        "method = 'percentile'; symmetric = true",
        "method = 'entropy'",
        "method = 'squared-error'",
    ] {
        let report = project.run(&format!("max_error = 0.5; [quantise]; {settings}"));
        assert_eq!(
            figure(&report, "compile", "int8_multiply_adds"),
            figure(&report, "compile", "multiply_adds")
        );
        let difference = compare(&outputs(&project, project.result()), &float);
        assert!(
            difference.is_within(Some(0.3)) && !difference.is_within(None),
            "{settings}: {difference}"
        );
        let plan = project.json("w/plans/quantise.json");
        assert_eq!(edge(&plan, "x", "stem")["signed"], settings.contains("symmetric"));
        let scales = edge(&plan, "w2", "block")["scale"].as_array().unwrap().len();
        assert_eq!(scales, if settings.contains("per_channel") { 1 } else { 8 });
        let explain = ["explain", "w/export/model.onnx", "--pass-option=hard_fail=true"];
        assert!(printed(project.0.tenon().args(explain)).contains("4 QConv"));
    }
}

#[test]
fn every_mode_takes_a_network_of_convolutions() {
    let project = Project::new();
    let float = outputs(&project, tenon_ir::text::parse(&network(|_, _| {})).unwrap());
    for (keys, mode, op, tolerance) in [
        ("", "static", "QuantizeLinear", 0.3),
        ("mode = 'dynamic'", "dynamic", "MatMulInteger", 0.05),
        ("block_size = 16", "weights", "DequantizeLinear", 0.03),
        ("form = 'onnxruntime'; block_size = 16", "weights", "com.microsoft::MatMulNBits", 0.03),
        ("mode = 'f16'", "f16", "Cast", 5e-3),
    ] {
        let report = project.run(&format!("max_error = 0.5; [quantise]; {keys}"));
        assert_eq!(stage(&report, "quantise")["mode"], mode);
        let difference = compare(&outputs(&project, project.result()), &float);
        assert!(difference.is_within(Some(tolerance)), "{keys}: {difference}");
        assert!(count(&project.result(), op) > 0, "{keys}");
    }
}

#[test]
fn f16_leaves_in_f32_what_overflows_on_the_samples() {
    let model = "tenon 1 graph(x: f32[1, 2]) opset 17 {
        w: f32[2, 2] = [3000, 0, 0, 3000]; v: f32[2, 2] = [1, 2, 3, 4]
        a = MatMul(x, w); b = Mul(a, a); c = Sqrt(b); y: f32[1, 2] = MatMul(c, v); return y }";
    let project = Project::of(model, &[8, 2]);
    project.run("max_error = 2e-3; [quantise]; mode = 'f16'; [compile]; backends = ['reference']");
    let plan = project.json("w/plans/quantise.json");
    let edges = [("x", "a"), ("a", "b"), ("b", "c"), ("v", "y")];
    assert_eq!(
        edges.map(|(value, node)| edge(&plan, value, node)["nbits"].clone()),
        [16, -1, -1, 16]
    );
}

#[test]
fn a_plan_that_does_not_fit_its_blocks_is_refused() {
    let (project, text) = (Project::new(), "max_error = 1; [quantise]; nbits = 4; block_size = 16");
    project.run(text);
    let plan = fs::read_to_string(project.0.path("w/plans/quantise.json")).unwrap();
    for (old, new, expected) in [
        (r#""nbits":4"#, r#""nbits":8"#, "is u8[5, 24], not u8[5, 48]"),
        (r#""block_size":16"#, r#""block_size":0"#, "that divides 48, and not 0"),
        (r#""array":""#, r#""array":"other"#, "beside the plan has no `other"),
    ] {
        project.0.write("w/plans/quantise.json", plan.replace(old, new));
        project.refuse(text, expected);
    }
}

#[test]
fn min_max_gives_the_scale_that_arithmetic_does() {
    let project = Project::new();
    project.run("max_error = 1; [quantise]; [[quantise.strategies]]; tensor = 'x'; consumer = 'stem'; nbits = 4");
    let x = read_npz(project.0.path("data.npz")).unwrap()[0].1.to_vec::<f32>().unwrap();
    let [low, high] = [f32::min, f32::max].map(|pick| x.iter().copied().fold(0., pick));
    let plan = project.json("w/plans/quantise.json");
    assert_eq!(edge(&plan, "x", "stem")["scale"][0].as_f64().unwrap() as f32, (high - low) / 15.);
    assert_eq!(count(&project.result(), "Clip"), 1);
}

#[test]
fn an_edited_plan_is_applied_and_never_overwritten() {
    let project = Project::new();
    project.run("max_error = 1; [quantise]");
    let mut plan = project.json("w/plans/quantise.json");
    let edges = plan["edges"].as_array_mut().unwrap();
    edges.retain(|edge| edge["tensor"] == "x" || edge["consumer"] == "exit");
    edges[1]["nbits"] = json!(-1);
    let edited = project.0.write("w/plans/quantise.json", plan.to_string());
    let report = project.run("max_error = 1; [quantise]; method = 'entropy'");
    assert_eq!(rerun(&report), "quantise export");
    assert_eq!(count(&project.result(), "QuantizeLinear"), 1);
    assert_eq!(fs::read_to_string(edited).unwrap(), plan.to_string());

    plan["edges"][0]["scale"] = json!([0]);
    project.0.write("w/plans/quantise.json", plan.to_string());
    project.refuse(
        "max_error = 1; [quantise]",
        "quantise.json: edge from `x` to `stem`: a scale is not positive",
    );
}

#[test]
fn a_plan_that_splits_shared_channels_is_refused() {
    let project = Project::new();
    project.run("max_error = 10; [prune]");
    let mut plan = project.json("w/plans/prune.json");
    plan["edges"].as_array_mut().unwrap().retain(|edge| edge["consumer"] != "block");
    project.0.write("w/plans/prune.json", plan.to_string());
    project.refuse("max_error = 10; [prune]", "with `stem`, and only one keeps it");
}

/// One channel of `side` is huge and then unread, which leaves few steps for all that it meets.
fn with_an_outlier() -> Project {
    let change = |name: &str, weights: &mut [f32]| match name {
        "w3" => weights[..8].iter_mut().for_each(|it| *it *= 300.),
        "w4" => weights[8 * 9..9 * 9].fill(0.),
        _ => {}
    };
    Project::of(&network(change), &[32, 3, 6, 6])
}

#[test]
fn a_search_meets_a_budget_that_quantising_every_layer_misses() {
    let project = with_an_outlier();
    project.refuse("max_error = 0.1; [quantise]", "`max_error` is");
    let report = project.run("max_error = 0.1; [quantise]; search = { max_error = 0.1 }");
    let share = figure(&report, "compile", "int8_multiply_adds")
        / figure(&report, "compile", "multiply_adds");
    assert!((0.5..1.).contains(&share), "{share}");
    assert_eq!(edge(&project.json("w/plans/quantise.json"), "w3", "side")["nbits"], -1);
}

#[test]
fn tracking_shows_where_error_enters() {
    let project = with_an_outlier();
    let said = printed(&mut project.command("max_error = 100; [quantise]; [track]"));
    assert!(said.contains("quantise: most error enters at `d`, from node `depthwise`"), "{said}");

    let report = project.run("max_error = 100; [quantise]; [[track.strategies]]; node = 'relu'; kinds = ['output']; stages = ['compile']");
    assert_eq!(stage(&report, "quantise")["tracked"], json!([]));
    assert_eq!(stage(&report, "compile")["tracked"][0]["tensor"], "r");
    let recorded = read_npz(project.0.path("w/track/compile.npz")).unwrap();
    assert_eq!((recorded.len(), recorded[0].1.shape()), (1, &[1, 8, 6, 6][..]));
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn distilling_recovers_from_rounding() {
    let project = Project::new();
    let coarse =
        "[quantise]; per_channel = false; [[quantise.strategies]]; kinds = ['weight']; nbits = 3";
    let frozen = "[[distil.strategies]]; node = 'head'; skip = true";
    let report = project.run(&format!(
        "max_error = 10; {coarse}; [distil]; epochs = 60; learning_rate = 0.02; {frozen}"
    ));
    assert!(
        figure(&report, "distil", "error") < 0.7 * figure(&report, "quantise", "error"),
        "{report}"
    );
    assert_eq!(
        figure(&report, "distil", "int8_multiply_adds"),
        figure(&report, "distil", "multiply_adds")
    );
    let trained = project.json("w/plans/distil.json")["edges"].to_string();
    assert!(trained.contains("w4") && !trained.contains("w5") && !trained.contains("b5"));
}
