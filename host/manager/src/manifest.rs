//! The manifest: the TOML file that describes a plugin. `docs/plugins.md` gives its format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use tenon_formats::{TomlFault, parse_toml};

use crate::{Error, OperatorSpec, OptionSpec, REFERENCE, Result};

/// The version of the manifest format that this host reads.
const FORMAT: i64 = 1;

/// The longest name of a plugin, a library or an option.
const MAX_NAME_LEN: usize = 64;

/// What the host knows of a plugin without loading it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// Checked before the rest is read.
    #[serde(default, rename = "format")]
    _format: de::IgnoredAny,
    /// The `[plugin]` table.
    pub plugin: Identity,
    /// The `[backend]` table.
    #[serde(default)]
    pub backend: Placement,
    /// The `[options.KEY]` tables.
    #[serde(default, deserialize_with = "options")]
    pub options: BTreeMap<String, OptionSpec>,
    /// The `[runtime]` table.
    #[serde(default)]
    pub runtime: Runtime,
    /// The `[build]` table.
    #[serde(default)]
    pub build: Build,
    /// The `[check]` table.
    #[serde(default)]
    pub check: Checks,
    /// The `[[operators]]` tables.
    #[serde(default, deserialize_with = "crate::operators::operator_specs")]
    pub operators: Vec<OperatorSpec>,
}

/// What a plugin is, and where its code is.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Identity {
    /// What commands call it. It is safe as a file name.
    #[serde(deserialize_with = "plugin_name")]
    pub name: String,
    /// The plugin's own version.
    #[serde(deserialize_with = "version")]
    pub version: semver::Version,
    /// What it adds to the host.
    pub kind: Kind,
    /// The major version of the ABI that it was built for.
    pub abi: String,
    /// Its library, without the platform's prefix and suffix. A built-in has none.
    #[serde(default, deserialize_with = "library_name")]
    pub library: Option<String>,
    /// Further files that go wherever the library goes, as paths inside the manifest's folder.
    #[serde(default, deserialize_with = "crate::files::inner_paths")]
    pub files: Vec<String>,
    /// One line for `tenon plugin list`.
    #[serde(default)]
    pub description: String,
    /// Whether it always runs in a child process.
    #[serde(default)]
    pub isolate: bool,
    /// How many seconds one call may take there, if not the host's default.
    pub timeout: Option<std::num::NonZero<u32>>,
}

/// What a plugin adds to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// It compiles or emits regions of a model.
    Backend,
    /// It defines custom operators.
    Operators,
}

/// When the host gives a backend work.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Placement {
    /// Among the default backends, a higher one is asked first.
    pub priority: i32,
    /// Whether it is used when the user names no backends.
    pub default: bool,
    /// The kind of hardware that it computes on.
    pub device: Device,
    /// The process that it computes in.
    pub isolation: Isolation,
    /// A region with fewer arithmetic operations does not pay for crossing into this backend.
    pub min_region_work: u64,
    /// Whether a quantised operator that it declines is offered to it again as float arithmetic.
    pub expand_quantized: bool,
    /// What it computes f32 in, unless it has an option that says so.
    pub precision: Precision,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            priority: 0,
            default: true,
            device: Device::Cpu,
            isolation: Isolation::InProcess,
            min_region_work: 0,
            expand_quantized: true,
            precision: Precision::F32,
        }
    }
}

/// The type that a backend computes f32 in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "each is the type of its name")]
pub enum Precision {
    F32,
    Tf32,
    F16,
    Bf16,
}

impl Precision {
    /// The option through which a backend is told one.
    pub const OPTION: &str = "precision";

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::deserialize(de::value::StrDeserializer::<de::value::Error>::new(name)).ok()
    }
}

/// The `[build]` table, which `tenon plugin build` reads for C and C++.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Build {
    /// The system's libraries to link, without `lib` and the suffix.
    pub libraries: Vec<String>,
}

/// The `[check]` table: what `tenon plugin check` tries on a backend besides its own cases.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Checks {
    /// Small graphs, each on one line.
    pub cases: Vec<String>,
    /// The paths of whole models, from the manifest's folder.
    pub models: Vec<PathBuf>,
}

/// The kind of hardware that a backend computes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Device {
    /// The processor.
    Cpu,
    /// A graphics processor.
    Gpu,
    /// Any other accelerator.
    Accelerator,
}

