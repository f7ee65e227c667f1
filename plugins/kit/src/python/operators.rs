//! Writes `operators.py`, through which a Python program calls the kernels of custom operators.

use std::hash::{DefaultHasher, Hash, Hasher};

use tenon_plugin_api::kernel::{AttrType, Custom, Port, Scalar};
use tenon_plugin_api::sdk::{Node, Region};
use tenon_plugin_api::{Attr, Result, error};

use super::syntax::{joined, list, literal};
use super::{Framework, Script, type_name};
use crate::custom::{Operators, Used};

/// The start of the file: a class that calls any kernel.
const BINDING: &str = include_str!("../../templates/kernel.py");
/// Marks where a framework's imports join the binding's.
const IMPORTS: &str = "from typing import Any, NamedTuple\n";

/// How a framework calls custom operators.
pub struct CustomSupport {
    /// A Python file with what all its operators share. Its imports end at the first two blank
    /// lines, and it may use the binding's `Kernel` and `TensorSpec`.
    pub prelude: &'static str,
    /// Gives the source that defines an operator, and the name that `model.py` imports for it.
    pub define: fn(&Definition) -> Result<(String, String)>,
    /// Writes the statement for one node.
    pub call: fn(&mut Script, Node, &Definition) -> Result<()>,
}

/// One operator of a program.
pub struct Definition<'a> {
    /// Its declaration and its name in code.
    pub used: &'a Used,
    /// Whether the program runs in a worker, among those of other models.
    pub is_shared: bool,
}

impl Definition<'_> {
    /// The expression that makes its `Kernel`, as it stands after `indent`.
    pub fn kernel(&self, indent: &str) -> String {
        let Custom { declaration, library, .. } = &self.used.custom;
        let library = match self.is_shared {
            true => format!("Path({})", literal(&*library.to_string_lossy())),
            false => format!("Path(__file__).with_name({})", literal(&self.used.file_name())),
        };
        let port = |Port { name, variable, dtypes, .. }: &Port| {
            let dtypes: Vec<_> = dtypes.iter().map(|&dtype| type_name(dtype)).collect();
            format!("({}, {}, {})", literal(name), literal(variable), literal(&dtypes))
        };
        let attributes = declaration.attributes.iter();
        let attributes = attributes.map(|(name, ty)| format!("{}: \"{ty}\"", literal(name)));
        let arguments = [
            library,
            literal(&declaration.symbol),
            format!("name={}", literal(&declaration.qualified_name())),
            format!("inputs={}", list(declaration.inputs.iter().map(port))),
            format!("outputs={}", declaration.outputs.len()),
            format!("attributes={{{}}}", joined(attributes)),
        ];
        let lines = arguments.map(|argument| format!("{indent}    {argument},\n"));
        format!("Kernel(\n{}{indent})", lines.concat())
    }

    /// `domain::name`. In a worker more follows, since another model may mean another kernel by it.
    pub fn global_name(&self) -> String {
        let Custom { declaration, library, .. } = &self.used.custom;
        let (name, mut hasher) = (declaration.qualified_name(), DefaultHasher::new());
        (library, &declaration.symbol, declaration.signature()).hash(&mut hasher);
        if self.is_shared { format!("{name}#{:x}", hasher.finish()) } else { name }
    }
}

/// An attribute's value in Python.
pub fn attribute(ty: AttrType, value: &Attr) -> String {
    let integer = |&item: &i64| match ty.scalar {
        Scalar::Bool => literal(&(item != 0)),
        _ => literal(&item),
    };
    match value {
        Attr::Int(item) => integer(item),
        Attr::Ints(items) => list(items.iter().map(integer)),
        Attr::Float(item) => literal(item),
        Attr::Floats(items) => literal(items),
        Attr::Text(item) => literal(item),
        Attr::Texts(items) => literal(items),
    }
}

/// The custom operators of one program.
pub(super) struct Module {
    framework: &'static Framework,
    pub operators: Operators,
    is_shared: bool,
}

impl Module {
    pub fn new(framework: &'static Framework, region: Region, is_shared: bool) -> Result<Self> {
        Ok(Self { framework, operators: Operators::of(region)?, is_shared })
    }

    /// Writes the statement for a custom node.
    pub fn call(&self, script: &mut Script, node: Node) -> Result<()> {
        let used = self.operators.get(node.op()).expect("the region's operators were all found");
        (self.support()?.call)(script, node, &Definition { used, is_shared: self.is_shared })
    }

    /// The text of `operators.py`.
    pub fn source(&self) -> Result<String> {
        let prelude = self.support()?.prelude;
        let (head, shared) = prelude.split_once("\n\n\n").expect("a prelude has imports");
        let imports = head.lines().filter(|line| line.starts_with(['i', 'f']));
        let is_bound =
            |line: &str| ["from kernel ", "from typing "].iter().any(|it| line.starts_with(it));
        let imports = imports.filter(|line| !is_bound(line));
        let imports: String = imports.flat_map(|line| [line, "\n"]).collect();
        let binding = BINDING.replacen(IMPORTS, &format!("{IMPORTS}\n{imports}"), 1);
        let sources: Vec<_> = self.definitions()?.into_iter().map(|(source, _)| source).collect();
        Ok(format!("{binding}\n\n{shared}\n\n{}", sources.join("\n\n")))
    }

    /// What `model.py` has among its imports. A worker is given one file, so there it is all of
    /// `operators.py`.
    pub fn import(&self) -> Result<String> {
        if self.operators.is_empty() {
            return Ok(String::new());
        }
        if self.is_shared {
            return self.source();
        }
        let mut names: Vec<_> = self.definitions()?.into_iter().map(|(_, name)| name).collect();
        names.sort();
        names.dedup();
        Ok(format!("from operators import {}", names.join(", ")))
    }

    fn definitions(&self) -> Result<Vec<(String, String)>> {
        let (define, is_shared) = (self.support()?.define, self.is_shared);
        self.operators.iter().map(|used| define(&Definition { used, is_shared })).collect()
    }

    fn support(&self) -> Result<&'static CustomSupport> {
        let Framework { title, custom, .. } = self.framework;
        custom.as_ref().ok_or_else(|| error!("{title} is given no custom operators"))
    }
}
