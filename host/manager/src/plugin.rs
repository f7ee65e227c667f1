//! One discovered plugin, and the way from its manifest to a live backend.

use std::collections::BTreeMap;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tenon_formats::read_toml;
use tenon_plugin_api::ABI_VERSION;
use tenon_plugin_api::abi::{self, BuiltIn, CreateBackend};

use crate::backend::Description;
use crate::isolation::{Load, isolated_backend};
use crate::options::Setting;
use crate::program::exe_dir;
use crate::saved::Archive;
use crate::{
    Backend, Error, Files, Home, Isolate, Kind, Manifest, Precision, Result, Services, library,
};

/// How many seconds a call into an isolated plugin may take, unless its manifest says otherwise.
const TIMEOUT: u32 = 300;

/// What the caller will do with a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Compile and run, so its runtime must be there.
    Run,
    /// Only check, infer layouts or emit, which need no runtime.
    Inspect,
    /// Only emit, so it may accept what it cannot run.
    Emit,
}

/// Where a plugin comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// A manifest at this absolute path.
    File(PathBuf),
    /// The program itself, with this entry point.
    BuiltIn(CreateBackend),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::BuiltIn(_) => f.write_str("built in"),
        }
    }
}

/// A manifest that discovery found. It may be invalid, and none of its code has been loaded.
#[derive(Clone, Debug)]
pub struct Plugin {
    name: String,
    source: Source,
    manifest: Result<Manifest>,
    home: Home,
    pub(crate) shadowed_by: Option<Source>,
    pub(crate) isolate: Option<Isolate>,
}

impl Plugin {
    /// The plugin of one manifest, or of the `plugin.toml` in a folder.
    pub fn at(path: &Path, home: &Home) -> Self {
        let path = if path.is_dir() { path.join(Manifest::FILE) } else { path.into() };
        Self::read(path.canonicalize().unwrap_or(path), home)
    }

    /// The same plugin, run in a child process.
    pub fn isolated(self, isolate: Isolate) -> Self {
        Self { isolate: Some(isolate), ..self }
    }