/// The process that a backend computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Isolation {
    /// In the host's process.
    InProcess,
    /// In a process that the plugin starts. Such a backend is used only when it is named.
    Worker,
}

/// The packages that `tenon setup` installs for a plugin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Runtime {
    /// Python requirements, for a virtual environment.
    #[serde(deserialize_with = "packages")]
    pub pip: Vec<String>,
    /// conda-forge packages, for their libraries and headers.
    #[serde(deserialize_with = "packages")]
    pub conda: Vec<String>,
    /// Crates as `NAME VERSION`, for the files in their source. Nothing in them is built or run.
    #[serde(deserialize_with = "crates")]
    pub crates: Vec<String>,
    /// Links to make in the runtime, each to the one path in it that a pattern matches.
    #[serde(deserialize_with = "links")]
    pub links: BTreeMap<String, String>,
    /// What is installed instead on a machine with an NVIDIA GPU of one of these compute
    /// capabilities, which are separated by spaces, as in `9.0 10.0`.
    #[serde(skip_serializing)]
    pub for_gpus: BTreeMap<String, Runtime>,
}

impl Runtime {
    /// Whether there is nothing to install.
    pub fn is_empty(&self) -> bool {
        self.packages().is_empty()
    }

    /// The packages of every kind.
    pub fn packages(&self) -> Vec<String> {
        [&self.pip[..], &self.conda, &self.crates].concat()
    }
}

impl Manifest {
    /// Its name in a folder that belongs to one plugin.
    pub const FILE: &str = "plugin.toml";

    /// Reads a manifest's text. `origin` stands for it in errors.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let fault = |line, reason| Error::Manifest { manifest: origin.into(), line, reason };
        let manifest: Self =
            parse_toml(text, FORMAT).map_err(|TomlFault { line, reason }| fault(line, reason))?;
        if manifest.plugin.kind != Kind::Operators && !manifest.operators.is_empty() {
            return Err(fault(None, "only the kind `operators` has `[[operators]]`".into()));
        }
        Ok(manifest)
    }

    /// The C header of its operators, which includes `tenon_operator.h`.
    pub fn c_header(&self) -> String {
        tenon_plugin_api::kernel::c_header(self.operators.iter().map(|spec| &spec.declaration))
    }

    /// The name that an invalid manifest gives, if that much of it can be read.
    pub(crate) fn salvage_name(text: &str) -> Option<String> {
        let table: toml::Table = text.parse().ok()?;
        plugin_name(table.get("plugin")?.get("name")?.clone()).ok()
    }

    /// Whether this is a backend that is used when the user names none.
    pub fn is_default_backend(&self) -> bool {
        let Placement { default, isolation, .. } = self.backend;
        self.plugin.kind == Kind::Backend && default && isolation == Isolation::InProcess
    }
}

/// Names go into paths and into `BACKEND.KEY=VALUE`, so they hold no punctuation of either.
fn checked_name<E: de::Error>(name: String) -> Result<String, E> {
    let legal = name.len() <= MAX_NAME_LEN
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if !legal {
        return Err(E::custom(format_args!(
            "{name:?} is not a name: use up to {MAX_NAME_LEN} letters, digits, `_` and `-`, \
             starting with a letter"
        )));
    }
    Ok(name)
}

fn plugin_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = checked_name(String::deserialize(from)?)?.to_ascii_lowercase();
    if name == REFERENCE {
        return Err(de::Error::custom(format_args!("`{name}` is the host's own backend")));
    }
    Ok(name)
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<semver::Version, D::Error> {
    let given = toml::Value::deserialize(from)?;
    given.as_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
        de::Error::custom(format_args!(
            "{given} is not a version: write three numbers in quotes, such as \"0.1.0\""
        ))
    })
}

fn library_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let name = checked_name::<D::Error>(String::deserialize(from)?);
    name.map(Some).map_err(|error| {
        let error = error.to_string();
        let error = error.trim_end();
        de::Error::custom(format_args!("{error}; leave out the folder, `lib` and the suffix"))
    })
}

fn options<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, OptionSpec>, D::Error> {
    let options = BTreeMap::<String, OptionSpec>::deserialize(from)?;
    options.into_iter().map(|(key, spec)| Ok((checked_name(key)?, spec))).collect()
}

