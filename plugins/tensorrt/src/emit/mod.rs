//! Writes a [`Network`] as a stand-alone CMake project.

mod model;
mod plugins;
mod sizes;

use std::path::Path;

use tenon_kit::custom::Operators;
use tenon_kit::source::Language::Cpp;
use tenon_kit::source::render;
use tenon_kit::weights;
use tenon_plugin_api::sdk::{Project, Region};
use tenon_plugin_api::{Result, error};

use self::model::Model;
use crate::installation::Installation;
use crate::network::Network;
use crate::options::Options;
use crate::profile::Profile;
use crate::templates;

/// The project for a region. Its build commands leave `model` and `model.engine` in its folder.
pub fn emit(
    region: Region,
    network: &Network,
    options: &Options,
    installation: &Installation,
) -> Result<Project> {
    let profile = Profile::around(&network.symbols, &network.symbols.hints(), None);
    let Model { source, weights, .. } = Model::write(network, &profile)?;
    let (name, template) = templates::MODEL;
    let operators = Operators::of(region)?;
    let fields = [
        ("tf32", &*options.build.tf32.to_string()),
        ("workspace_bytes", &options.build.workspace_bytes.to_string()),
        ("opt_level", &options.build.optimization_level.to_string()),
        (
            "compute_capabilities",
            &Cpp.literal(&Vec::from_iter(
                options.compute_capabilities.iter().map(|&it| i64::from(it)),
            )),
        ),
        ("checks", &sizes::checks(region, &network.symbols)?),
        ("renamed", &renamed(region, network)),
        ("plugins", &plugins::registrations(&operators)),
        ("base", if operators.is_empty() { "StoredLayers" } else { "PluginLayers" }),
        ("body", source.text().trim_end()),
    ];
    let project = plugins::add_files(Project::default(), &operators)?
        .file(templates::CMAKE.0, [templates::CMAKE.1, &plugins::cmake(&operators)].concat())
        .file(name, render(template, &fields)?)
        .file(weights::FILE_NAME, weights.to_bytes()?);
    let fixed = templates::CLASSES.iter().chain(&templates::PROGRAM);
    let project = fixed.fold(project, |project, &(name, text)| project.file(name, text));

    let cmake = text(&installation.cmake)?;
    let tensorrt = format!("-DTENSORRT_ROOT={}", text(&installation.tensorrt.root)?);
    let cuda = format!("-DCUDA_ROOT={}", text(&installation.cuda.root)?);
    Ok(project
        .build_command(&[cmake, "-S", ".", "-B", "build", &tensorrt, &cuda])
        .build_command(&[cmake, "--build", "build", "--target", "engine"]))
}

/// A map from the engine's names to the model's, where the two differ.
fn renamed(region: Region, network: &Network) -> String {
    let values = region.inputs().chain(region.outputs());
    let pairs = network.inputs.iter().map(|input| &input.name).chain(&network.outputs).zip(values);
    let pairs = pairs.filter(|(name, value)| *name != value.name());
    let pairs: Vec<_> = pairs.map(|(name, value)| Cpp.literal(&[name, value.name()])).collect();
    format!("{{{}}}", pairs.join(", "))
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| error!("{path:?} is not UTF-8"))
}
