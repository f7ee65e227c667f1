//! `tenon plugin check` passes the bundled plugins, and catches planted faults.

use tenon_tests::{Sandbox, bundled_registry, failure, printed, tenon, with_mix};
use tenon_tools::{CheckOptions, check_plugin};

fn assert_conforms(name: &str, sample: Option<usize>, least: usize) {
    let options = CheckOptions { sample, ..CheckOptions::default() };
    let found = check_plugin(bundled_registry().find(name).unwrap(), &options).unwrap();
    assert!(found.passed() && found.claimed >= least, "{name}: {found}");
}

#[test]
fn the_plugins_with_no_runtime_conform() {
    assert_conforms("example-ops", None, 50);
    let report = printed(tenon().args(["plugin", "check", "example"]));
    assert!(report.ends_with("faults: 0\n") && !report.contains("note:"), "{report}");
    printed(tenon().args(["plugin", "check", "cpu"]));
}

#[test]
#[ignore = "needs every runtime: run scripts/test"]
fn the_plugins_with_a_runtime_conform() {
    // `scripts/check-plugins` runs the whole, which takes minutes unoptimised.
    assert_conforms("dnnl", Some(1000), 200);
    for name in ["torch", "relax", "tensorflow"] {
        assert_conforms(name, Some(40), 40);
    }
}

#[test]
fn each_fault_of_a_backend_is_caught_with_a_graph_that_reads_back() {
    let sandbox = Sandbox::with_faulty();
    let check = ["plugin", "check", "faulty", "--only=Relu"];
    printed(sandbox.tenon().args(check).args([
        "--option=faulty.call=none",
        "--option=faulty.fault=panic",
        "--sample=20",
    ]));
    assert!(failure(sandbox.tenon().args(check)).contains("with faulty.call=patterns: "));
    for (call, fault, expected) in [
        ("run", "wrong", "element 0 is -1.0"),
        ("run", "overrun", "out of bounds, past the 4 bytes of output 0"),
        ("run", "underrun", "out of bounds, before the start of output 0"),
        ("run", "scratch", "bytes of its scratch memory"),
        ("run", "clobber", "it wrote to input 0"),
        ("run", "unwritten", "output 0 is wrong"),
        ("run", "stale", "in a second run: output 0 is wrong"),
        ("run", "one-output", "output 1 is wrong"),
        ("run", "segfault", "its process died (signal: 11"),
        ("task", "panic", "panicked: planted in task"),
        ("compile", "error", "failed in `compile`: planted"),
        ("template", "nonsense", "with free sizes, at [[11, 12, 14, 16]]: output 0 is wrong"),
        ("infer_layout", "nonsense", "does not fit"),
    ] {
        let options =
            [format!("--option=faulty.call={call}"), format!("--option=faulty.fault={fault}")];
        let report = failure(sandbox.tenon().args(check).args(options));
        assert!(report.contains(expected), "{fault}: {report}");
        let graph = &report[report.find("tenon 1").unwrap()..report.find("\n\n").unwrap()];
        let graph = tenon_ir::text::parse(graph).unwrap();
        assert!(graph.nodes().len() <= 5 && &*graph.nodes()[0].op == "Relu", "{graph}");
    }
}

/// `scripts/planted-bugs` tries all the bugs, on all operators.
#[test]
fn bugs_that_need_a_rare_case_are_found_and_shrunk() {
    let sandbox = Sandbox::default();
    sandbox.write("plugins/planted.toml", include_str!("../../../plugins/planted/planted.toml"));
    sandbox.link_library("tenon_test_planted");
    for (bug, what, only) in [
        (9, "square weights", "Gemm"),
        (14, "a ragged tile", "MatMul"),
        (20, "a column in a pattern", "MatMul,Add"),
        (10, "one weight in two ways", "Gemm"),
        (35, "a rare attribute", "AveragePool"),
    ] {
        let flags = [format!("--option=planted.bug={bug}"), format!("--only={only}")];
        let report = failure(sandbox.tenon().args(["plugin", "check", "planted"]).args(flags));
        let graph = &report[report.find("tenon 1").expect(what)..report.find("\n\n").unwrap()];
        let graph = tenon_ir::text::parse(graph).unwrap();
        let largest = graph.value_ids().map(|value| graph.ty(value).elements()).max();
        assert!(graph.nodes().len() <= 2 && largest < Some(200), "{what}: {report}");
    }
}

#[test]
fn each_fault_of_an_operator_is_caught() {
    let same = "if (c->inputs[0].rank != c->inputs[1].rank) return 1;
        for (int a = 0; a < c->inputs[0].rank; a++) if (c->inputs[0].shape[a] != c->inputs[1].shape[a]) return 1";
    let sum = "decomposition = 'tenon 1 graph(x, w) opset 17 { y = Add(x, w); return y }'";
    let like_x = "tenon_copy_layout(c->outputs, c->inputs)";
    printed(with_mix(same, like_x, "", sum).tenon().args(["plugin", "check", "mix"]));
    let rule = |name| format!("quantization = '{name}'");
    for (infer_outputs, infer_layouts, compute, more, expected) in [
        (same, like_x, "y[0] += 1", sum, "by its decomposition"),
        (same, like_x, "y[tenon_elements(c->outputs)] = 0", "", "out of bounds"),
        (same, like_x, "y[0] = y[-1]", "", "memory that it has not written"),
        (same, "", "", "", "when all is row-major"),
        (same, like_x, "y[0] = 0", &rule("elementwise"), "is `elementwise`, but"),
        (same, like_x, "", &rule("selects"), "is `selects`, but"),
        ("abort()", "", "", "", "its process died (signal: 6"),
        ("return 1", "", "", "", "give it `examples`"),
        (same, like_x, "", "examples = [{ shapes = [[1], [2]] }]", "on [f32[1], f32[2]]"),
    ] {
        let sandbox = with_mix(infer_outputs, infer_layouts, compute, more);
        let report = failure(sandbox.tenon().args(["plugin", "check", "mix"]));
        assert!(report.contains(expected), "{expected}: {report}");
    }
}
