//! Installs a plugin's runtime.
//!
//! `runtimes/NAME` is a link to a finished installation under `runtimes/.NAME`. Replacing the link
//! is the one step that a running program can see, and a virtual environment, which cannot be
//! moved, never has to be.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use serde::{Deserialize, Serialize};

use super::{Error, Plugin, Result, Runtime};

const INSTALLER: &str = include_str!("install_runtime.py");

/// The file in an installation that says what it holds.
const RECEIPT: &str = "tenon-runtime.json";
const RECEIPT_FORMAT: u32 = 1;

/// The file that one `tenon setup` at a time holds a lock on.
const LOCK: &str = "lock";

#[derive(PartialEq, Deserialize, Serialize)]
struct Receipt {
    format: u32,
    packages: Runtime,
}

/// The state of a plugin's runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeState {
    /// The manifest lists no packages.
    NotNeeded,
    /// The packages that the manifest lists have not been installed.
    Missing,
    /// They have been.
    Installed,
}

impl Plugin {
    /// Whether [`set_up`](Self::set_up) has anything to do.
    pub fn runtime_state(&self) -> Result<RuntimeState> {
        let wanted = self.receipt()?;
        let found = fs::read(self.runtime_dir().join(RECEIPT)).ok();
        Ok(match found.and_then(|json| serde_json::from_slice::<Receipt>(&json).ok()) {
            _ if wanted.packages.is_empty() => RuntimeState::NotNeeded,
            Some(found) if found == wanted => RuntimeState::Installed,
            _ => RuntimeState::Missing,
        })
    }

    /// Installs the packages in the manifest unless they are there, and returns the state that it
    /// found. It waits for another process that is doing the same. An earlier installation stays
    /// whole until the new one is.
    pub fn set_up(&self) -> Result<RuntimeState> {
        let state = self.runtime_state()?;
        if state != RuntimeState::Missing {
            return Ok(state);
        }
        let link = self.runtime_dir();
        let failed = |error: io::Error| Error::Setup {
            plugin: self.name().into(),
            reason: format!("{}: {error}", link.display()),
        };
        let store = link.with_file_name(format!(".{}", self.name()));
        let _lock = lock(&store, self.name()).map_err(failed)?;
        let state = self.runtime_state()?;
        if state == RuntimeState::Missing {
            install(&self.receipt()?, &store, &link).map_err(failed)?;
        }
        Ok(state)
    }

    fn receipt(&self) -> Result<Receipt> {
        Ok(Receipt { format: RECEIPT_FORMAT, packages: self.manifest()?.runtime.clone() })
    }
}

fn lock(store: &Path, plugin: &str) -> io::Result<File> {
    fs::create_dir_all(store)?;
    let file = File::create(store.join(LOCK))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            tracing::info!("waiting for another `tenon setup {plugin}`");
            file.lock()?;
        }
        result => result?,
    }
    Ok(file)
}

fn install(receipt: &Receipt, store: &Path, link: &Path) -> io::Result<()> {
    if link.exists() && !link.is_symlink() {
        return Err(io::Error::other("`tenon setup` did not make this: move it away"));
    }
    let prefix = tempfile::Builder::new().prefix("install-").tempdir_in(store)?;
    let work = tempfile::Builder::new().prefix("work-").tempdir_in(store)?;
    run_installer(&receipt.packages, prefix.path(), work.path())?;
    fs::write(prefix.path().join(RECEIPT), serde_json::to_vec_pretty(receipt)?)?;

    let new_link = work.path().join("link");
    let relative: PathBuf = [store, prefix.path()].into_iter().flat_map(Path::file_name).collect();
    std::os::unix::fs::symlink(relative, &new_link)?;
    fs::rename(new_link, link)?;
    let current = prefix.keep();

    // The installation that was replaced, and whatever an interrupted one left.
    for entry in fs::read_dir(store)? {
        let path = entry?.path();
        if path.file_name() != current.file_name()
            && path.is_dir()
            && let Err(error) = fs::remove_dir_all(&path)
        {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
    Ok(())
}

fn run_installer(packages: &Runtime, prefix: &Path, work: &Path) -> io::Result<()> {
    let script = work.join("install_runtime.py");
    fs::write(&script, INSTALLER)?;
    let python = env::var_os("TENON_PYTHON").unwrap_or("python3".into());
    let mut installer = Command::new(&python);
    installer.arg("-I").arg(script).arg(prefix).arg(work);
    installer.arg("--pip").args(&packages.pip).arg("--conda").args(&packages.conda);
    installer.arg("--crates").args(&packages.crates);
    installer.arg("--links").arg(serde_json::to_string(&packages.links)?);
    tracing::info!("installing {}", packages.packages().join(", "));
    let status = installer.stdin(Stdio::null()).stdout(io::stderr()).status().map_err(|error| {
        let python = python.display();
        io::Error::other(format!("cannot run `{python}` (TENON_PYTHON names another): {error}"))
    })?;
    if !status.success() {
        return Err(io::Error::other(format!("the installer failed ({status}); nothing changed")));
    }
    Ok(())
}
