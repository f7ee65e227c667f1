//! A backend's options, and what the host tells it about its surroundings.

use std::path::Path;
use std::str::FromStr;

use abi_stable::std_types::Tuple2;

use crate::abi::{self, RString};
use crate::{Result, error};

/// The settings of one instance of a backend.
#[derive(Clone, Copy)]
pub struct Config<'a>(pub(super) &'a abi::Config);

impl<'a> Config<'a> {
    /// An option that the manifest declares: the user's value, or its default.
    pub fn option<T: FromStr>(self, name: &str) -> Result<T> {
        let text = find(&self.0.options, name);
        let text = text.ok_or_else(|| error!("the manifest declares no option `{name}`"))?;
        text.parse().map_err(|_| error!("option `{name}` cannot be `{text}`"))
    }

    /// The plugin's name in its manifest.
    pub fn name(self) -> &'a str {
        self.setting("name")
    }

    /// The folder that `tenon setup` installs this plugin's runtime into. It may not exist.
    pub fn runtime_dir(self) -> &'a Path {
        Path::new(self.setting("runtime_dir"))
    }

    /// A folder for files that this plugin can make again. It may not exist.
    pub fn cache_dir(self) -> &'a Path {
        Path::new(self.setting("cache_dir"))
    }

    /// Whether the backend will only be asked to emit. It may then accept what it cannot run.
    pub fn only_emits(self) -> bool {
        self.setting("purpose") == "emit"
    }

    fn setting(self, name: &str) -> &'a str {
        find(&self.0.settings, name).unwrap_or_default()
    }
}

fn find<'a>(pairs: &'a [Tuple2<RString, RString>], name: &str) -> Option<&'a str> {
    pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
}
