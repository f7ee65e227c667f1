//! What a command's output file may replace, and what a failed write leaves.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use tenon::{Tensor, read_npz, write_npz};
use tenon_tests::{Sandbox, failure, printed};

/// Commands that each write some kilobytes to the file that follows them.
const WRITERS: [&str; 5] = [
    "run m.txt --outputs",
    "opt m.txt -o",
    "compile m.txt -o",
    "explain m.txt --html",
    "plugin pack example -o",
];

fn with_an_old_file() -> Sandbox {
    let sandbox = Sandbox::default();
    let body = "w: f32[50000] = 2; y: f32[50000] = Add(x, w); return y";
    sandbox.write("m.txt", format!("tenon 1 graph(x: f32[1]) opset 17 {{ {body} }}"));
    sandbox.write("old", "the old file");
    sandbox
}

fn listing(sandbox: &Sandbox) -> BTreeSet<OsString> {
    fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

#[test]
fn a_full_disk_or_a_kill_during_a_write_leaves_the_old_file_and_no_other() {
    let sandbox = with_an_old_file();
    let before = listing(&sandbox);
    // A limit on file size fails a write as a full disk does, or with its signal kills the writer.
    for (signal, status) in [("trap '' XFSZ;", Some(1)), ("", None)] {
        for writer in WRITERS {
            let script = format!("{signal} ulimit -c 0 -f 4; exec tenon {writer} old");
            let output = sandbox.shell(&script).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), status, "{writer}: {said}");
            assert!(status.is_none() || said.contains("old: "), "{writer}: {said}");
            assert_eq!(fs::read(sandbox.path("old")).unwrap(), b"the old file", "{writer}");
            assert_eq!(listing(&sandbox), before, "{writer}");
        }
    }
    printed(&mut sandbox.shell("tenon run m.txt --outputs old"));
    assert_eq!(read_npz(sandbox.path("old")).unwrap()[0].1.shape(), [50_000]);
}

#[test]
fn a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask() {
    let sandbox = with_an_old_file();
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    fs::set_permissions(sandbox.path("old"), Permissions::from_mode(0o600)).unwrap();
    for writer in WRITERS {
        printed(&mut sandbox.shell(&format!("tenon {writer} old")));
        assert_eq!(mode("old"), 0o600, "{writer}");
    }
    printed(&mut sandbox.shell("umask 027; tenon opt m.txt -o new"));
    assert_eq!(mode("new"), 0o640);
}

#[test]
fn streams_get_the_file_and_nothing_else() {
    let sandbox = with_an_old_file();
    for writer in WRITERS {
        let script = format!(
            "set -e -o pipefail
             tenon {writer} plain
             tenon {writer} /dev/stdout | cmp - plain
             tenon {writer} /dev/null
             echo earlier | tee log third > /dev/null
             tenon {writer} /dev/stdout >> log
             tenon {writer} /dev/fd/3 3>> third
             {{ echo earlier; cat plain; }} | cmp - log
             cmp log third"
        );
        printed(&mut sandbox.shell(&script));
    }
}

#[test]
fn an_output_that_is_also_an_input_is_refused_under_any_name() {
    let sandbox = with_an_old_file();
    printed(&mut sandbox.shell("tenon opt m.txt -o m.onnx && tenon compile m.txt -o bundle.onnx"));
    write_npz(sandbox.path("in.npz"), &[("x".into(), Tensor::new([1], &[1f32]).unwrap())]).unwrap();
    symlink("m.onnx", sandbox.path("soft")).unwrap();
    fs::hard_link(sandbox.path("m.onnx"), sandbox.path("hard")).unwrap();
    let contents = || {
        ["m.onnx", "m.txt", "bundle.onnx", "in.npz"].map(|it| fs::read(sandbox.path(it)).unwrap())
    };
    let before = contents();
    for arguments in [
        "run m.onnx --outputs m.onnx",
        "run m.onnx --outputs soft",
        "run soft --outputs hard",
        "run m.onnx --inputs in.npz --outputs ./in.npz",
        "explain m.onnx --html m.onnx",
        "bench m.onnx --trace m.onnx",
        "compile m.onnx -o m.onnx",
        "opt m.onnx -o hard",
        "opt m.txt -o m.txt",
        "opt bundle.onnx -o bundle.onnx",
        "opt m.onnx --inputs in.npz -o in.npz",
    ] {
        let said = failure(sandbox.tenon().args(arguments.split(' ')));
        assert!(said.contains("is the same file as the input"), "{arguments}: {said}");
        assert!(contents() == before, "{arguments}");
    }
    let said = printed(
        &mut sandbox.shell("tenon opt m.onnx -o m.onnx && tenon run m.onnx --inputs in.npz"),
    );
    assert!(said.contains("from 3.0 to 3.0"), "{said}");
}
