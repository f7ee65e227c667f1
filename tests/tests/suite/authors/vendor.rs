//! A backend in C++ that uses all of `tenon_backend.h`.

use std::fs;

use assert_cmd::Command;
use tenon_tests::{Sandbox, failure, printed, with_project};

const LAYER: &str = "tenon 1 graph(x: f32[2, 2]) opset 17 {
    w: f32[2, 2] = [1, -2, 3, 4]; product = MatMul(x, w); y = Relu(product); return y }";

fn vendor(model: &str) -> Sandbox {
    let sandbox = with_project("tests/c/vendor");
    sandbox.write("m.txt", model);
    sandbox
}

fn tenon(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.tenon();
    command.args(arguments.split(' '));
    command
}

/// The calls that make executables, as a command that must succeed has logged them.
#[track_caller]
fn calls(command: &mut Command) -> Vec<String> {
    let log = command.arg("-v").assert().success().get_output().stderr.clone();
    let log = String::from_utf8(log).unwrap();
    let calls = log.lines().filter_map(|line| line.split_once("called ")).map(|it| it.1.into());
    let mut calls = Vec::from_iter(calls.filter(|call| call != "run"));
    calls.dedup();
    calls
}

#[test]
fn it_conforms_with_its_limits() {
    let sandbox = vendor("");
    let check = |option: &str| {
        tenon(&sandbox, &format!("plugin check vendor --only=MatMul --option=vendor.{option}"))
    };
    let claimed = |report: String| report.split(' ').nth(1).unwrap().parse::<usize>().unwrap();
    assert!(claimed(printed(&mut check("multiple=64"))) > 20);
    assert!(failure(check("rounds=true").arg("--sample=9")).contains("is wrong"));
    let manifest = fs::read_to_string(sandbox.path("plugins/it/plugin.toml")).unwrap();
    sandbox.write(
        "plugins/it/plugin.toml",
        manifest.replace("[backend]", "[backend]\nprecision = 'f16'"),
    );
    assert!(claimed(printed(&mut check("rounds=true"))) > 200);
}

#[test]
fn an_author_adds_cases_and_models() {
    let sandbox = vendor("");
    let manifest = fs::read_to_string(sandbox.path("plugins/it/plugin.toml")).unwrap();
    let check = || tenon(&sandbox, "plugin check vendor --only=Neg --option=vendor.multiple=1000");
    // A scalar has no size that could be ragged.
    assert!(printed(&mut check()).starts_with("cases: 1 claimed"));
    let with = |table: &str| {
        sandbox.write("plugins/it/plugin.toml", format!("{manifest}[check]\n{table}"))
    };
    with("cases = ['(x: f32[1000*N]) y = Neg(x)']");
    assert!(!printed(&mut check()).starts_with("cases: 1 claimed"));
    with("cases = ['(x: f32[N]) y = Neg(z)']");
    assert!(failure(&mut check()).contains("is no graph"));

    with("models = ['m.txt']");
    sandbox.write(
        "plugins/it/m.txt",
        "tenon 1 graph(a: f32[1000], b: f32[1000]) opset 17 { y = Sub(a, b); return y }",
    );
    let options = "--option=vendor.multiple=1000 --option=vendor.negation=Relu";
    assert!(
        failure(&mut tenon(&sandbox, &format!("plugin check vendor --only=Neg {options}")))
            .contains("m.txt")
    );
}

#[test]
fn a_second_process_loads_what_the_first_has_compiled() {
    for isolate in ["", " --isolate"] {
        let sandbox = vendor(LAYER);
        let verify = || {
            tenon(
                &sandbox,
                &format!("run m.txt --backends=vendor --strict --outputs=y.npz{isolate}"),
            )
        };
        assert_eq!(calls(&mut verify()), ["compile"]);
        assert_eq!(calls(&mut verify()), ["load"]);
        printed(&mut tenon(&sandbox, "verify m.txt --backends=reference --expected=y.npz"));

        assert_eq!(calls(verify().env("VENDOR_REFUSES", "1")), ["load", "compile"]);
        let entry =
            fs::read_dir(sandbox.path("cache/.compiled/vendor")).unwrap().next().unwrap().unwrap();
        let mut bytes = fs::read(entry.path()).unwrap();
        bytes[0] ^= 1;
        fs::write(entry.path(), bytes).unwrap();
        assert_eq!(calls(&mut verify()), ["compile"]);
        assert_eq!(calls(&mut verify()), ["load"]);

        assert_eq!(calls(verify().env("VENDOR_SDK", "2")), ["compile"]);
        assert_eq!(calls(verify().arg("--option=vendor.multiple=2")), ["compile"]);
        let library = fs::read(sandbox.path("plugins/it/libvendor.so")).unwrap();
        sandbox.write("plugins/it/libvendor.so", [&library[..], b"rebuilt"].concat());
        assert_eq!(calls(&mut verify()), ["compile"]);
        sandbox.write("m.txt", LAYER.replace("-2", "-3"));
        assert_eq!(calls(&mut verify()), ["compile"]);
    }
}

#[test]
fn a_bundle_holds_executables_and_its_code_needs_trust() {
    let sandbox = vendor(LAYER);
    for (saves, flags, expected) in
        [("data", "", "load"), ("code", "", "compile"), ("code", " --trust-bundle", "load")]
    {
        let option = format!("--option=vendor.saves={saves}");
        printed(&mut tenon(
            &sandbox,
            &format!("compile m.txt -o m.tenon --backends=vendor {option}"),
        ));
        let verify = || tenon(&sandbox, &format!("verify m.tenon --strict {option}{flags}"));
        fs::remove_dir_all(sandbox.path("cache")).unwrap();
        assert_eq!(calls(&mut verify())[0], expected, "{saves}{flags}");
        assert_eq!(calls(verify().env("VENDOR_SDK", "2"))[0], "compile");
        // It was compiled with the bundle's packed weights, which nobody has vouched for.
        assert!(!sandbox.path("cache/.compiled").exists());
    }
}

