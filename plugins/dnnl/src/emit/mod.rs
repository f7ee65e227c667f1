//! Writes a [`Program`] as a stand-alone C++ project on oneDNN's API.

mod expression;
mod idioms;
mod model;

use std::path::Path;

use tenon_kit::source::render;
use tenon_kit::weights;
use tenon_plugin_api::sdk::{Project, Region};
use tenon_plugin_api::{Result, error};

use self::model::Model;
use crate::program::Program;

macro_rules! template {
    ($name:literal) => {
        ($name, include_str!(concat!("../../templates/", $name)))
    };
}

/// The files that are the same for every model.
const FIXED: [(&str, &str); 8] = [
    template!("README.md"),
    weights::CPP_READER,
    template!("loops.hpp"),
    template!("main.cpp"),
    template!("network.hpp"),
    template!("operations.hpp"),
    template!("tensor.hpp"),
    template!("thread_pool.hpp"),
];

/// The project for a region. Its build command uses the oneDNN in `runtime_dir`.
pub fn emit(region: Region, program: &Program, runtime_dir: &Path) -> Result<Project> {
    let Model { source, weights, idioms, .. } = Model::write(region, program)?;
    let (name, template) = template!("model.hpp");
    let project = Project::default()
        .file(
            name,
            render(
                template,
                &[("idioms", &idioms::definitions(idioms)), ("body", source.text().trim_end())],
            )?,
        )
        .file(weights::FILE_NAME, weights.to_bytes()?);
    let project = FIXED.iter().fold(project, |project, &(name, text)| project.file(name, text));

    let runtime = std::path::absolute(runtime_dir)?;
    let runtime = runtime.to_str().ok_or_else(|| error!("{runtime:?} is not UTF-8"))?;
    let (include, lib) = (format!("{runtime}/include"), format!("{runtime}/lib"));
    let compile = ["g++", "-std=c++17", "-Wall", "-Wextra", "-pthread", "-isystem", &include];
    let link = [&format!("{lib}/libdnnl.so"), "-Xlinker", "-rpath", "-Xlinker", &lib];
    Ok(project.build_command(&[&compile[..], &["main.cpp", "-o", "model"], &link].concat()))
}
