//! `emit` writes its folder again without costing the user a file.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use tenon_formats::disk::files_in;
use tenon_tests::{Sandbox, failure, printed};

const TORCH: &str = "tenon emit m.txt --backend torch --out out";
const DNNL: &str = "tenon emit m.txt --backend dnnl --out out";

fn with_a_torch_project() -> Sandbox {
    let sandbox = Sandbox::default();
    let body = "w: f32[50000] = 2; y = Add(x, w); return y";
    sandbox.write("m.txt", format!("tenon 1 graph(x: f32[50000]) opset 17 {{ {body} }}"));
    printed(&mut sandbox.shell(TORCH));
    sandbox
}

fn contents(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let folder = sandbox.path("out");
    let read = |name: PathBuf| (name.clone(), fs::read(folder.join(name)).unwrap());
    files_in(&folder).unwrap().into_iter().map(read).collect()
}

#[track_caller]
fn fails_and_changes_nothing(sandbox: &Sandbox, script: &str, message: &str) {
    let before = contents(sandbox);
    let said = failure(&mut sandbox.shell(script));
    assert!(said.contains(message), "{said}");
    assert!(contents(sandbox) == before);
}

#[test]
fn the_earlier_project_goes_and_other_files_stay() {
    let sandbox = with_a_torch_project();
    let note = sandbox.write("out/note", "kept");
    printed(&mut sandbox.shell(DNNL));
    assert!(note.exists() && !sandbox.path("out/model.py").exists());
}

#[test]
fn a_file_that_the_user_added_or_edited_is_replaced_only_by_force() {
    for (file, command, message) in [
        ("main.cpp", DNNL, "main.cpp is not on record"),
        ("model.py", TORCH, "model.py has changed"),
        ("model.py", DNNL, "model.py has changed"),
    ] {
        let sandbox = with_a_torch_project();
        let path = sandbox.write(format!("out/{file}"), "precious");
        fails_and_changes_nothing(&sandbox, command, message);
        printed(&mut sandbox.shell(&format!("{command} --force")));
        assert_ne!(fs::read(path).unwrap_or_default(), b"precious");
    }
}

#[test]
fn a_folder_of_the_users_own_is_refused() {
    let sandbox = with_a_torch_project();
    fs::remove_file(sandbox.path("out/.tenon-emit.json")).unwrap();
    fails_and_changes_nothing(&sandbox, DNNL, "no emit wrote it");
}

#[test]
fn a_record_without_hashes_vouches_for_no_file() {
    let sandbox = with_a_torch_project();
    sandbox.write("out/.tenon-emit.json", r#"{"version":1,"files":["model.py","README.md"]}"#);
    fails_and_changes_nothing(&sandbox, DNNL, "README.md is not on record");
    // Writing the same files again loses nothing, and puts them on record.
    printed(&mut sandbox.shell(&format!("{TORCH} && {DNNL}")));
}

#[test]
fn not_even_force_replaces_the_model() {
    let sandbox = with_a_torch_project();
    fs::copy(sandbox.path("m.txt"), sandbox.path("out/model.py")).unwrap();
    let command = "tenon emit out/model.py --backend torch --out out --force";
    fails_and_changes_nothing(&sandbox, command, "is the same file as the input");
}

#[test]
fn a_failure_or_a_kill_leaves_the_whole_earlier_project() {
    let sandbox = with_a_torch_project();
    let before = contents(&sandbox);
    let full_disk = format!("trap '' XFSZ; ulimit -f 50; {DNNL}");
    fails_and_changes_nothing(&sandbox, &full_disk, "weights.safetensors");
    // The sandbox has no oneDNN to build against.
    fails_and_changes_nothing(&sandbox, &format!("{DNNL} --build"), "building with");

    sandbox.shell(&format!("ulimit -c 0 -f 50; exec {DNNL}")).assert().interrupted();
    let after = contents(&sandbox);
    assert!(before.iter().all(|(name, bytes)| after.get(name) == Some(bytes)));
    // The next run clears away the killed one's draft.
    printed(&mut sandbox.shell(TORCH));
    assert!(contents(&sandbox) == before);
}
