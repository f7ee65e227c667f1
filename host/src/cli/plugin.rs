//! `tenon plugin`: shows what discovery finds, and why a plugin cannot be used.

use std::io::Write;
use std::time::Duration;

use serde::Serialize;
use tenon_manager::{
    Error, Kind, Manifest, OperatorSpec, OptionSpec, Plugin, Registry, RuntimeState,
};

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every plugin, and whether it can run here
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Describe one plugin: its files, runtime and options
    Info {
        /// The plugin's name
        name: String,
    },
    #[command(flatten)]
    Author(crate::author::Command),
}

impl Command {
    pub fn run(
        self,
        registry: &Registry,
        timeout: Option<Duration>,
        out: &mut dyn Write,
    ) -> Result {
        match self {
            Self::Author(command) => command.run(registry, timeout, out),
            Self::List { json } => list(registry, json, out),
            Self::Info { name } => info(registry.find(&name)?, out),
        }
    }
}

/// One row of `plugin list`.
#[derive(Serialize)]
struct Status<'a> {
    name: &'a str,
    available: bool,
    reason: Option<String>,
    version: Option<String>,
    kind: Option<Kind>,
    description: Option<&'a str>,
    manifest: String,
}

impl<'a> Status<'a> {
    /// Loads the plugin to find out, unless it is shadowed.
    fn of(plugin: &'a Plugin) -> Self {
        let reason = match plugin.shadowed_by() {
            Some(winner) => Some(format!("{} is shadowed by {winner}", plugin.source())),
            None => plugin.probe().err().map(|error| match error {
                Error::Load { reason, .. } | Error::Unavailable { reason, .. } => reason,
                other => other.to_string(),
            }),
        };
        let identity = plugin.manifest().ok().map(|manifest| &manifest.plugin);
        Self {
            name: plugin.name(),
            available: reason.is_none(),
            reason,
            version: identity.map(|identity| identity.version.to_string()),
            kind: identity.map(|identity| identity.kind),
            description: identity.map(|identity| identity.description.as_str()),
            manifest: plugin.source().to_string(),
        }
    }
}

fn list(registry: &Registry, json: bool, out: &mut dyn Write) -> Result {
    registry.strays().iter().for_each(|stray| tracing::warn!("{stray}"));
    let rows: Vec<_> = registry.plugins().iter().map(Status::of).collect();
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&rows)?)?);
    }
    if rows.is_empty() {
        let dirs: Vec<_> = registry.searched().iter().map(|dir| dir.to_string_lossy()).collect();
        return Ok(writeln!(out, "There are no plugins in {}", dirs.join(" or "))?);
    }
    let name_width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    let version_width =
        rows.iter().flat_map(|row| &row.version).map(String::len).max().unwrap_or(0);
    for Status { name, version, reason, description, .. } in &rows {
        let version = version.as_deref().unwrap_or("-");
        let (state, note) = match reason {
            Some(reason) => ("unavailable", reason.as_str()),
            None => ("available", description.unwrap_or_default()),
        };
        writeln!(out, "{name:name_width$}  {version:version_width$}  {state:11}  {note}")?;
    }
    Ok(())
}

fn info(plugin: &Plugin, out: &mut dyn Write) -> Result {
    let manifest @ Manifest { plugin: identity, backend, runtime, .. } = plugin.manifest()?;
    writeln!(out, "{} {}  {}", identity.name, identity.version, identity.description)?;
    let mut field = |label: &str, value: &str| writeln!(out, "  {label:9} {value}");
    field("status", Status::of(plugin).reason.as_deref().unwrap_or("available"))?;
    field("manifest", &plugin.source().to_string())?;
    if let Ok(library) = plugin.library() {
        field("library", &library.to_string_lossy())?;
    }
    field("abi", &identity.abi)?;
    if manifest.is_default_backend() {
        field("used", &format!("by default, with priority {}", backend.priority))?;
    } else if identity.kind == Kind::Backend {
        field("used", "only when --backends names it")?;
    }
    let packages = runtime.packages().join(", ");
    let runtime = match plugin.runtime_state()? {
        RuntimeState::NotNeeded => "none needed".into(),
        RuntimeState::Missing => format!("{packages}; run `tenon setup {}`", identity.name),
        RuntimeState::Installed => format!("{packages}, in {}", plugin.runtime_dir().display()),
    };
    field("runtime", &runtime)?;
    for OperatorSpec { declaration, description, .. } in &manifest.operators {
        writeln!(out, "\n  {}{}", declaration.qualified_name(), declaration.signature())?;
        writeln!(out, "      {description}")?;
    }
    for (key, spec) in &manifest.options {
        let OptionSpec { default, description, .. } = spec;
        writeln!(out, "\n  --option {}.{key}={}", identity.name, spec.placeholder())?;
        writeln!(out, "      {description} [default: {default:?}]")?;
    }
    Ok(())
}
