//! What a model holds, and what keeps Tenon from running it.

use std::path::Path;

use serde::Serialize;
use tenon_formats::onnx::Catalog;
use tenon_formats::{Access, Axis, FileError, Model, Outline, Port};
use tenon_ir::{Graph, Type};
use tenon_passes::{check_model, output_types};

/// What `tenon info` says.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Info {
    version: u32,
    /// What the file holds. Its outputs have what Tenon can infer about them.
    #[serde(flatten)]
    pub outline: Outline,
    /// The names of the inputs' free sizes.
    pub free_sizes: Vec<String>,
    /// Why Tenon cannot run the model, if it cannot.
    pub missing: Vec<String>,
}

impl Info {
    /// Fails only for a file that is no model at all.
    pub fn read(path: &Path, catalog: &dyn Catalog) -> Result<Self, FileError> {
        // No result is computed from the weights, so they are not worth a private copy.
        let mut outline = Outline::read(path, Access::Shared)?;
        let mut missing = Vec::new();
        match open(path, catalog) {
            Ok(graph) => {
                let port = |(name, ty): (_, Type)| Port::new(name, &ty);
                let names = graph.output_names.iter().map(|name| &**name);
                outline.outputs = names.zip(output_types(&graph)).map(port).collect();
            }
            Err(first) => {
                let others = other_obstacles(path, &outline);
                missing
                    .extend(others.filter(|(subject, _)| !first.contains(subject)).map(|it| it.1));
                missing.insert(0, first);
            }
        }
        let mut free_sizes = Vec::new();
        for axis in outline.inputs.iter().flat_map(|port| port.shape.iter().flatten()) {
            if let Axis::Free(Some(name)) = axis
                && !free_sizes.contains(name)
            {
                free_sizes.push(name.clone());
            }
        }
        Ok(Self { version: 1, outline, free_sizes, missing })
    }
}

/// The graph, if it passes the checks that a session makes when it opens.
fn open(path: &Path, catalog: &dyn Catalog) -> Result<Graph, String> {
    let mut graph = Model::open(path, Access::Shared, catalog).map_err(|error| error.reason)?.graph;
    tenon_ops::infer_types(&mut graph).map_err(|faults| faults.to_string())?;
    graph.remove_dead_nodes();
    check_model(&graph).map_err(|error| error.to_string())?;
    Ok(graph)
}

/// Opening stops at its first failure. These are the later ones that the outline shows, each after
/// the words by which that failure would name its subject.
fn other_obstacles(path: &Path, outline: &Outline) -> impl Iterator<Item = (String, String)> {
    let inputs = outline.inputs.iter().map(|port| ("input", port));
    let ports = inputs.chain(outline.outputs.iter().map(|port| ("output", port)));
    let ports = ports.filter_map(|(role, port)| {
        Some((format!("{role} `{}`", port.name), port.obstacle.clone()?))
    });
    // A location that leaves the folder is not looked for.
    let is_inside = |location: &str| !location.starts_with('/') && !location.contains("..");
    let is_absent = move |it: &&String| is_inside(it) && !path.with_file_name(it).is_file();
    let files = outline.external_data.iter().filter(is_absent);
    let files = files.map(|location| (format!("external data `{location}`"), "is absent".into()));
    ports.chain(files).map(|(subject, cause)| (subject.clone(), format!("{subject}: {cause}")))
}
