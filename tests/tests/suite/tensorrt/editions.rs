//! The C++ against the headers of each edition, and the layers that stand in for later ones.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use tenon_tests::simulator::{Gpu, real_runtime};
use tenon_tests::{Case, Sandbox, in_target, printed, repository, test_python};

static HEADERS_10: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut fetch = Command::new(repository().join("tests/tensorrt/fetch-headers"));
    printed(fetch.args([in_target("tmp/tensorrt-10"), test_python()])).trim().into()
});

/// The folder of this name in the crate `trtx-sys`.
pub fn headers(edition: &str) -> PathBuf {
    match edition {
        "TRT-Enterprise-10.16" => HEADERS_10.clone(),
        _ => real_runtime().join("crates/trtx-sys/TensorRT-Headers").join(edition),
    }
}

/// A compiler that turns warnings into errors, with one edition's headers.
pub fn strict_compiler(headers: &Path) -> Command {
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-Wall", "-Wextra", "-Werror"]).arg("-isystem").arg(headers);
    compiler.arg("-isystem").arg(real_runtime().join("cuda/include"));
    compiler
}

/// The bridge is given members of enumerations as numbers, which every edition must agree with.
fn assertions_of_numbers(plugin: &Path) -> String {
    let source = fs::read_to_string(plugin.join("src/nvinfer.rs")).unwrap();
    let table = source.split("\nenumerations! {").nth(1).unwrap().split("\n}").next().unwrap();
    let mut assertions = String::new();
    for (name, members) in table.split('}').filter_map(|it| it.split_once('{')) {
        for (_, member) in members.split(',').filter_map(|it| it.split_once(": ")) {
            let (name, (member, number)) = (name.trim(), member.split_once(" = ").unwrap());
            writeln!(assertions, "static_assert(int({name}::{member}) == {number});").unwrap();
        }
    }
    assertions
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn the_bridge_compiles_without_warnings_against_each_edition() {
    let (sandbox, plugin) = (Sandbox::default(), repository().join("plugins/tensorrt"));
    let assertions = assertions_of_numbers(&plugin);
    assert!(assertions.contains("static_assert(int(UnaryOperation::kISNAN) == 24"));
    let bridge = plugin.join("src/compile/bridge.cpp");
    let source = sandbox.write("all.cpp", format!("#include {bridge:?}\n{assertions}"));
    let others = std::env::var_os("TENON_TEST_TENSORRT_HEADERS").unwrap_or_default();
    let others = std::env::split_paths(&others).filter(|path| !path.as_os_str().is_empty());
    let editions = ["TRT-RTX-1.7", "TRT-Enterprise-11.4", "TRT-Enterprise-10.16"].map(headers);
    for headers in editions.into_iter().chain(others) {
        let mut compiler = strict_compiler(&headers);
        compiler.args(["-fsyntax-only", "-I"]).arg(plugin.join("templates")).arg(&source);
        compiler.assert().success();
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn the_layers_for_tensorrt_10_are_right() {
    let case = Case::new(
        "x[2,4,3,4] mask[2,1,3,3] G[4] B[4]",
        "n = GroupNormalization(x, G, B, num_groups=2); l = LayerNormalization(n, G, B)
         k: i64[1] = 2; v, i = TopK(l, k); t = Transpose(l, perm=[0,1,3,2]); s = MatMul(x, t)
         m = Add(s, mask); p = Softmax(m); a = MatMul(p, n); return v, i, a",
    );
    // TensorRT-RTX still has the functions of both releases.
    for release in [1008, 1016] {
        let gpu = Gpu(Sandbox::default());
        let script = format!("#!/bin/sh\nexec c++ -DTENSORRT_LAYERS={release} \"$@\"");
        let compiler = gpu.0.write("compiler", script);
        fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(printed(&mut gpu.command("explain", &case)).contains("1 Attention"));
        let said = gpu.run(&case, &["--strict"], &[("CXX", compiler.to_str().unwrap())]);
        assert!(said.contains("compiling the bridge"), "{said}");
    }
}
