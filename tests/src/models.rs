//! Models for tests: small ones from text, the zoo's, and ONNX's operator tests.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use tenon_ir::Graph;

use crate::{repository, tenon_binary, test_python};

/// A model in opset 17, from the text form of its inputs and its body.
#[track_caller]
pub fn model(inputs: &str, body: &str) -> Graph {
    tenon_ir::text::parse(&format!("tenon 1 graph({inputs}) opset 17 {{ {body} }}")).unwrap()
}

/// The folder of one of the zoo's models. The zoo is in `TENON_ZOO`, or else in Cargo's target
/// folder.
#[track_caller]
pub fn zoo_model(name: &str) -> PathBuf {
    let zoo = std::env::var_os("TENON_ZOO").map_or_else(|| in_target("zoo"), PathBuf::from);
    let folder = zoo.join(name);
    assert!(folder.join("expected.npz").exists(), "{folder:?} is missing: run scripts/test");
    folder
}

/// The folder of ONNX's operator tests, which are made on first use.
pub fn operator_cases() -> &'static Path {
    static CASES: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut make = Command::new(test_python());
        make.arg(repository().join("tests/conformance/make_cases.py")).arg(in_target("tmp"));
        str::from_utf8(&make.assert().success().get_output().stdout).unwrap().trim().into()
    });
    &CASES
}

/// How many nodes a report of `check-cases` says that a backend ran.
pub fn nodes_on(backend: &str, report: &str) -> usize {
    tally(&format!("nodes on {backend}"), report)
}

/// The count that such a report gives for something.
pub fn tally(what: &str, report: &str) -> usize {
    let ending = format!(" {what}");
    let count = report.lines().find_map(|line| line.trim().strip_suffix(&ending));
    count.map_or(0, |count| count.parse().unwrap())
}

/// A path in Cargo's target folder.
pub fn in_target(name: &str) -> PathBuf {
    tenon_binary().ancestors().nth(2).unwrap().join(name)
}
