//! Discovery of manifests, and the choice of backends among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{env, fs, io};

use tenon_formats::suggest;
use tenon_plugin_api::abi::BuiltIn;

use crate::options::Setting;
use crate::program::exe_dir;
use crate::{Backend, Device, Error, Home, Isolate, Manifest, Need, Plugin, Result, Services};

/// The user's checked options, by the name of their backend.
type Chosen<'a> = BTreeMap<&'a str, Vec<(String, String)>>;

static ENVIRONMENT_FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Has discovery also look in these folders, after `TENON_PLUGIN_PATH`. Only the first call counts.
pub fn set_environment_folders(folders: Vec<PathBuf>) {
    ENVIRONMENT_FOLDERS.get_or_init(|| folders);
}

/// Every plugin that this process can see. Making one reads manifests and loads no code.
#[derive(Clone, Debug)]
pub struct Registry {
    plugins: Vec<Plugin>,
    /// For each name, the index of the plugin that was found first.
    winners: BTreeMap<String, usize>,
    searched: Vec<PathBuf>,
    /// The only device that a default backend may compute on, if there is such a limit.
    default_device: Option<Device>,
}

impl Registry {
    /// Looks in `extra_dirs`, `TENON_PLUGIN_PATH`, the user's data folder and `plugins/` beside the
    /// executable, and then among the built-ins. Only the `extra_dirs` have to exist.
    pub fn discover(extra_dirs: &[PathBuf]) -> Result<Self> {
        for dir in extra_dirs {
            fs::read_dir(dir).map_err(|error| unreadable(dir, &error))?;
        }
        let home = Home::from_env()?;
        let path = env::var_os("TENON_PLUGIN_PATH").unwrap_or_default();
        let mut dirs = extra_dirs.to_vec();
        // In `PATH` an empty entry is the current folder, which must never be searched.
        dirs.extend(env::split_paths(&path).filter(|dir| !dir.as_os_str().is_empty()));
        dirs.extend(ENVIRONMENT_FOLDERS.get().into_iter().flatten().cloned());
        dirs.push(home.plugins());
        dirs.extend(exe_dir().map(|dir| dir.join("plugins")));
        Ok(Self::search(&dirs, &home))
    }

