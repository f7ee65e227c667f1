//! A kit for a plugin's own `cargo test`. It runs graphs on the plugin beside the installed ones, and
//! needs `tenon` on the path, or named by `TENON_PROGRAM`.
//!
//! ```no_run
//! use tenon_plugin_api::testing::Plugin;
//!
//! let placed = Plugin::build(env!("CARGO_MANIFEST_DIR")).backends(&["acme", "cpu"]).run(
//!     "tenon 1 graph(x: f32[4]) opset 17 { a = Relu(x); y = Exp(a); return y }",
//! );
//! assert_eq!([placed.backend_of("a"), placed.backend_of("y")], ["acme", "cpu"]);
//! ```

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use serde::Deserialize;

/// The plugin under test, with the options of its runs. A method panics with what Tenon has printed if
/// that fails.
#[derive(Clone, Debug)]
pub struct Plugin {
    folder: PathBuf,
    flags: Vec<String>,
}

/// Where the nodes of a model have run.
#[derive(Clone, Debug, Deserialize)]
pub struct Placed {
    /// In the order in which they run.
    pub regions: Vec<Region>,
    /// Why nodes are not on other backends.
    pub declined: Vec<Declined>,
}

/// The nodes that one backend has compiled together.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Region {
    /// Its backend, or the operator plugin whose kernels it calls.
    pub backend: String,
    /// The core operator of each node.
    pub ops: Vec<String>,
    /// The name of each node, which in a text graph is that of its result.
    pub nodes: Vec<String>,
    /// The `backend.pattern` of each match.
    pub patterns: Vec<String>,
}

/// A backend's reason for not taking a node.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Declined {
    /// The node's name.
    pub node: String,
    /// The backend.
    pub backend: String,
    /// Why.
    pub reason: String,
}

impl Plugin {
    /// Builds the plugin in a folder, unless another test of this program has.
    #[track_caller]
    pub fn build(folder: impl AsRef<Path>) -> Self {
        static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        let folder = folder.as_ref().to_owned();
        let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
        if !built.contains(&folder) {
            tenon(["plugin".as_ref(), "build".as_ref(), folder.as_os_str()]);
            built.insert(folder.clone());
        }
        Self { folder, flags: Vec::new() }
    }

    /// Uses these backends, in order of priority. Otherwise the default ones are used.
    pub fn backends(self, names: &[&str]) -> Self {
        self.flag(&format!("--backends={}", names.join(",")))
    }

    /// Adds any flag that both `tenon explain` and `tenon verify` take, such as `--option=acme.fuse=false`.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Runs `tenon plugin check`.
    #[track_caller]
    pub fn check(&self) {
        tenon(["plugin".as_ref(), "check".as_ref(), self.folder.as_os_str()]);
    }

    /// Like [`run_file`](Self::run_file), for a text graph. That is left in `target` if it fails.
    #[track_caller]
    pub fn run(&self, graph: &str) -> Placed {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name =
            format!("graph-{}-{}.txt", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let path = self.folder.join("target").join(name);
        let written =
            fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, graph));
        written.expect("the plugin's folder can be written to");
        let placed = self.run_file(&path);
        fs::remove_file(path).expect("it has just been written");
        placed
    }

    /// Runs a model on seeded inputs, and compares each node and each output with `reference`.
    #[track_caller]
    pub fn run_file(&self, model: impl AsRef<Path>) -> Placed {
        let own = [model.as_ref().as_os_str(), "--plugin-dir".as_ref(), self.folder.as_os_str()];
        let shared = || own.into_iter().chain(self.flags.iter().map(OsStr::new));
        tenon([OsStr::new("verify")].into_iter().chain(shared()));
        let report = tenon(["explain", "--json"].map(OsStr::new).into_iter().chain(shared()));
        serde_json::from_slice(&report).expect("`tenon explain --json` prints a report")
    }
}

impl Placed {
    /// The backend of the node with this name. It panics if simplifying has left no such node.
    #[track_caller]
    pub fn backend_of(&self, node: &str) -> &str {
        let region =
            self.regions.iter().find(|region| region.nodes.iter().any(|name| name == node));
        &region.unwrap_or_else(|| panic!("no node `{node}` is in {:#?}", self.regions)).backend
    }

    /// The `backend.pattern` of each match.
    pub fn patterns(&self) -> Vec<&str> {
        self.regions.iter().flat_map(|region| &region.patterns).map(String::as_str).collect()
    }
}

/// What the command prints.
#[track_caller]
fn tenon<'a>(arguments: impl IntoIterator<Item = &'a OsStr>) -> Vec<u8> {
    let mut command = Command::new(env::var_os("TENON_PROGRAM").unwrap_or("tenon".into()));
    let output = command.args(arguments).output();
    let output = output.expect("`tenon` is on the path, or TENON_PROGRAM names it");
    let [printed, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?} failed:\n{printed}{errors}");
    output.stdout
}
