//! Finding and loading operator plugins, and what happens when one is missing or wrong.

use tenon_tests::{Sandbox, custom_text, failure, mix_manifest, with_mix};

use super::{floats, open, run};

const EXAMPLES: &str = include_str!("../../../../manifests/example-ops.toml");

fn mix(sandbox: &Sandbox) -> Result<Vec<f32>, String> {
    let body = "w: f32[2, 3] = [10, 20, 30, 40, 50, 60]; y = @Mix(x, w) from node; return y";
    run(
        open(&sandbox.registry(), "x: f32[2, 3]", body)?,
        floats(&[2, 3], &[1., 2., 3., 4., 5., 6.]),
    )
}

#[test]
fn a_kernel_gets_the_layouts_that_it_asks_for() {
    let transposed = "c->inputs[0].layout[0] = 1; c->inputs[0].layout[1] = 0;
        tenon_copy_layout(c->inputs + 1, c->inputs); tenon_copy_layout(c->outputs, c->inputs)";
    // Second in memory is then row 1 of column 0.
    let mark = "if (c->outputs[0].strides[1] == 2) y[1] = -y[1]";
    assert_eq!(mix(&with_mix("", transposed, mark, "")).unwrap(), [11., 22., 33., -44., 55., 66.]);
}

#[test]
fn two_sessions_may_give_one_name_different_meanings() {
    let sandboxes = [with_mix("", "", "y[0] = 0", ""), with_mix("", "", "y[0] = 1", "")];
    let body = "c: f32[1] = [5]; k = @Mix(c, c); y = Add(x, k); return y";
    let graphs = sandboxes.map(|sandbox| open(&sandbox.registry(), "x: f32[1]", body).unwrap());
    assert_eq!(graphs.map(|graph| run(graph, floats(&[1], &[7.])).unwrap()), [[7.], [8.]]);
}

#[test]
fn a_plugin_wins_over_an_operator_of_onnx_runtime() {
    let sandbox = with_mix("", "", "y[0] = -1", "");
    let bias_gelu = || {
        let body = "b: f32[1] = [3]; y = com.microsoft::BiasGelu(x, b); return y";
        run(open(&sandbox.registry(), "x: f32[1]", body).unwrap(), floats(&[1], &[17.])).unwrap()
    };
    assert_eq!(bias_gelu(), [20.]);
    let manifest = mix_manifest("mix", "com.microsoft", "").replace("'Mix'", "'BiasGelu'");
    sandbox.write("plugins/mix.toml", manifest);
    assert_eq!(bias_gelu(), [-1.]);
}

#[test]
fn an_answer_that_makes_no_sense_names_the_node_and_the_plugin() {
    for (infer_outputs, infer_layouts, compute, expected) in [
        ("c->outputs[0].rank = 99", "", "", "99 is not a rank up to 16"),
        ("c->outputs[0].shape[0] = -1", "", "", "[-1, 3] has a negative size"),
        ("c->outputs[0].shape[0] = INT64_MAX", "", "", "`infer_outputs`"),
        ("c->outputs[0].dtype = TENON_I8", "", "", "`y` is i8, and must be one of [f32]"),
        ("", "c->inputs[0].layout[0] = 1", "", "[1, 1] does not list each axis once"),
        ("", "", "return tenon_fail(c, \"out of %s\", \"luck\")", "out of luck"),
        ("", "", "return 7", "failed with status 7"),
    ] {
        let error = mix(&with_mix(infer_outputs, infer_layouts, compute, "")).unwrap_err();
        let is_named = error.contains("`node`") && error.contains("plugin `mix`");
        assert!(is_named && error.contains(expected), "{error}");
    }
}

#[test]
fn a_library_must_be_what_its_manifest_says() {
    let sandbox =
        with_mix("", "", "", "attributes = [{ name = 'new', type = 'bool', default = true }]");
    let graph = |body| format!("decomposition = 'tenon 1 {body}'");
    let right = std::fs::read_to_string(sandbox.path("plugins/mix.toml")).unwrap();
    for (manifest, expected) in [
        (right.replace("'new'", "'old'"), "build it again"),
        (right.replace("symbol = 'mix'", ""), "does not export `tenon_example_mix`"),
        (right.replace("abi = '1'", "abi = '2'"), "it is for ABI 2"),
        (right.replace("library = 'mix'", "library = 'gone'"), "libgone.so is not in"),
        (right.clone() + &graph("graph(x) opset 17 { return x }"), "must start with `x`, `w`"),
        (right.clone() + &graph("graph(x, w, k) opset 17 { return x }"), "no attribute `k`"),
        (right.clone() + &graph("graph(x, w) opset 17 { y = Nope(x); return y }"), "Nope"),
    ] {
        sandbox.write("plugins/mix.toml", manifest);
        let error = mix(&sandbox).unwrap_err();
        assert!(error.contains("plugin `mix`") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_missing_or_ambiguous_operator_says_where_to_look() {
    let sandbox = Sandbox::default();
    sandbox.write("m.txt", custom_text("x: f32[2]", "y = @GeGlu(x); return y"));
    let error = failure(sandbox.tenon().args(["run", "m.txt"]));
    let folder = sandbox.path("plugins").display().to_string();
    assert!(error.contains("tenon.example::GeGlu") && error.contains(&folder), "{error}");

    sandbox.write("plugins/a.toml", EXAMPLES);
    sandbox.write("plugins/b.toml", EXAMPLES.replace("\"example-ops\"", "\"rival\""));
    let error = failure(sandbox.tenon().args(["run", "m.txt"]));
    assert!(error.contains("plugin `example-ops`") && error.contains("plugin `rival`"), "{error}");
}

#[test]
fn a_run_loads_none_of_a_thousand_unused_plugins() {
    let announce = "static struct Hello { Hello() { fclose(fopen(\"loaded\", \"w\")); } } hello;";
    let sandbox = with_mix(&format!("return 0; }} {announce} int32_t unused() {{"), "", "", "");
    for index in 0..1000 {
        let name = format!("unused{index}");
        sandbox.write(format!("plugins/{name}.toml"), mix_manifest(&name, &name, ""));
    }
    sandbox.write("plugins/examples.toml", EXAMPLES);
    sandbox.link_library("tenon_example_ops");
    for (node, is_loaded) in [("@GeGlu(x)", false), ("@Mix(x, x)", true)] {
        sandbox.write("m.txt", custom_text("x: f32[2]", &format!("y = {node}; return y")));
        sandbox.tenon().args(["run", "m.txt"]).assert().success();
        assert_eq!(sandbox.path("loaded").exists(), is_loaded, "{node}");
    }
}