/// A package is a name and a version: never an installer's flag, an address or another channel.
fn packages<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let packages = Vec::<String>::deserialize(from)?;
    let plain = |package: &str| {
        package.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !package.contains([':', '/', '\\', '@', '\n'])
    };
    match packages.iter().find(|package| !plain(package)) {
        Some(package) => {
            Err(de::Error::custom(format_args!("{package:?} is not a package's name and version")))
        }
        None => Ok(packages),
    }
}

fn crates<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let crates = Vec::<String>::deserialize(from)?;
    for text in &crates {
        let parts = text.split_once(' ').filter(|(_, rest)| semver::Version::parse(rest).is_ok());
        let Some((name, _)) = parts else {
            return Err(de::Error::custom(format_args!("{text:?} is not like \"name 1.2.3\"")));
        };
        checked_name(name.into())?;
    }
    Ok(crates)
}

/// Both ends of a link stay inside the runtime's folder.
fn links<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let links = BTreeMap::<String, String>::deserialize(from)?;
    let leaves = |path: &&String| path.split('/').any(|part| ["", ".", ".."].contains(&part));
    match links.keys().chain(links.values()).find(leaves) {
        Some(path) => Err(de::Error::custom(format_args!("{path:?} is not inside the runtime"))),
        None => Ok(links),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: &str = "[plugin]\nname = 'Acme'\nversion = '1.0.0'\nkind = 'backend'\nabi = '1'\n";

    fn fault(text: &str) -> String {
        Manifest::parse(text, "m.toml").unwrap_err().to_string()
    }

    #[test]
    fn the_manuals_example_is_valid() {
        let page = include_str!("../../../docs/plugins.md");
        let text = page.split("```toml").nth(1).and_then(|rest| rest.split("```").next());
        let manifest = Manifest::parse(text.unwrap(), "the manual").unwrap();
        assert_eq!(manifest.options["precision"].default, "f32");
    }

    #[test]
    fn only_the_plugin_table_is_needed() {
        let manifest = Manifest::parse(LEAST, "m.toml").unwrap();
        assert_eq!(manifest.plugin.name, "acme");
        assert!(manifest.is_default_backend() && manifest.runtime.is_empty());
    }

    #[test]
    fn a_fault_gives_its_line_and_cause() {
        for (more, expected) in [
            ("[runtim]", "line 6: unknown key `runtim`: did you mean `runtime`?"),
            ("[runtime]\nzzz = 1", "line 7: unknown key `zzz`: the choices are `pip`, `conda`"),
            ("[backend]\nisolation = 'Worker'", "line 7: unknown value `Worker`: did you mean"),
            ("[backend]\nmin_region_work = -1", "line 7: invalid value: integer `-1`"),
            ("library = '../evil'", "line 6: \"../evil\" is not a name"),
            ("[runtime]\npip = ['--index-url=x']", "line 7: \"--index-url=x\" is not a package"),
            ("[runtime]\nconda = ['other::zlib']", "line 7: \"other::zlib\" is not a package"),
            ("[runtime]\ncrates = ['zlib']", "line 7: \"zlib\" is not like"),
            ("[runtime.links]\na = '../b'", "line 6: \"../b\" is not inside the runtime"),
            ("[options.n]\ntype = 'int'", "line 6: missing key `default`"),
            ("[options.n]\ntype = 'int'\ndefault = 1.5", "line 6: the default: `1.5` is not"),
            ("[options.n]\ntype = 'bool'\ndefault = true\nmin = 0", "line 6: only an int has"),
        ] {
            let text = format!("{LEAST}{more}\n");
            assert!(fault(&text).starts_with(&format!("m.toml, {expected}")), "{}", fault(&text));
            assert_eq!(fault(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), fault(&text));
        }
    }

    #[test]
    fn a_name_is_neither_a_path_nor_reserved() {
        assert!(fault(&LEAST.replace("Acme", "../acme")).contains("is not a name"));
        assert!(fault(&LEAST.replace("Acme", "Reference")).contains("the host's own backend"));
    }

    #[test]
    fn a_newer_format_is_not_mistaken_for_a_typo() {
        let expected = "m.toml, line 1: the format is 2, and this Tenon reads format 1";
        assert_eq!(fault(&format!("format = 2\nnovel = 1\n{LEAST}")), expected);
    }

    #[test]
    fn deep_nesting_is_an_error() {
        assert!(fault(&format!("a = {}", "[".repeat(100_000))).starts_with("m.toml, line 1"));
    }
}
