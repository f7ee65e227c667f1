//! Turns a region into the text of `model.py`.

use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::ops::Reorder;
use tenon_plugin_api::sdk::{Region, Rules};
use tenon_plugin_api::{DType, Result};

use super::operators::Module;
use super::script::{Script, describe};
use super::syntax::{joined, list, literal};
use super::{Framework, type_name};
use crate::source::{Language, Source, render};
use crate::worker::{Port, Program};

const COMMAND_LINE: &str = include_str!("../../templates/command_line.py.jinja");
/// The names that [`COMMAND_LINE`] and every framework's template use.
const RESERVED: &str = "check_sizes load main np read_inputs sys write_outputs zipfile";

/// Who runs a program.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The host, which has tested the guards.
    Worker,
    /// Its user, so it tests them itself.
    Project,
}

/// Writes the program for a region.
pub(super) fn assemble(
    framework: &'static Framework,
    rules: &Rules<Script>,
    region: Region,
    custom: &Module,
    purpose: Purpose,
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

    let source = fill_template(&script, region, &functions, &custom.import()?, purpose)?;
    let before_body = source.rfind(script.body.text().trim_end()).unwrap_or_default();
    let offset = source[..before_body].lines().count() + 1;
    for (lines, _) in &mut nodes {
        *lines = lines.start + offset..lines.end + offset;
    }
    let inputs = script.dimensions.arguments.into_iter().map(|argument| argument.port).collect();
    let outputs = region.outputs().map(Port::of).collect();
    Ok(Program { source, weights: script.weights, nodes, inputs, outputs })
}

fn fill_template(
    script: &Script,
    region: Region,
    functions: &[(&str, &str)],
    operators: &str,
    purpose: Purpose,
) -> Result<String> {
    let Script { framework, dimensions, variables, .. } = script;
    let mut assignments = Source::indented(Language::Python, framework.depths.1);
    dimensions.assignments(false).iter().for_each(|line| assignments.line(line));
    let inputs = || dimensions.arguments.iter();
    let arguments = joined(inputs().map(|it| &it.variable));
    let checker =
        if purpose == Purpose::Project { checker(script, &arguments) } else { String::new() };
    let shape = |port: &Port| list(port.shape.iter().map(|size| dimensions.expression(size)));
    let body = script.body.text();
    let mut boundary = region.inputs().chain(region.outputs());
    let has_bf16 = boundary.any(|value| value.dtype() == DType::BF16);
    render(
        &[framework.template, "\n\n", COMMAND_LINE].concat(),
        &[
            ("inputs", &table(inputs().map(|it| (&*it.name, it.port.clone())))),
            ("outputs", &table(region.outputs().map(|it| (it.name(), Port::of(it))))),
            ("arguments", &arguments),
            ("results", &joined(region.outputs().map(|value| variables.get(value.id())))),
            ("symbols", &joined(dimensions.variables())),
            ("input_shapes", &list(inputs().map(|it| shape(&it.port)))),
            ("assignments", assignments.text().trim_end()),
            ("declarations", script.declarations.text().trim_end()),
            ("body", body.trim_end()),
            ("functions", &(called(functions, &[body, &checker].concat()) + &checker)),
            ("checks_sizes", if checker.is_empty() { "" } else { "yes" }),
            ("operators", operators),
            ("has_bf16", if has_bf16 { "yes" } else { "" }),
        ],
    )
}

/// The function that tests the guards, if there are any.
fn checker(script: &Script, arguments: &str) -> String {
    let conditions = script.dimensions.conditions();
    if conditions.is_empty() {
        return String::new();
    }
    let mut source = Source::new(Language::Python);
    source.open(format_args!("def check_sizes({arguments}) -> None"));
    source.line(r#""""Refuses inputs of sizes that this code does not hold for.""""#);
    script.dimensions.assignments(true).iter().for_each(|line| source.line(line));
    conditions.iter().for_each(|it| source.line(format_args!("require({it}, {})", literal(it))));
    format!("{}\n\n", source.text())
}

/// A Python list with each tensor's name, element type and shape. A free size is `None`.
fn table<'a>(tensors: impl Iterator<Item = (&'a str, Port)>) -> String {
    let rows = tensors.map(|(name, Port { dtype, shape })| {
        let sizes =
            shape.iter().map(|it| it.fixed().map_or("None".into(), |size| size.to_string()));
        format!("    ({}, {}, {}),\n", literal(name), literal(type_name(dtype)), list(sizes))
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
