//! What a project with custom operators has besides: a plugin class for each, and their libraries.

use std::collections::BTreeSet;

use tenon_kit::custom::{HEADER_NAME, Operators, Used};
use tenon_kit::source::render;
use tenon_plugin_api::Result;
use tenon_plugin_api::sdk::Project;

use crate::templates;

/// The classes' file, and the libraries and headers that it needs.
pub fn add_files(project: Project, operators: &Operators) -> Result<Project> {
    if operators.is_empty() {
        return Ok(project);
    }
    let mut source = format!(
        "// A TensorRT plugin for each of the model's custom operators, written by Tenon.\n\
         #pragma once\n\n#include \"{HEADER_NAME}\"\n#include \"plugin.hpp\"\n"
    );
    for used in operators.iter() {
        let declaration = &used.custom.declaration;
        let fields = [
            ("class", &*class(used)),
            ("name", &declaration.qualified_name()),
            ("outputs", &declaration.outputs.len().to_string()),
            ("symbol", &declaration.symbol),
        ];
        source += &format!("\n{}", render(templates::PLUGIN_CLASS, &fields)?);
    }
    let add = |project: Project, &(name, text): &(&str, &'static str)| project.file(name, text);
    operators.copy_into(templates::PLUGINS.iter().fold(project, add).file("operators.hpp", source))
}

/// The lines of `model.hpp` that tell TensorRT of the classes.
pub fn registrations(operators: &Operators) -> String {
    let line = |used| format!("REGISTER_TENSORRT_PLUGIN({}Creator);\n", class(used));
    operators.iter().map(line).collect()
}

/// The lines of `CMakeLists.txt` that link the kernels. The program finds them beside itself.
pub fn cmake(operators: &Operators) -> String {
    let libraries: BTreeSet<_> = operators.iter().map(Used::file_name).collect();
    if libraries.is_empty() {
        return String::new();
    }
    let libraries: String = libraries.iter().map(|name| format!(" -l:{name}")).collect();
    format!(
        "\n# The kernels of custom operators.\n\
         target_include_directories(model PRIVATE \"${{PROJECT_SOURCE_DIR}}\")\n\
         target_link_directories(model PRIVATE \"${{PROJECT_SOURCE_DIR}}\")\n\
         target_link_libraries(model PRIVATE{libraries})\n\
         set_target_properties(model PROPERTIES BUILD_RPATH \"$ORIGIN\")\n"
    )
}

fn class(used: &Used) -> String {
    format!("{}OperatorPlugin", used.stem)
}
