//! What was built with or written by a release still works. See `tests/frozen`.

use std::fs;

use serde_json::Value;
use tenon_tests::{Sandbox, library, printed, repository, with_cargo};

/// A sandbox with a copy of `tests/frozen`.
fn frozen() -> Sandbox {
    let sandbox = Sandbox::default();
    let mut copy = sandbox.command("cp".as_ref());
    printed(copy.arg("-r").arg(repository().join("tests/frozen/.")).arg("."));
    sandbox
}

fn tenon(sandbox: &Sandbox, arguments: &str) -> String {
    printed(with_cargo(&mut sandbox.tenon()).args(arguments.split(' ')))
}

#[test]
#[ignore = "builds a Rust project: run scripts/test"]
fn plugins_that_are_built_from_the_first_api_load_and_conform() {
    let sandbox = frozen();
    for plugin in ["released", "scale"] {
        tenon(&sandbox, &format!("plugin build {plugin}"));
        tenon(&sandbox, &format!("plugin check {plugin} --only=Relu,Add --sample=100"));
    }
    let files =
        "stored/plugins.txt --inputs=stored/plugins-in.npz --expected=stored/plugins-out.npz";
    tenon(&sandbox, &format!("verify {files} --plugin-dir=. --place=op:Relu=released"));
}

#[test]
fn plugins_that_are_built_with_frozen_headers_load_and_conform() {
    let sandbox = frozen();
    for plugin in ["vendor", "contrib"] {
        let build = format!("cd headers; c++ -shared -fPIC -I. {plugin}.cpp -o lib{plugin}.so");
        printed(&mut sandbox.shell(&build));
        tenon(&sandbox, &format!("plugin check headers/{plugin}.toml --sample=20"));
    }
}

#[test]
fn a_plugins_first_source_builds_with_todays_api() {
    let sandbox = frozen();
    fs::copy(library("tenon_test_released"), sandbox.path("released/libreleased.so")).unwrap();
    tenon(&sandbox, "plugin check released --sample=20");
}

#[test]
fn stored_models_open_and_are_right() {
    let sandbox = frozen();
    for model in ["model.txt", "model.tenon"] {
        let files = "--inputs=stored/in.npz --expected=stored/out.npz";
        tenon(&sandbox, &format!("verify stored/{model} {files} --strict"));
    }
}

#[test]
fn stored_models_keep_their_metadata() {
    let sandbox = frozen();
    for model in ["model.txt", "model.tenon"] {
        let files = "--inputs=stored/in.npz --expected=stored/out.npz";
        tenon(&sandbox, &format!("verify stored/described/{model} {files} --strict"));
        tenon(&sandbox, &format!("opt stored/described/{model} -o again.txt"));
        let text = fs::read_to_string(sandbox.path("again.txt")).unwrap();
        for said in [r#""version":7"#, r#"[["labels","cat,dog"]]"#, "Two channels"] {
            assert!(text.contains(said), "{model} has lost {said}:\n{text}");
        }
    }
}

#[test]
fn a_stored_record_says_which_files_of_an_emitted_folder_are_tenons() {
    let sandbox = frozen();
    let folder = "stored/described/emitted";
    fs::write(sandbox.path(format!("{folder}/notes.txt")), "mine").unwrap();
    printed(
        &mut sandbox.shell(&format!("tenon emit stored/model.txt --backend=torch --out={folder}")),
    );
    assert!(!sandbox.path(format!("{folder}/metadata.json")).exists());
    assert!(sandbox.path(format!("{folder}/notes.txt")).exists());
}

#[test]
fn a_stored_pipeline_applies_its_plans() {
    let sandbox = frozen();
    tenon(&sandbox, "pipeline stored/pipeline/pipeline.toml --workspace=w");
    let report = fs::read(sandbox.path("w/report.json")).unwrap();
    let report: Value = serde_json::from_slice(&report).unwrap();
    let stages = report["stages"].as_array().unwrap();
    let compiled = stages.iter().find(|stage| stage["name"] == "compile").unwrap();
    // One of the two channels between a 3×3 and a 1×1 convolution is left, on 64 pixels.
    assert_eq!(compiled["int8_multiply_adds"], 64 * (2 * 9 + 2));
    assert!(!compiled["tracked"].as_array().unwrap().is_empty());
}

#[test]
fn a_stored_plan_keeps_its_blocks_its_smoothing_and_its_dynamic_input() {
    let sandbox = frozen();
    tenon(&sandbox, "pipeline stored/modes/pipeline.toml --workspace=w");
    tenon(&sandbox, "opt w/export/model.onnx --passes=dead-code -o result.txt");
    let text = fs::read_to_string(sandbox.path("result.txt")).unwrap();
    for said in ["block_size=16", "_smoothing", "DynamicQuantizeLinear", "MatMulInteger"] {
        assert!(text.contains(said), "it has lost {said}:\n{text}");
    }
}

#[test]
fn the_types_of_an_extension_never_change() {
    let declarations = |path: &str| {
        let source = fs::read_to_string(repository().join(path)).unwrap();
        let lines = source.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        lines.collect::<String>()
    };
    for name in ["sizes", "in_place", "saving", "advice", "device"] {
        let frozen = declarations(&format!("tests/frozen/extensions/{name}.rs.txt"));
        assert_eq!(declarations(&format!("plugin-api/src/abi/{name}.rs")), frozen);
    }
}
