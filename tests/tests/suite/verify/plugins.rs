//! Custom operators that do not do what their plugins say.

use tenon_tests::{Sandbox, custom_text, failure, printed, with_mix};

#[test]
fn a_custom_kernel_that_differs_from_its_decomposition_is_named() {
    let sandbox = Sandbox::default();
    sandbox.link_library("tenon_example_ops");
    sandbox.write("m.txt", custom_text("x: f32[3, 8]", "g = @GeGlu(x); y = Neg(g); return y"));
    let manifest = include_str!("../../../../manifests/example-ops.toml");
    sandbox.write("plugins/example-ops.toml", manifest);
    printed(sandbox.tenon().args(["verify", "m.txt"]));

    let scaled = "k: f32[] = 1.17\n  p = Mul(value, weight)\n  y = Mul(p, k)";
    sandbox.write("plugins/example-ops.toml", manifest.replace("y = Mul(value, weight)", scaled));
    for backends in ["--backends=cpu", "--backends=reference"] {
        let said = failure(sandbox.tenon().args(["verify", "m.txt", backends]));
        let blame = "the custom kernel of tenon.example::GeGlu `g` differs from its decomposition";
        assert!(said.contains(blame), "{said}");
    }
}

/// The plugin promises that a running sum is elementwise, which lets it become a table.
#[test]
fn a_rewrite_that_changes_the_results_is_found_among_the_others() {
    let sum = "for (int i = 1; i < tenon_elements(c->outputs); i++) y[i] += y[i - 1]";
    let sandbox = with_mix("", "", sum, "quantization = 'elementwise'");
    let body = "s: f32[] = 0.1; z: u8[] = 128
        gate = Sigmoid(x); silu = Mul(gate, x)
        q = QuantizeLinear(x, s, z); d = DequantizeLinear(q, s, z); sums = @Mix(d, d)
        r = QuantizeLinear(sums, s, z); e = DequantizeLinear(r, s, z); y = Add(silu, e); return y";
    sandbox.write("m.txt", custom_text("x: f32[4]", body));
    let said = failure(sandbox.tenon().args(["verify", "m.txt"]));
    let blame = "the first wrong rewrite is `lookup-table` at tenon.example::Mix `sums`, after";
    assert!(said.contains(blame), "{said}");
    printed(sandbox.tenon().args(["verify", "m.txt", "--disable-pass=qnn-legalize"]));
}
