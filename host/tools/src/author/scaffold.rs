//! The files of a new plugin's project.

use std::fs;
use std::path::Path;

use minijinja::{Environment, Value, context};
use tenon_formats::disk::DraftFolder;
use tenon_formats::{FileError, in_file};
use tenon_manager::{Kind, Manifest, OperatorSpec};
use tenon_plugin_api::kernel::{ABI_HEADER, ABI_HEADER_NAME};
use tenon_plugin_api::sdk::{C_HEADER, C_HEADER_NAME};
use tenon_plugin_api::{Result, ensure};

use super::{msc, vendor};

/// The tutorial's backend, which is every new backend's start.
const BACKEND: &str = include_str!("../../../../plugins/example-backend/src/lib.rs");

/// The name and the text of each header that a plugin in C includes.
pub fn headers(manifest: &Manifest) -> [(&'static str, String); 2] {
    let own = match manifest.plugin.kind {
        Kind::Backend => (C_HEADER_NAME, C_HEADER.into()),
        Kind::Operators => ("operators.h", manifest.c_header()),
    };
    [own, (ABI_HEADER_NAME, ABI_HEADER.into())]
}

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../templates/plugin/", $name, ".jinja"))
    };
}

/// The language of a plugin's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Built by Cargo.
    Rust,
    /// Built by `CC`.
    C,
    /// Built by `CXX`.
    Cpp,
}

/// A project that has not been written yet.
#[derive(Clone, Debug)]
pub struct Scaffold {
    /// Each file's path and text.
    files: Vec<(String, String)>,
    /// What its author has to do before it works.
    pub left_to_do: Vec<String>,
}

impl Scaffold {
    /// A plugin that builds and works as it is.
    pub fn new(name: &str, kind: Kind, language: Language) -> Result<Self> {
        let (manifest, source) = match (kind, language) {
            (Kind::Backend, Language::Rust) => (template!("backend.toml"), BACKEND),
            (Kind::Backend, _) => (template!("backend.toml"), template!("backend.c")),
            (Kind::Operators, Language::Rust) => (template!("scale.toml"), template!("scale.rs")),
            (Kind::Operators, _) => (template!("scale.toml"), template!("scale.c")),
        };
        let names = names(name);
        let source = if source == BACKEND { source.into() } else { render(source, &names)? };
        Self::assemble(name, render(manifest, &names)?, source, language, Some(kind))
    }

    /// The operators that a description for TVM's MSC declares. Their functions only fail, until
    /// they are ported.
    pub fn from_msc(name: &str, description: &Path, language: Language) -> Result<Self, FileError> {
        in_file(description, || {
            let ported = msc::convert(&fs::read_to_string(description)?, &identifier(name))?;
            let manifest = render(template!("ported.toml"), &names(name))? + &ported.tables;
            let specs = Manifest::parse(&manifest, "as a manifest")?.operators;
            let operator = |(spec, scratch): (&OperatorSpec, &bool)| {
                let (name, symbol) = (&spec.declaration.name, &spec.declaration.symbol);
                context! { name, symbol, scratch, signature => spec.declaration.signature() }
            };
            let operators: Vec<_> = specs.iter().zip(&ported.has_buffers).map(operator).collect();
            let source = match language {
                Language::Rust => template!("ported.rs"),
                Language::C | Language::Cpp => template!("ported.c"),
            };
            let source = render(source, &context! { operators })?;
            Ok(Self {
                left_to_do: ported.to_do,
                ..Self::assemble(name, manifest, source, language, None)?
            })
        })
    }

    /// `example` says which example the source is, if it is one.
    fn assemble(
        name: &str,
        manifest: String,
        source: String,
        language: Language,
        example: Option<Kind>,
    ) -> Result<Self> {
        let headers = headers(&Manifest::parse(&manifest, &format!("the plugin {name:?}"))?);
        let values = context! { example => example.map(|kind| format!("{kind:?}")), ..names(name) };
        let file = |path: &str, template| Ok((path.into(), render(template, &values)?));
        let mut files = vec![(Manifest::FILE.into(), manifest)];
        if language == Language::Rust {
            let rendered: [Result<_>; 2] = [
                file("Cargo.toml", template!("cargo.toml")),
                file("tests/conformance.rs", template!("conformance.rs")),
            ];
            files.extend(rendered.into_iter().collect::<Result<Vec<_>>>()?);
            files.push(("src/lib.rs".into(), source));
            files.extend(vendor::api_files()?);
        } else {
            let suffix = if language == Language::C { "c" } else { "cpp" };
            let stem = if example == Some(Kind::Backend) { "backend" } else { "operators" };
            files.push((format!("src/{stem}.{suffix}"), source));
            files.extend(headers.map(|(name, text)| (format!("include/{name}"), text)));
        }
        files.push((".gitignore".into(), "/target\n/*.so\n".into()));
        Ok(Self { files, left_to_do: Vec::new() })
    }

    /// Writes the project as a folder that is new or empty.
    pub fn write(&self, folder: &Path) -> Result<(), FileError> {
        in_file(folder, || {
            let is_free = !folder.exists() || fs::read_dir(folder)?.next().is_none();
            ensure!(is_free, "it exists, and is not empty");
            let folder = std::path::absolute(folder)?;
            let parent = folder.parent().unwrap_or(&folder);
            fs::create_dir_all(parent)?;
            let staging = DraftFolder::new(parent)?;
            let draft = staging.path().join("project");
            for (path, text) in &self.files {
                let path = draft.join(path);
                fs::create_dir_all(path.parent().unwrap_or(&draft))?;
                fs::write(path, text)?;
            }
            Ok(fs::rename(draft, folder)?)
        })
    }
}

fn identifier(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

fn names(name: &str) -> Value {
    context! { name => name.to_lowercase(), identifier => identifier(name) }
}

fn render(template: &str, values: &Value) -> Result<String> {
    Ok(Environment::new().render_str(template, values)? + "\n")
}
