//! The subcommands of `tenon plugin` that take a plugin from its start to its installation.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenon_manager::{Home, Kind, Manifest, Plugin, Registry, RuntimeState, is_library};
use tenon_tools::{CheckOptions, Scaffold, build_plugin, check_plugin};

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a plugin in a new folder
    New(New),
    /// Build a plugin's library, and put it beside its manifest
    Build {
        /// The plugin's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Try everything that a plugin claims, in a child process
    Check {
        /// A plugin's folder or manifest, or the name of one that Tenon finds
        #[arg(default_value = ".")]
        plugin: PathBuf,
        /// Set one of a backend's options; may be repeated
        #[arg(long, value_name = "BACKEND.KEY=VALUE")]
        option: Vec<String>,
        /// Try only this many of the cases that a backend claims
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        sample: Option<u32>,
        /// Try a backend only on the cases that have one of these operators
        #[arg(long, value_name = "OP", value_delimiter = ',')]
        only: Vec<String>,
    },
    /// Put a built plugin into one file
    Pack {
        /// A plugin's folder or manifest, or the name of one that Tenon finds
        #[arg(default_value = ".")]
        plugin: PathBuf,
        /// The file to write [default: NAME.pack], or the folder for a wheel [default: .]
        #[arg(short, long, value_name = "PATH")]
        output: Option<PathBuf>,
        /// Write a wheel, for `pip install`
        #[arg(long)]
        wheel: bool,
    },
    /// Install a pack for this user
    Install {
        /// A file from `tenon plugin pack`
        pack: PathBuf,
    },
    /// Remove a plugin that was installed from a pack
    Remove {
        /// The plugin's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct New {
    /// The folder, whose name becomes the plugin's [default: the MSC file's name]
    #[arg(required_unless_present = "from_msc")]
    folder: Option<PathBuf>,

    /// What the plugin adds to Tenon
    #[arg(long, required_unless_present = "from_msc", ignore_case = true)]
    kind: Option<KindName>,

    /// The language of its source [default: rust, or c++ with --from-msc]
    #[arg(long, ignore_case = true)]
    language: Option<Language>,

    /// Declare the operators that a description for TVM's MSC has
    #[arg(long, value_name = "FILE.json")]
    from_msc: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KindName {
    Backend,
    Operators,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    C,
    #[value(name = "c++", alias = "cpp")]
    Cpp,
}

impl Command {
    /// The pack that it is asked to write.
    pub fn output(&self) -> Option<&Path> {
        if let Self::Pack { output, .. } = self { output.as_deref() } else { None }
    }

    pub fn run(
        self,
        registry: &Registry,
        timeout: Option<Duration>,
        out: &mut dyn Write,
    ) -> Result {
        match self {
            Self::New(args) => args.run(out)?,
            Self::Build { folder } => writeln!(out, "built {}", build_plugin(&folder)?.display())?,
            Self::Check { plugin, option, sample, only } => {
                let plugin = locate(registry, &plugin)?;
                let sample = sample.map(|count| count as usize);
                let found = check_plugin(
                    &plugin,
                    &CheckOptions { options: option, sample, only, timeout },
                )?;
                write!(out, "{found}")?;
                if !found.passed() {
                    return Err(format!("plugin `{}` fails the check", plugin.name()).into());
                }
            }
            Self::Pack { plugin, output, wheel: true } => {
                let written =
                    locate(registry, &plugin)?.pack_wheel(&output.unwrap_or(".".into()))?;
                writeln!(out, "wrote {}", written.display())?;
            }
            Self::Pack { plugin, output, wheel: false } => {
                let plugin = locate(registry, &plugin)?;
                let output = output.unwrap_or_else(|| format!("{}.pack", plugin.name()).into());
                plugin.pack(&output)?;
                writeln!(out, "wrote {}", output.display())?;
            }
            Self::Install { pack } => install(registry, &pack, out)?,
            Self::Remove { name } => {
                Home::from_env()?.remove(&name)?;
                writeln!(out, "removed {name}")?;
            }
        }
        Ok(())
    }
}

impl New {
    fn run(self, out: &mut dyn Write) -> Result {
        let stem = || self.from_msc.as_ref()?.file_stem().map(PathBuf::from);
        let folder = self.folder.clone().or_else(stem).unwrap_or_default();
        let name = std::path::absolute(&folder)?.file_name().unwrap_or_default().to_owned();
        let name = name.to_string_lossy();
        let language = match self.language {
            Some(Language::C) => tenon_tools::Language::C,
            Some(Language::Cpp) => tenon_tools::Language::Cpp,
            None if self.from_msc.is_some() => tenon_tools::Language::Cpp,
            Some(Language::Rust) | None => tenon_tools::Language::Rust,
        };
        let kind =
            if self.kind == Some(KindName::Backend) { Kind::Backend } else { Kind::Operators };
        let scaffold = match &self.from_msc {
            Some(_) if kind == Kind::Backend => return Err("an MSC plugin is no backend".into()),
            Some(description) => Scaffold::from_msc(&name, description, language)?,
            None => Scaffold::new(&name, kind, language).map_err(|error| error.to_string())?,
        };
        scaffold.write(&folder)?;
        writeln!(out, "wrote {0}; `tenon plugin build {0}` builds it", folder.display())?;
        if !scaffold.left_to_do.is_empty() {
            writeln!(out, "left to port:\n  {}", scaffold.left_to_do.join("\n  "))?;
        }
        Ok(())
    }
}

/// The plugin at a path, or else the one that has it as its name.
fn locate(registry: &Registry, given: &Path) -> Result<Plugin> {
    if is_library(given) {
        let given = given.display();
        return Err(format!(
            "{given} is a library: give its manifest, or the folder of its `plugin.toml`"
        )
        .into());
    }
    let is_path = given.is_file() || given.join(Manifest::FILE).exists();
    match given.to_str().filter(|name| !is_path && !name.contains(['/', '.'])) {
        Some(name) => Ok(registry.find(name)?.clone()),
        None => Ok(Plugin::at(given, &Home::from_env()?)),
    }
}

fn install(registry: &Registry, pack: &Path, out: &mut dyn Write) -> Result {
    let home = Home::from_env()?;
    let (before, plugin) = (Registry::search(&[home.plugins()], &home), home.install(pack)?);
    let (name, version) = (plugin.name(), &plugin.manifest()?.plugin.version);
    writeln!(out, "installed {name} {version} in {}", home.plugins().join(name).display())?;
    let is_installed =
        |old: &&Plugin| old.files().folder.starts_with(plugin.files().folder.with_file_name(""));
    if let Some(old) = before.plugins().iter().filter(|old| old.name() == name).find(is_installed) {
        let version =
            old.manifest().map_or("a damaged version".into(), |it| it.plugin.version.to_string());
        writeln!(out, "it replaces {name} {version}")?;
    }
    let winner = Registry::search(registry.searched(), &home).find(name)?.source().to_string();
    if winner != plugin.source().to_string() {
        tracing::warn!("it is shadowed by {winner}");
    }
    if plugin.runtime_state()? == RuntimeState::Missing {
        writeln!(out, "`tenon setup {name}` installs its runtime")?;
    }
    Ok(())
}
