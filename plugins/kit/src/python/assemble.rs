//! Turns a region into the text of `model.py`.

use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::ops::Reorder;
use tenon_plugin_api::sdk::{Region, Rules, Value};
use tenon_plugin_api::{DType, Result};

use super::operators::Module;
use super::script::{Script, describe};
use super::syntax::{joined, list, literal};
use super::{Framework, type_name};
use crate::source::{Language, Source, render};
use crate::worker::Program;

const COMMAND_LINE: &str = include_str!("../../templates/command_line.py.jinja");
/// The names that [`COMMAND_LINE`] and every framework's template use.
const RESERVED: &str = "load main np read_inputs sys write_outputs zipfile";

/// Writes the program for a region.
pub(super) fn assemble(
    framework: &'static Framework,
    rules: &Rules<Script>,
    region: Region,
    custom: &Module,
) -> Result<Program> {
    let functions = functions(framework.functions);
    let words = framework.reserved.split_whitespace().chain(RESERVED.split_whitespace());
    let reserved: Vec<_> = words.chain(functions.iter().map(|(name, _)| *name)).collect();
    let mut script = Script::new(framework, region, &reserved);

    let mut nodes = Vec::new();
    for (index, group) in region.groups().enumerate() {
        let start = script.body.line_count();
        script.variables.release(index, &group.inputs().collect::<Vec<_>>());
        match Custom::is(group.root()) {
            true => custom.call(&mut script, group.root())?,
            false => rules.generate_group(&mut script, group)?,
        }
        if !group.first().is::<Reorder>() {
            nodes.push((start..script.body.line_count(), describe(group.first())));
        }
    }

    let source = fill_template(&script, region, &functions, &custom.import()?)?;
    let before_body = source.rfind(script.body.text().trim_end()).unwrap_or_default();
    let offset = source[..before_body].lines().count() + 1;
    for (lines, _) in &mut nodes {
        *lines = lines.start + offset..lines.end + offset;
    }
    Ok(Program { source, weights: script.weights, nodes })
}

fn fill_template(
    script: &Script,
    region: Region,
    functions: &[(&str, &str)],
    operators: &str,
) -> Result<String> {
    let framework = script.framework;
    let mut body = Source::indented(Language::Python, framework.depths.1);
    for dimension in script.dimensions.values().filter(|dimension| dimension.is_used) {
        body.line(format_args!("{} = {}", dimension.variable, dimension.size));
    }
    let body = [body.text(), script.body.text()].concat();
    let variable = |value: Value| script.variables.get(value.id());
    let mut boundary = region.inputs().chain(region.outputs());
    let has_bf16 = boundary.any(|value| value.dtype() == DType::BF16);
    render(
        &[framework.template, "\n\n", COMMAND_LINE].concat(),
        &[
            ("inputs", &table(script, region.inputs())),
            ("outputs", &table(script, region.outputs())),
            ("arguments", &joined(region.inputs().map(variable))),
            ("results", &joined(region.outputs().map(variable))),
            ("declarations", script.declarations.text().trim_end()),
            ("body", body.trim_end()),
            ("functions", &called(functions, &body)),
            ("operators", operators),
            ("has_bf16", if has_bf16 { "yes" } else { "" }),
        ],
    )
}

/// A Python list with each tensor's name, element type and shape. A free size is `None`.
fn table<'a>(script: &Script, values: impl Iterator<Item = Value<'a>>) -> String {
    let rows = values.map(|value| {
        let size = |axis| match script.is_free(value, axis) {
            true => "None".into(),
            false => value.shape()[axis].to_string(),
        };
        let shape = list(value.layout().order(value.rank()).into_iter().map(size));
        let (name, dtype) = (literal(value.name()), literal(type_name(value.dtype())));
        format!("    ({name}, {dtype}, {shape}),\n")
    });
    format!("[\n{}]", rows.collect::<String>())
}

/// The name and text of each function in a Python file.
fn functions(file: &str) -> Vec<(&str, &str)> {
    let named = |text| Some((str::strip_prefix(text, "def ")?.split_once('(')?.0, text.trim_end()));
    file.split("\n\n\n").filter_map(named).collect()
}

/// The functions that `body` needs. Each may call only those before it in its file.
fn called(functions: &[(&str, &str)], body: &str) -> String {
    let mut texts = vec![body];
    for &(name, text) in functions.iter().rev() {
        let is_part_of_name = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
        let calls = |caller: &&str| {
            caller.match_indices(name).any(|(start, _)| {
                let (before, after) = (&caller[..start], &caller[start + name.len()..]);
                !before.ends_with(is_part_of_name) && after.starts_with(['(', ','])
            })
        };
        if texts.iter().any(calls) {
            texts.push(text);
        }
    }
    texts[1..].iter().rev().flat_map(|text| [text, "\n\n\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_gets_only_the_functions_that_it_reaches() {
        let file = "import f\n\n\ndef a(x):\n    f.b(x)\n\n\ndef b(x):\n    pass\n\n\ndef c(x):\n    a(x)\n";
        let text = called(&functions(file), "y = c(sub(x))");
        assert_eq!(text, "def a(x):\n    f.b(x)\n\n\ndef c(x):\n    a(x)\n\n\n");
    }
}
