//! The fixed text of emitted projects, as pairs of a file's name and its contents.

macro_rules! template {
    ($name:literal) => {
        ($name, include_str!(concat!("../templates/", $name)))
    };
}

/// The classes over TensorRT's API, which the bridge is compiled from too.
pub const CLASSES: [(&str, &str); 6] = [
    template!("edition.hpp"),
    template!("engine.hpp"),
    template!("gpu.hpp"),
    template!("layers.hpp"),
    template!("log.hpp"),
    template!("network.hpp"),
];

/// What makes a program of those.
pub const PROGRAM: [(&str, &str); 4] = [
    template!("README.md"),
    template!("command.hpp"),
    template!("main.cpp"),
    tenon_kit::weights::CPP_READER,
];

/// The build, to which custom operators add their libraries.
pub const CMAKE: (&str, &str) = template!("CMakeLists.txt");

/// What custom operators need, and the class for one of them.
pub const PLUGINS: [(&str, &str); 2] = [template!("plugin.hpp"), template!("plugin_layers.hpp")];
pub const PLUGIN_CLASS: &str = template!("plugin_class.hpp.jinja").1;

/// The model, with gaps to fill.
pub const MODEL: (&str, &str) = template!("model.hpp");