    /// Loads a backend by itself. Each of the `options` is a `BACKEND.KEY=VALUE`.
    pub fn backend(
        &self,
        options: &[String],
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Backend> {
        let check = |text: &String| match Setting::parse(text)? {
            it if it.backend.eq_ignore_ascii_case(&self.name) => {
                it.check(&self.manifest()?.options)
            }
            other => Err(other.error(format_args!("the only backend in use is `{}`", self.name))),
        };
        self.load(&options.iter().map(check).collect::<Result<Vec<_>>>()?, services, need)
    }

    pub(crate) fn read(path: PathBuf, home: &Home) -> Self {
        let origin = path.display().to_string();
        let text = read_toml(&path).map_err(|error| Error::Manifest {
            manifest: origin.clone(),
            line: None,
            reason: error.to_string(),
        });
        let manifest = text.clone().and_then(|text| Manifest::parse(&text, &origin));
        let name = match &manifest {
            Ok(manifest) => manifest.plugin.name.clone(),
            Err(_) => {
                text.ok().and_then(|text| Manifest::salvage_name(&text)).unwrap_or_else(|| {
                    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
                })
            }
        };
        Self {
            name,
            source: Source::File(path),
            manifest,
            home: home.clone(),
            shadowed_by: None,
            isolate: None,
        }
    }

    pub(crate) fn built_in(built_in: &BuiltIn, home: &Home) -> Self {
        Self {
            name: Manifest::salvage_name(built_in.manifest).unwrap_or_default(),
            source: Source::BuiltIn(built_in.create_backend),
            manifest: Manifest::parse(built_in.manifest, "a built-in plugin's manifest"),
            home: home.clone(),
            shadowed_by: None,
            isolate: None,
        }
    }

    /// The name in its manifest or, if that cannot be read, the name of the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it was found.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Its manifest, or what is wrong with that.
    pub fn manifest(&self) -> Result<&Manifest> {
        self.manifest.as_ref().map_err(Error::clone)
    }

    /// The plugin of the same name that was found first, and is used instead.
    pub fn shadowed_by(&self) -> Option<&Source> {
        self.shadowed_by.as_ref()
    }

    /// The folder that `tenon setup` installs its runtime into.
    pub fn runtime_dir(&self) -> PathBuf {
        self.home.runtimes().join(&self.name)
    }

    /// Its library: beside the manifest, or else beside the executable.
    pub fn library(&self) -> Result<PathBuf> {
        let (Source::File(path), Some(name)) = (&self.source, &self.manifest()?.plugin.library)
        else {
            return Err(self.cannot_load("its manifest has no `library`"));
        };
        let file = library_file(name);
        let dirs: Vec<_> = path.parent().map(PathBuf::from).into_iter().chain(exe_dir()).collect();
        dirs.iter().map(|dir| dir.join(&file)).find(|path| path.is_file()).ok_or_else(|| {
            let dirs: Vec<_> = dirs.iter().map(|dir| dir.to_string_lossy()).collect();
            self.cannot_load(format!("{file} is not in {}", dirs.join(" or ")))
        })
    }

    /// The further files that its manifest lists.
    pub fn files(&self) -> Files {
        let (Source::File(path), Ok(manifest)) = (&self.source, &self.manifest) else {
            return Files::default();
        };
        Files { folder: path.with_file_name(""), names: manifest.plugin.files.clone() }
    }

    /// Loads the plugin with its default options, and says why it cannot run here if it cannot.
    pub fn probe(&self) -> Result<()> {
        match self.manifest()?.plugin.kind {
            Kind::Backend => self.load(&[], &Services::new(1), Need::Run).map(drop),
            Kind::Operators => self.operators().map(drop),
        }
    }

    /// Loads the library and makes a backend. `chosen` are options that have been checked.
    pub(crate) fn load(
        &self,
        chosen: &[(String, String)],
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Backend> {
        let manifest = self.manifest()?;
        self.check_abi()?;
        if manifest.plugin.kind != Kind::Backend {
            return Err(self.cannot_load("it is not a backend"));
        }
        let config = self.config(manifest, chosen, need);
        let table = self.instantiate(&config, services)?;
        let options: String =
            config.options.iter().map(|it| format!(" {}={}", it.0, it.1)).collect();
        let build = format!("{}{options}", manifest.plugin.version);
        let mut placement = manifest.backend.clone();
        let chosen = config.options.iter().find(|option| option.0 == Precision::OPTION);
        placement.precision =
            chosen.and_then(|it| Precision::named(&it.1)).unwrap_or(placement.precision);
        let is_checked = self.isolate.is_some_and(|isolate| isolate.watch_memory);
        if is_checked {
            placement.min_region_work = 0;
        }
        let folder = self.home.cache().join(".compiled").join(&self.name);
        let code =
            Vec::from_iter(self.library().into_iter().chain(self.files().iter().map(|it| it.1)));
        let archive = (!is_checked).then(|| Archive::new(folder, code, services.clone()));
        let (name, threads, files) = (self.name.clone(), services.threads(), self.files());
        let backend =
            Backend::new(table, Description { name, placement, build, threads, files, archive });
        if need == Need::Run {
            backend.probe().map_err(|error| self.with_setup_hint(manifest, error))?;
        }
        Ok(backend)
    }

    pub(crate) fn check_abi(&self) -> Result<()> {
        let abi = &self.manifest()?.plugin.abi;
        if abi != ABI_VERSION {
            let reason = format!("it is for ABI {abi}, and this Tenon has ABI {ABI_VERSION}");
            return Err(self.cannot_load(reason));
        }
        Ok(())
    }

    /// If it runs in a child process: how long a call may take, and whether memory is watched.
    pub(crate) fn isolation(&self) -> Option<(Duration, bool)> {
        let identity = &self.manifest.as_ref().ok()?.plugin;
        let isolate = self.isolate.or(identity.isolate.then(Isolate::default))?;
        let own = Duration::from_secs(identity.timeout.map_or(TIMEOUT, u32::from).into());
        Some((isolate.timeout.unwrap_or(own), isolate.watch_memory))
    }

    fn instantiate(&self, config: &abi::Config, services: &Arc<Services>) -> Result<abi::Backend> {
        let table = match self.isolation() {
            Some((timeout, watch_memory)) => {
                let library = matches!(self.source, Source::File(_)).then(|| self.library());
                let load = Load::new(&self.name, library.transpose()?, config, services.threads());
                isolated_backend(load, services, timeout, watch_memory)
            }
            None => match self.source {
                Source::BuiltIn(create) => abi::result(create(config, services.table(&self.name))),
                Source::File(_) => {
                    library::create(&self.library()?, config, services.table(&self.name))
                }
            },
        };
        table.map_err(|reason| self.cannot_load(reason.message()))
    }

    fn config(&self, manifest: &Manifest, chosen: &[(String, String)], need: Need) -> abi::Config {
        let defaults = manifest.options.iter().map(|(key, spec)| (key, &spec.default));
        let mut options: BTreeMap<_, _> = defaults.collect();
        options.extend(chosen.iter().map(|(key, value)| (key, value)));
        let pair = |key: &str, value: &str| (key.into(), value.into()).into();
        let settings = [
            pair("name", &self.name),
            pair("purpose", if need == Need::Emit { "emit" } else { "run" }),
            pair("runtime_dir", &self.runtime_dir().to_string_lossy()),
            pair("cache_dir", &self.home.cache().join(&self.name).to_string_lossy()),
        ];
        abi::Config {
            options: options.into_iter().map(|(key, value)| pair(key, value)).collect(),
            settings: settings.into_iter().collect(),
        }
    }

    fn with_setup_hint(&self, manifest: &Manifest, mut error: Error) -> Error {
        if let Error::Unavailable { plugin, reason } = &mut error
            && !(manifest.runtime.is_empty() || self.runtime_dir().exists())
            && !reason.contains("tenon setup")
        {
            *reason += &format!("; `tenon setup {plugin}` installs its runtime");
        }
        error
    }

    pub(crate) fn cannot_load(&self, reason: impl Into<String>) -> Error {
        Error::Load { plugin: self.name.clone(), reason: reason.into() }
    }
}

/// The name of the file that a manifest's `library` stands for.
pub fn library_file(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}
