//! Ways to reach plugins: the bundled ones with the installed runtimes, or chosen ones with none.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use assert_cmd::Command;
use tempfile::TempDir;
use tenon_manager::{Home, Registry};

use crate::{libraries, library, repository, tenon_binary};

/// `tenon` with the bundled manifests, and the runtimes that `tenon setup` has installed.
pub fn tenon() -> Command {
    let mut command = Command::new(tenon_binary());
    command.env("TENON_PLUGIN_PATH", repository().join("manifests"));
    command
}

/// Lets the Rust projects that a command builds share one unoptimised build of their dependencies.
pub fn with_cargo(command: &mut Command) -> &mut Command {
    command.env("CARGO_TARGET_DIR", tenon_binary().with_file_name("scaffolds"));
    command.env("RUSTFLAGS", "-Copt-level=0").env("TENON_PROGRAM", tenon_binary())
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    String::from_utf8_lossy(&command.assert().success().get_output().stdout).into()
}

/// The standard output and standard error of a command that must exit with status 1.
#[track_caller]
pub fn failure(command: &mut Command) -> String {
    let output = command.assert().code(1).get_output().clone();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

/// Says what this machine cannot test. Unlike `eprintln!`, it is shown for a test that passes.
pub fn note(text: &str) {
    io::stderr().write_all(format!("note: {text}\n").as_bytes()).unwrap();
}

/// The bundled plugins for use in this process, with the runtimes that `tenon setup` has installed.
pub fn bundled_registry() -> Registry {
    // Cargo leaves each cdylib beside the test programs too, which is where the host looks.
    libraries();
    Registry::search(&[repository().join("manifests")], &Home::from_env().unwrap())
}

/// A temporary `TENON_HOME` with no runtimes, whose plugin folder a test fills.
pub struct Sandbox(TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Sandbox {
    /// A sandbox with the plugin `faulty`, whose options `call` and `fault` make it misbehave.
    pub fn with_faulty() -> Self {
        let sandbox = Self::default();
        sandbox.write("plugins/faulty.toml", include_str!("../plugins/faulty/faulty.toml"));
        sandbox.link_library("tenon_test_faulty");
        sandbox
    }

    /// A path inside it.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Writes a file and the folders above it.
    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Puts one of the built libraries into its plugin folder.
    pub fn link_library(&self, name: &str) {
        let (folder, library) = (self.path("plugins"), library(name));
        fs::create_dir_all(&folder).unwrap();
        std::os::unix::fs::symlink(library, folder.join(library.file_name().unwrap())).unwrap();
    }

    /// The plugins in its plugin folder, for use in this process.
    pub fn registry(&self) -> Registry {
        Registry::search(&[self.path("plugins")], &Home::at(self.0.path()))
    }

    /// `tenon` with this as its home and its current folder.
    pub fn tenon(&self) -> Command {
        self.command(tenon_binary())
    }

    /// A bash script, in which `tenon` finds the bundled plugins.
    pub fn shell(&self, script: &str) -> Command {
        let programs = tenon_binary().with_file_name("");
        let mut command = self.command("bash".as_ref());
        command.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
        command.env("TENON_PLUGIN_PATH", repository().join("manifests")).args(["-c", script]);
        command
    }

    /// Like [`tenon`](Self::tenon), for any program.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env("TENON_HOME", self.0.path()).env_remove("TENON_PLUGIN_PATH");
        command.current_dir(self.0.path());
        command
    }
}
