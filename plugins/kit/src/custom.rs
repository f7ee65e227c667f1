//! The custom operators of a region, and the files that an emitted project needs for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use tenon_plugin_api::kernel::{ABI_HEADER, ABI_HEADER_NAME, Custom, c_header};
use tenon_plugin_api::sdk::{Project, Region};
use tenon_plugin_api::{Result, ensure, error};

/// The name of the header that declares a project's operators.
pub const HEADER_NAME: &str = "operators.h";

/// Each custom operator that a region uses, once.
pub struct Operators(BTreeMap<String, Used>);

/// One operator in generated code.
pub struct Used {
    /// Its first node. Only the attributes' values are that node's own.
    pub custom: Custom,
    /// Its name as the start of an identifier, which no other operator of the region has.
    pub stem: String,
}

impl Used {
    /// The name of its library's file.
    pub fn file_name(&self) -> String {
        self.custom.library.file_name().unwrap_or_default().to_string_lossy().into()
    }
}

impl Operators {
    /// Finds them.
    pub fn of(region: Region) -> Result<Self> {
        let (mut operators, mut stems) = (BTreeMap::new(), BTreeSet::new());
        for node in region.groups().flat_map(|group| group.nodes()) {
            if Custom::is(node) && !operators.contains_key(node.op()) {
                let custom = Custom::of(node)?;
                let mut stem = custom.declaration.name.clone();
                stem[..1].make_ascii_uppercase();
                while !stems.insert(stem.clone()) {
                    stem.push('2');
                }
                operators.insert(node.op().into(), Used { custom, stem });
            }
        }
        Ok(Self(operators))
    }

    /// Whether the region has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All of them, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Used> {
        self.0.values()
    }

    /// The one that nodes call `op`.
    pub fn get(&self, op: &str) -> Option<&Used> {
        self.0.get(op)
    }

    /// Copies their libraries and headers into a project.
    pub fn copy_into(&self, mut project: Project) -> Result<Project> {
        let (mut libraries, mut symbols) = (BTreeMap::new(), BTreeSet::new());
        for used in self.iter() {
            let Custom { declaration, library, .. } = &used.custom;
            let first = *libraries.entry(used.file_name()).or_insert(library);
            ensure!(first == library, "one folder cannot hold both {first:?} and {library:?}");
            let symbol = &declaration.symbol;
            ensure!(symbols.insert(symbol), "two plugins export the symbol `{symbol}`");
        }
        for (name, path) in libraries {
            let bytes = fs::read(path).map_err(|why| error!("cannot read {path:?}: {why}"))?;
            project = project.file(&name, bytes);
        }
        let header = c_header(self.iter().map(|used| &used.custom.declaration));
        Ok(project.file(ABI_HEADER_NAME, ABI_HEADER).file(HEADER_NAME, header))
    }
}
