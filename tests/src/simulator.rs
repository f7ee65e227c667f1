//! The simulated GPU of `tests/tensorrt`, on which running an engine is the read-back check.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use serde_json::Value;
use tenon_formats::{read_npz, write_npz};

use crate::{Case, Sandbox, bundled_registry, in_target, repository, tenon_binary, test_python};

/// What `tenon setup tensorrt` installed.
pub fn real_runtime() -> PathBuf {
    bundled_registry().find("tensorrt").unwrap().runtime_dir()
}

/// A `TENON_HOME` whose runtime is the simulator, with its bridge compiled and no engines.
pub static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = in_target("tmp/simulated-gpu");
    if home.exists() {
        fs::remove_dir_all(&home).unwrap();
    }
    let mut make = Command::new(repository().join("tests/tensorrt/make-simulator"));
    make.args([&real_runtime(), &test_python(), &home]).assert().success();
    let info = in_home(tenon_binary(), &home).args(["plugin", "info", "tensorrt"]).assert();
    assert!(!stdout(&info).contains("unavailable"), "{}", stdout(&info));
    home
});

/// A program that finds the bundled plugins, and the runtimes in `home`.
pub fn in_home(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env("TENON_PLUGIN_PATH", repository().join("manifests")).env("TENON_HOME", home);
    command
}

/// What a command printed.
pub fn stdout(assert: &Assert) -> String {
    String::from_utf8_lossy(&assert.get_output().stdout).into()
}

/// What it said on standard error.
pub fn stderr(assert: &Assert) -> String {
    String::from_utf8_lossy(&assert.get_output().stderr).into()
}

/// Writes a case as a folder like those of the operator tests, with the outputs of `reference`.
pub fn write_case(sandbox: &Sandbox, name: &str, case: &Case) -> PathBuf {
    let model = sandbox.write(format!("{name}/model.onnx"), &case.text);
    let expected = case.session(Default::default()).run(&case.inputs).unwrap();
    write_npz(model.with_file_name("inputs.npz"), &case.inputs).unwrap();
    write_npz(model.with_file_name("expected.npz"), &expected).unwrap();
    sandbox.path(name)
}

/// Gives a command such as `run` the model and inputs in a case's folder.
pub fn on_case(mut tenon: Command, verb: &str, case: &Path) -> Command {
    tenon.arg(verb).arg(case.join("model.onnx")).arg("--inputs").arg(case.join("inputs.npz"));
    tenon
}

/// The operators and patterns that TensorRT is given for a case at an optimisation level.
pub fn generators_used(case: &Path, level: u8) -> BTreeSet<String> {
    let mut explain = on_case(in_home(tenon_binary(), &HOME), "explain", case);
    explain.args(["--backends=tensorrt", "--strict", "--json", &format!("--opt-level={level}")]);
    let report: Value = serde_json::from_str(&stdout(&explain.assert().success())).unwrap();
    let lists = ["ops", "patterns"].map(|key| report["regions"][0][key].as_array());
    lists.into_iter().flatten().flatten().map(|name| name.as_str().unwrap().into()).collect()
}

/// Checks that every generator in the manual's table under a heading was used.
pub fn assert_covered(heading: &str, used: &BTreeSet<String>) {
    let manual = fs::read_to_string(repository().join("docs/tensorrt.md")).unwrap();
    let table = manual.split(heading).nth(1).unwrap().split("\n#").next().unwrap();
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    let generators = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    assert_eq!(generators.filter(|&name| !used.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

const ALONE: &str = "TENON_TEST_SIMULATOR";

/// The simulator's home, if [`Gpu::run_test_alone`] has started this process.
pub fn alone() -> Option<PathBuf> {
    std::env::var_os(ALONE).map(PathBuf::from)
}

/// The options that point the backend at the simulator in `home`.
pub fn options(home: &Path) -> [String; 2] {
    [("root", "tensorrt"), ("cuda_root", "cuda")].map(|(option, part)| {
        format!("tensorrt.{option}={}", home.join("runtimes/tensorrt").join(part).display())
    })
}

/// The simulator with an engine cache and a trace of its own.
pub struct Gpu(pub Sandbox);

impl Default for Gpu {
    fn default() -> Self {
        let sandbox = Sandbox::default();
        fs::create_dir_all(sandbox.path("cache/tensorrt")).unwrap();
        for entry in fs::read_dir(HOME.join("cache/tensorrt")).unwrap().map(Result::unwrap) {
            if entry.path().is_file() {
                let link = sandbox.path("cache/tensorrt").join(entry.file_name());
                symlink(entry.path(), link).unwrap();
            }
        }
        Self(sandbox)
    }
}

impl Gpu {
    /// A command on a case, with `tensorrt` as its only backend.
    pub fn command(&self, verb: &str, case: &Case) -> Command {
        self.command_on(verb, &write_case(&self.0, "case", case))
    }

    /// The same on the model and inputs in a folder.
    pub fn command_on(&self, verb: &str, folder: &Path) -> Command {
        let mut tenon = on_case(self.program(tenon_binary()), verb, folder);
        tenon.args(options(&HOME).map(|option| format!("--option={option}")));
        tenon.arg("--backends=tensorrt");
        tenon
    }

    /// A program with this cache, which starts the trace anew.
    fn program(&self, path: impl AsRef<Path>) -> Command {
        let mut program = in_home(path, &self.0.path(""));
        program.env("SIMULATOR_TRACE", self.0.write("trace", ""));
        program
    }

    /// Runs the calling test again in a process for which [`alone`] gives the simulator's home.
    /// Other tests load the real TensorRT, and one process cannot hold the simulator too.
    pub fn run_test_alone(&self, fault: &str) {
        let mut test = self.program(std::env::current_exe().unwrap());
        test.args(["--include-ignored", "--exact", std::thread::current().name().unwrap()]);
        let done = test.env(ALONE, &*HOME).env("SIMULATOR_FAULT", fault).assert().success();
        assert!(stdout(&done).contains("1 passed"));
    }

    /// Runs a case, checks its outputs, and gives what was said on standard error.
    pub fn run(&self, case: &Case, arguments: &[&str], variables: &[(&str, &str)]) -> String {
        let (mut run, outputs) = (self.command("run", case), self.0.path("outputs.npz"));
        run.args(arguments).envs(variables.iter().copied()).arg("--outputs").arg(&outputs);
        let said = stderr(&run.assert().success());
        case.assert_right(&read_npz(outputs).unwrap());
        said
    }

    /// The last command's events of one kind, such as `build`.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let trace = fs::read_to_string(self.0.path("trace")).unwrap();
        trace.lines().filter(|line| line.starts_with(kind)).map(String::from).collect()
    }
}
