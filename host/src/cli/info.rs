//! `tenon info`: says what a model holds, and what keeps Tenon from running it.

use std::io::Write;
use std::path::PathBuf;

use tenon_formats::{Axis, Format, Metadata, Port};
use tenon_manager::Registry;
use tenon_partition::count;
use tenon_tools::Info;

use crate::error::Result;
use crate::summary::bytes;

/// The width at which a list wraps, and after which a model's own text is cut.
const WIDTH: usize = 96;

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file, a text graph or a bundle
    model: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, registry: &Registry, out: &mut dyn Write) -> Result {
        let info = Info::read(&self.model, registry)?;
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&info)?)?);
        }
        let outline = &info.outline;
        let format = match (outline.format, outline.ir_version) {
            (Format::Onnx, version) => format!("ONNX, IR version {}", version.unwrap_or_default()),
            (Format::Text, _) => "text graph".into(),
            (Format::Bundle, _) => "bundle".into(),
        };
        let opsets = outline.opsets.iter().map(|(domain, version)| format!("{domain} {version}"));
        let mut operators = Vec::from_iter(&outline.operators);
        operators.sort_by_key(|(_, nodes)| std::cmp::Reverse(**nodes));
        let nodes = count(outline.operators.values().sum(), "node");
        let weights =
            outline.weight_bytes.iter().map(|(ty, size)| format!("{} of {ty}", bytes(*size)));
        let ports = |ports: &[Port]| Vec::from_iter(ports.iter().map(describe));
        let sections = [
            ("format", vec![format]),
            ("opsets", wrapped(opsets)),
            ("inputs", ports(&outline.inputs)),
            ("inputs with an initialiser", ports(&outline.overridable)),
            ("outputs", ports(&outline.outputs)),
            ("free sizes", wrapped(info.free_sizes.iter().cloned())),
            (&nodes, wrapped(operators.iter().map(|(op, nodes)| format!("{nodes} {op}")))),
            ("weights", wrapped(weights)),
            ("external data", wrapped(outline.external_data.iter().cloned())),
            ("metadata", metadata(&outline.metadata)),
            (
                "Tenon cannot run it",
                info.missing.iter().flat_map(|it| it.lines()).map(Into::into).collect(),
            ),
        ];
        for (heading, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "{heading}")?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
        }
        Ok(())
    }
}

fn describe(Port { name, ty, shape, .. }: &Port) -> String {
    let size = |axis: &Axis| match axis {
        Axis::Fixed(size) => size.to_string(),
        Axis::Free(name) => name.clone().unwrap_or("?".into()),
    };
    let shape = shape.as_ref().map(|axes| Vec::from_iter(axes.iter().map(size)).join(", "));
    let shape = shape.map_or(String::new(), |sizes| format!("[{sizes}]"));
    format!("`{name}` {}{shape}", ty.as_deref().unwrap_or("?"))
}

fn metadata(metadata: &Metadata) -> Vec<String> {
    let producer = format!("{} {}", metadata.producer_name, metadata.producer_version);
    let version = if metadata.version == 0 { String::new() } else { metadata.version.to_string() };
    let fields = [
        ("producer", producer.trim()),
        ("domain", &metadata.domain),
        ("version", &version),
        ("graph", &metadata.graph_name),
        ("description", &metadata.model.description),
    ];
    let properties = metadata.model.properties.iter().map(|(key, value)| (&**key, &**value));
    let line = |(key, value): (&str, &str)| match value.char_indices().nth(WIDTH) {
        Some((end, _)) => format!("{key}: {}…", &value[..end]),
        None => format!("{key}: {value}"),
    };
    fields.into_iter().filter(|(_, value)| !value.is_empty()).chain(properties).map(line).collect()
}

/// Lines of items with commas between them.
fn wrapped(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < WIDTH => *line += &format!(", {item}"),
            Some(line) => {
                line.push(',');
                lines.push(item);
            }
            None => lines.push(item),
        }
    }
    lines
}

/// A model's text must not break a line or steer the terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}
