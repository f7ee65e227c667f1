//! Installs a plugin's runtime.
//!
//! `runtimes/NAME` is a link to a finished installation in the [`Store`] `runtimes/.NAME`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use crate::store::Store;
use crate::{Error, Plugin, Result, Runtime};

const INSTALLER: &str = include_str!("install_runtime.py");

/// The file in an installation that says what it holds.
const RECEIPT: &str = "tenon-runtime.json";
const RECEIPT_FORMAT: u32 = 1;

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
        let store = Store::lock(&store).map_err(failed)?;
        let state = self.runtime_state()?;
        if state == RuntimeState::Missing {
            let receipt = self.receipt()?;
            let install = |prefix: &Path, work: &Path| {
                run_installer(&receipt.packages, prefix, work)?;
                fs::write(prefix.join(RECEIPT), serde_json::to_vec_pretty(&receipt)?)?;
                Ok(prefix.into())
            };
            store.replace(&link, install).map_err(failed)?;
        }
        Ok(state)
    }

    fn receipt(&self) -> Result<Receipt> {
        let runtime = &self.manifest()?.runtime;
        let gpus = if runtime.for_gpus.is_empty() { String::new() } else { compute_capabilities() };
        let is_here = |listed: &str| gpus.split_whitespace().any(|gpu| gpu == listed);
        let special = runtime.for_gpus.iter().find(|(key, _)| key.split_whitespace().any(is_here));
        let mut packages = special.map_or(runtime, |(_, special)| special).clone();
        packages.for_gpus.clear();
        Ok(Receipt { format: RECEIPT_FORMAT, packages })
    }
}

/// One line for each of this machine's NVIDIA GPUs. The driver comes with the program that is asked.
fn compute_capabilities() -> String {
    let mut query = Command::new("nvidia-smi");
    query.args(["--query-gpu=compute_cap", "--format=csv,noheader"]).stdin(Stdio::null());
    let answer = query.output().ok().filter(|answer| answer.status.success());
    answer.map_or_else(String::new, |answer| String::from_utf8_lossy(&answer.stdout).into())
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
