//! Builds the command and the plugins' libraries, which `cargo test` leaves out, and finds them.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

#[derive(Default)]
struct Built {
    tenon: PathBuf,
    libraries: BTreeMap<String, PathBuf>,
}

static BUILT: LazyLock<Built> = LazyLock::new(|| {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--workspace", "--message-format=json-render-diagnostics"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .current_dir(repository())
        .output()
        .expect("cargo starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut built = Built::default();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message.expect("cargo prints JSON");
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
        match (text("/target/kind/0"), text("/target/name"), text("/filenames/0")) {
            (Some("bin"), Some("tenon"), Some(path)) => built.tenon = path.into(),
            (Some("cdylib"), Some(name), Some(path)) => {
                built.libraries.insert(name.into(), path.into());
            }
            _ => {}
        }
    }
    built
});

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the workspace")
}

/// The `tenon` program, built once for each test process.
pub fn tenon_binary() -> &'static Path {
    &BUILT.tenon
}

/// Every cdylib in the workspace, by the name that a manifest gives as `library`.
pub fn libraries() -> &'static BTreeMap<String, PathBuf> {
    &BUILT.libraries
}

/// One of the [`libraries`], such as `tenon_dnnl`.
pub fn library(name: &str) -> &'static Path {
    libraries().get(name).unwrap_or_else(|| panic!("the workspace has no cdylib `{name}`"))
}

/// A Python that has `tests/requirements.txt`.
pub fn test_python() -> PathBuf {
    env::var_os("TENON_TEST_PYTHON").expect("TENON_TEST_PYTHON is not set: run scripts/test").into()
}

/// A Python that has the lists in `tests/benchmark`, with PyTorch and its exporter.
pub fn benchmark_python() -> PathBuf {
    let mut script = assert_cmd::Command::new(repository().join("scripts/test-python"));
    let path = script.arg("benchmark").unwrap().stdout;
    String::from_utf8_lossy(&path).trim().into()
}