    /// Looks in exactly these folders, whatever the environment says, and among the built-ins.
    pub fn search(dirs: &[PathBuf], home: &Home) -> Self {
        let mut registry = Self {
            plugins: vec![],
            winners: BTreeMap::new(),
            searched: vec![],
            default_device: None,
        };
        let built_ins = inventory::iter::<BuiltIn>.into_iter();
        let built_ins: Vec<_> =
            built_ins.map(|built_in| Plugin::built_in(built_in, home)).collect();
        // A built-in's own manifest, which names no library, must not shadow it.
        let describes_built_in = |plugin: &Plugin| {
            plugin.manifest().is_ok_and(|manifest| manifest.plugin.library.is_none())
                && built_ins.iter().any(|built_in| built_in.name() == plugin.name())
        };
        for dir in dirs {
            let dir = dir.canonicalize().unwrap_or_else(|_| dir.clone());
            if registry.searched.contains(&dir) {
                continue;
            }
            match manifests_in(&dir) {
                Ok(paths) => paths
                    .into_iter()
                    .map(|path| Plugin::read(path, home))
                    .filter(|plugin| !describes_built_in(plugin))
                    .for_each(|plugin| registry.add(plugin)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => tracing::warn!("{}", unreadable(&dir, &error)),
            }
            registry.searched.push(dir);
        }
        built_ins.into_iter().for_each(|built_in| registry.add(built_in));
        registry
    }

    fn add(&mut self, mut plugin: Plugin) {
        let winner = *self.winners.entry(plugin.name().into()).or_insert(self.plugins.len());
        plugin.shadowed_by = self.plugins.get(winner).map(|first| first.source().clone());
        self.plugins.push(plugin);
    }

    /// Puts plugins before all that were found.
    pub fn preferring(mut self, plugins: Vec<Plugin>) -> Self {
        let found = std::mem::take(&mut self.plugins);
        let isolate = found.first().and_then(|plugin| plugin.isolate);
        self.winners.clear();
        let mut seen = BTreeSet::new();
        for mut plugin in plugins.into_iter().chain(found) {
            plugin.isolate = isolate;
            if seen.insert((plugin.name().to_string(), plugin.source().to_string())) {
                self.add(plugin);
            }
        }
        self
    }

    /// Runs every plugin in a child process, and not only those whose manifests ask for that.
    pub fn isolate(mut self, isolate: Isolate) -> Self {
        self.plugins.iter_mut().for_each(|plugin| plugin.isolate = Some(isolate));
        self
    }

    /// Leaves out of the default backends those that compute on another device.
    pub fn defaulting_to(self, device: Device) -> Self {
        Self { default_device: Some(device), ..self }
    }

    /// Whether a plugin is kept out of the defaults by its device.
    pub fn excludes(&self, plugin: &Plugin) -> bool {
        let device = plugin.manifest().ok().map(|manifest| manifest.backend.device);
        self.default_device.zip(device).is_some_and(|(allowed, own)| allowed != own)
    }

    /// Every plugin in the order found, with the invalid and the shadowed ones.
    pub fn plugins(&self) -> &[Plugin] {
        &self.plugins
    }

    /// The folders that were searched, in order.
    pub fn searched(&self) -> &[PathBuf] {
        &self.searched
    }

    /// The plugin that a name stands for, in any letter case.
    pub fn find(&self, name: &str) -> Result<&Plugin> {
        if let Some(&index) = self.winners.get(&name.to_lowercase()) {
            return Ok(&self.plugins[index]);
        }
        let dirs: Vec<_> = self.searched.iter().map(|dir| dir.to_string_lossy()).collect();
        let nearest = suggest(name, self.winners.keys().map(String::as_str));
        let hint = format!("{nearest} (searched {})", dirs.join(", "));
        Err(Error::Unknown { plugin: name.into(), hint })
    }

    /// Loads backends, in the order that they should be asked.
    ///
    /// With `names`, it is an error if one cannot be loaded or does not meet the `need`. Without,
    /// these are the default backends that can run here, by priority. Each of the `options` is a
    /// `BACKEND.KEY=VALUE`, and the last for a key wins.
    pub fn backends(
        &self,
        names: Option<&[String]>,
        options: &[String],
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Vec<Backend>> {
        let chosen = self.check_options(options)?;
        let load = |plugin: &Plugin, need| {
            plugin.load(chosen.get(plugin.name()).map_or(&[], Vec::as_slice), services, need)
        };
        let mut backends = Vec::<Backend>::new();
        if let Some(names) = names {
            for name in names {
                let plugin = self.find(name)?;
                if backends.iter().all(|backend| backend.name() != plugin.name()) {
                    backends.push(load(plugin, need)?);
                }
            }
        } else {
            for plugin in self.defaults() {
                match load(plugin, Need::Run) {
                    Ok(backend) => backends.push(backend),
                    Err(error) if chosen.contains_key(plugin.name()) => tracing::warn!("{error}"),
                    // One that lacks only its runtime or its device has not been asked for.
                    Err(error @ Error::Load { .. }) => {
                        warn_once(format!("{error}; going on without it"))
                    }
                    Err(error) => tracing::debug!("{error}"),
                }
            }
        }
        for name in chosen.keys().filter(|&&name| backends.iter().all(|b| b.name() != name)) {
            tracing::warn!("backend `{name}` is not in use, so its options have no effect");
        }
        Ok(backends)
    }

    /// The backends that are tried when none is named: by priority, and then by name.
    fn defaults(&self) -> impl Iterator<Item = &Plugin> {
        let mut defaults = Vec::new();
        for plugin in self.winners.values().map(|&index| &self.plugins[index]) {
            match plugin.manifest() {
                Ok(manifest) if manifest.is_default_backend() && !self.excludes(plugin) => {
                    defaults.push((Reverse(manifest.backend.priority), plugin));
                }
                Ok(_) => {}
                Err(error) => tracing::warn!("skipping plugin `{}`: {error}", plugin.name()),
            }
        }
        defaults.sort_by_key(|&(rank, _)| rank);
        defaults.into_iter().map(|(_, plugin)| plugin)
    }

    /// Checks options of the form `BACKEND.KEY=VALUE`, and groups them by backend.
    pub fn check_options(&self, options: &[String]) -> Result<Chosen<'_>> {
        let mut chosen = Chosen::new();
        for text in options {
            let setting = Setting::parse(text)?;
            let plugin = self.find(setting.backend).map_err(|error| setting.error(error))?;
            let option = setting.check(&plugin.manifest()?.options)?;
            chosen.entry(plugin.name()).or_default().push(option);
        }
        Ok(chosen)
    }
}

/// The folder's `.toml` files and each subfolder's `plugin.toml`, in order of name. Hidden ones,
/// such as editors leave, do not count, and nor does the `Cargo.toml` of a plugin's project.
fn manifests_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.starts_with('.') || name == "cargo.toml" {
            continue;
        }
        if name.ends_with(".toml") && entry.path().is_file() {
            paths.push(entry.path());
        } else {
            // An installed plugin's is a link into its current version, where its library is.
            paths.extend(entry.path().join(Manifest::FILE).canonicalize());
        }
    }
    paths.sort();
    Ok(paths)
}

/// Logs a warning, unless this process has logged the same one.
fn warn_once(warning: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.clone()) {
        tracing::warn!("{warning}");
    }
}

fn unreadable(dir: &Path, error: &io::Error) -> Error {
    Error::Folder { path: dir.into(), reason: error.to_string() }
}
