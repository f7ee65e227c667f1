//! `tenon plugin list` and `info`: where plugins are found, and why some cannot be used.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::process::Command;
use std::{fs, io};

use serde_json::Value;
use tenon_tests::{Sandbox, example_manifest, library, tenon_binary};

fn list(tenon: &mut assert_cmd::Command) -> Vec<Value> {
    let result = tenon.args(["plugin", "list", "--json"]).assert().success().stderr("");
    serde_json::from_slice(&result.get_output().stdout).unwrap()
}

fn library_file(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

fn manifest_with_own_library(name: &str) -> String {
    example_manifest(name, "").replace("tenon_example_backend", name)
}

#[test]
fn a_library_and_manifest_copied_into_a_folder_are_found() {
    let sandbox = Sandbox::default();
    let code = fs::read(library("tenon_example_backend")).unwrap();
    sandbox.write(format!("new/{}", library_file("acme")), code);
    let text = manifest_with_own_library("acme").replace('\n', "\r\n");
    sandbox.write("new/ACME.TOML", format!("\u{feff}{text}"));
    let rows = list(sandbox.tenon().args(["--plugin-dir", "new"]));
    let row = rows.iter().find(|row| row["name"] == "acme").unwrap();
    assert_eq!((&row["available"], &row["reason"]), (&Value::Bool(true), &Value::Null));
}

#[test]
fn each_broken_plugin_is_listed_with_its_reason() {
    let sandbox = Sandbox::default();
    let add = |name: &str, text: String| sandbox.write(format!("plugins/{name}.toml"), text);
    let add_library = |name: &str, code: &[u8]| {
        add(name, manifest_with_own_library(name));
        sandbox.write(format!("plugins/{}", library_file(name)), code)
    };
    add("typo", example_manifest("typo", "").replace("library", "libary"));
    add("garbled", "[plugin".into());
    add("huge", " ".repeat(2 << 20));
    add("old", example_manifest("old", "").replace("abi = '1'", "abi = '0'"));
    add("lost", manifest_with_own_library("lost"));
    add_library("text", "not a library\n".repeat(20).as_bytes());
    add_library("cut", &fs::read(library("tenon_example_backend")).unwrap()[..20_000]);
    add_library("future", &fs::read(library("tenon_test_future")).unwrap());
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-xc", "/dev/null", "-o"]).arg(add_library("plain", b""));
    assert!(cc.status().unwrap().success());
    add("good", example_manifest("good", ""));

    let rows = list(&mut sandbox.tenon());
    let row = |name| rows.iter().find(|row| row["name"] == name).unwrap();
    for (name, reason) in [
        ("typo", "typo.toml, line 6: unknown key `libary`: did you mean `library`?"),
        ("garbled", "garbled.toml, line 1: "),
        ("huge", "huge.toml: it is over 1048576 bytes long"),
        ("old", "it is for ABI 0, and this Tenon has ABI 1"),
        ("lost", &format!("{} is not in ", library_file("lost"))),
        ("text", "not a library that loads here"),
        ("cut", "is cut short"),
        ("future", "was built for ABI 2, and this Tenon has 1"),
        ("plain", "is not a Tenon plugin"),
    ] {
        assert_eq!(row(name)["available"], false);
        assert!(row(name)["reason"].as_str().unwrap().contains(reason), "{}", row(name));
    }
    assert_eq!(row("good")["available"], true);
}

#[test]
fn the_first_folder_wins_and_the_current_one_is_never_searched() {
    let sandbox = Sandbox::default();
    let folders = ["flag", "path1", "path2", "plugins", "bin/plugins"];
    for folder in folders.iter().chain(&["."]) {
        sandbox.write(format!("{folder}/twin.toml"), example_manifest("twin", ""));
    }
    // A program that this process wrote could still be open for writing in a forked child.
    let mut cp = Command::new("cp");
    cp.args([tenon_binary(), library("tenon_example_backend"), &sandbox.path("bin")]);
    assert!(cp.status().unwrap().success());

    let mut tenon = sandbox.command(&sandbox.path("bin/tenon"));
    tenon.args(["--plugin-dir", "flag"]).env("TENON_PLUGIN_PATH", "path1::absent:path2:flag:");
    let rows: Vec<_> = list(&mut tenon).into_iter().filter(|row| row["name"] == "twin").collect();
    let paths =
        folders.map(|folder| sandbox.path(folder).canonicalize().unwrap().join("twin.toml"));
    let paths = paths.map(|path| path.display().to_string());
    assert_eq!(rows.iter().map(|row| row["manifest"].as_str().unwrap()).collect::<Vec<_>>(), paths);
    assert_eq!(rows[0]["available"], true);
    for (row, path) in rows.iter().zip(&paths).skip(1) {
        assert_eq!(row["reason"], format!("{path} is shadowed by {}", paths[0]));
    }
}

#[test]
fn info_shows_status_and_options() {
    let result = Sandbox::with_faulty().tenon().args(["plugin", "info", "faulty"]).assert();
    let text = String::from_utf8(result.success().get_output().stdout.clone()).unwrap();
    assert!(text.contains("status    available"), "{text}");
    assert!(text.contains("--option faulty.fault=panic|error|nonsense"), "{text}");
}

#[test]
fn failures_exit_with_1_and_wrong_usage_with_2() {
    let sandbox = Sandbox::with_faulty();
    for (args, code, message) in [
        ("plugin info falty", 1, "error: there is no plugin `falty`: did you mean `faulty`?"),
        ("plugin list --plugin-dir absent", 1, "error: cannot read the plugin folder absent: "),
        ("plugin list --jsno", 2, "error: unexpected argument"),
    ] {
        let result = sandbox.tenon().args(args.split(' ')).assert().code(code).stdout("");
        let stderr = String::from_utf8_lossy(&result.get_output().stderr);
        assert!(stderr.starts_with(message), "{stderr}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (sandbox, (reader, writer)) = (Sandbox::with_faulty(), io::pipe().unwrap());
    drop(reader);
    let mut tenon = Command::new(tenon_binary());
    tenon.args(["plugin", "list"]).env("TENON_HOME", sandbox.path(""));
    let output = tenon.stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
