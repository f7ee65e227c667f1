//! Where the user's plugins, runtimes and caches are kept.

use std::env;
use std::path::{self, PathBuf};

use crate::{Error, Result};

/// The user's data and cache folders. Neither needs to exist.
#[derive(Clone, Debug)]
pub struct Home {
    data: PathBuf,
    cache: PathBuf,
}

impl Home {
    /// The folder that `TENON_HOME` names, or else the platform's usual ones.
    pub fn from_env() -> Result<Self> {
        if let Some(root) = env::var_os("TENON_HOME").filter(|root| !root.is_empty()) {
            return Ok(Self::at(path::absolute(root).map_err(|_| Error::NoHome)?));
        }
        let dirs = directories::ProjectDirs::from("", "", "tenon").ok_or(Error::NoHome)?;
        Ok(Self { data: dirs.data_dir().into(), cache: dirs.cache_dir().into() })
    }

    /// Keeps everything under one folder.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let data = root.into();
        Self { cache: data.join("cache"), data }
    }

    /// The folder of the user's own plugins.
    pub fn plugins(&self) -> PathBuf {
        self.data.join("plugins")
    }

    /// The folder that holds each plugin's runtime under the plugin's name.
    pub fn runtimes(&self) -> PathBuf {
        self.data.join("runtimes")
    }

    /// The folder for files that can be made again. A plugin's are under its name.
    pub fn cache(&self) -> PathBuf {
        self.cache.clone()
    }
}