#[test]
fn a_rewrite_gives_it_a_node_and_verify_blames_a_wrong_one() {
    let sandbox = vendor(
        "tenon 1 graph(a: f32[4], b: f32[4]) opset 17 { e = Exp(a); y = Sub(e, b); return y }",
    );
    for isolate in ["", " --isolate"] {
        let flags = format!("m.txt --backends=vendor,cpu{isolate}");
        let report = printed(&mut tenon(&sandbox, &format!("explain --all {flags}")));
        assert!(report.contains("vendor: 2 nodes in 1 region (1 Add, 1 Neg)"), "{report}");
        printed(&mut tenon(&sandbox, &format!("verify {flags}")));
        let verdict =
            failure(&mut tenon(&sandbox, &format!("verify {flags} --option=vendor.negation=Relu")));
        assert!(verdict.contains("vendor.rewrite") && verdict.contains("`y`"), "{verdict}");
    }
    let report = printed(&mut tenon(&sandbox, "explain m.txt --all --backends=cpu,vendor"));
    assert!(report.starts_with("cpu: 2 nodes"), "{report}");
    let error =
        failure(&mut tenon(&sandbox, "run m.txt --backends=vendor --option=vendor.negation=Shape"));
    assert!(error.contains("the rewrite that `vendor` gives"), "{error}");
}

#[test]
fn a_cost_hint_moves_nodes() {
    let sandbox = vendor(LAYER);
    for (backends, cost, winner) in [
        ("vendor,cpu", 1., "vendor"),
        ("vendor,cpu", 3., "cpu"),
        ("cpu,vendor", 1., "cpu"),
        ("cpu,vendor", 0.2, "vendor"),
    ] {
        let report = printed(&mut tenon(
            &sandbox,
            &format!("explain m.txt --all --backends={backends} --option=vendor.cost={cost}"),
        ));
        assert!(
            report.starts_with(&format!("{winner}: 2 nodes")),
            "{backends} at {cost}: {report}"
        );
    }
}

#[test]
fn an_exception_is_an_error_that_names_the_plugin() {
    let sandbox = vendor(LAYER);
    for call in ["check", "compile", "run", "task"] {
        let error = failure(&mut tenon(
            &sandbox,
            &format!("run m.txt --backends=vendor --strict --option=vendor.throws={call}"),
        ));
        assert!(
            error.contains("vendor") && error.contains(&format!("threw: planted in {call}")),
            "{error}"
        );
    }
}

#[test]
fn it_emits_and_profiles() {
    let sandbox = vendor(LAYER);
    let profile = printed(&mut tenon(
        &sandbox,
        "bench m.txt --backends=vendor --profile --all --seconds=0.05",
    ));
    assert!(profile.contains("vendor_step"), "{profile}");
    for (rows, expected) in [("2", &["rows 2"][..]), ("n", &["rows n", "guard n <= 4096"])] {
        sandbox.write("m.txt", LAYER.replace("x: f32[2,", &format!("x: f32[{rows},")));
        printed(&mut tenon(&sandbox, &format!("emit m.txt --backend=vendor --out={rows} --build")));
        let built = fs::read_to_string(sandbox.path(format!("{rows}/built.txt"))).unwrap();
        assert!(expected.iter().all(|line| built.contains(line)), "{built}");
    }
}

#[test]
fn a_dumped_region_replays_alone() {
    let sandbox = vendor(
        "tenon 1 graph(x: f32[8]) opset 17 { e = Exp(x); r = Neg(e); t = Tanh(r); y = Relu(t); return y }",
    );
    let flags =
        "--backends=vendor,cpu --place=op:Neg=vendor --option=vendor.throws=compile --strict";
    failure(&mut tenon(&sandbox, &format!("run m.txt {flags} --dump-regions=d")));
    let mut names =
        Vec::from_iter(fs::read_dir(sandbox.path("d")).unwrap().flatten().map(|it| it.file_name()));
    names.retain(|name| sandbox.path("d").join(name).is_dir());
    names.sort();
    assert_eq!(names, ["000-cpu", "001-vendor", "002-cpu", "003-vendor"]);
    let files = "d/001-vendor/model.tenon --inputs=d/001-vendor/inputs.npz";
    assert!(printed(&mut tenon(&sandbox, &format!("run {files}"))).starts_with("vendor: 1 node"));
    let verify =
        || tenon(&sandbox, &format!("verify {files} --expected=d/001-vendor/expected.npz"));
    printed(&mut verify());
    failure(verify().args(["--option=vendor.rounds=true", "--tolerance=1e-6"]));

    // What a link in the folder leads to is not Tenon's to remove.
    printed(&mut sandbox.shell("mv d/003-vendor kept && ln -s ../kept d/003-vendor"));
    printed(&mut tenon(&sandbox, "run m.txt --backends=cpu --dump-regions=d"));
    assert!(sandbox.path("kept/model.tenon").exists() && !sandbox.path("d/001-vendor").exists());
}

#[test]
fn it_works_on_a_device() {
    let (sandbox, flags) =
        (vendor(LAYER), "m.txt --backends=vendor --strict --option=vendor.device=0");
    assert_eq!(
        calls(&mut tenon(&sandbox, &format!("run {flags}"))),
        ["compile", "copy 1", "copy 2"]
    );
    printed(&mut tenon(&sandbox, &format!("verify {flags}")));
    printed(&mut tenon(
        &sandbox,
        "plugin check vendor --only=Relu --sample=5 --option=vendor.device=0",
    ));
}
