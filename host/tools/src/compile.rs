//! Plans a model, and writes it as a bundle with its placement and its packed weights.

use std::path::Path;

use tenon_formats::{Bundle, Model, Recipe, name_constants, write_bundle};
use tenon_ir::Tensor;
use tenon_manager::{Services, processor};
use tenon_partition::Report;
use tenon_passes::{Folder, simplify, specialize};
use tenon_runtime::{Result, Session, SessionOptions, order_inputs};

/// Writes a bundle that is ready for inputs like these, and says where its nodes run. `services`
/// are those of the backends, and `precision` is what they were asked for.
///
/// A model with free dimensions keeps them. Any other is stored as it is after simplifying, so that
/// opening it folds nothing.
pub fn compile(
    Model { graph: model, metadata, .. }: &Model,
    inputs: &[(String, Tensor)],
    options: SessionOptions,
    (services, precision): (&Services, Option<&str>),
    path: &Path,
) -> Result<Report> {
    let is_static = model.inputs.iter().all(|&input| model[input].ty.as_static().is_some());
    let mut graph = match specialize(model, &order_inputs(model, inputs)?) {
        Ok(normal) if is_static && normal.inputs.len() == model.inputs.len() => normal,
        Ok(_) | Err(tenon_passes::Error::DataDependent(_)) => model.clone(),
        Err(error) => return Err(error.into()),
    };
    simplify(&mut graph, &options.passes, &Folder::default())?;
    graph.remove_unused_values();
    let id = name_constants(&mut graph)?;
    services.hold_saved();
    let session = Session::new(graph.clone(), options.clone())?;
    let (_, report) = session.run_reporting(inputs)?;

    let SessionOptions { policy, passes } = options;
    let mut preferences = policy.preferences;
    preferences.extend(report.tuning.iter().flat_map(|tuned| tuned.preferences.clone()));
    let mut recipe = Recipe {
        id,
        backends: policy.backends.iter().map(|it| (it.name().into(), it.build().into())).collect(),
        processor: processor().into(),
        precision: precision.map(String::from),
        rules: policy.rules.iter().map(ToString::to_string).collect(),
        preferences,
        opt_level: passes.opt_level,
        disabled_passes: passes.disabled.into_iter().collect(),
        use_qat: passes.use_qat,
        ranges: passes.ranges,
        packed: services.held_packed(),
    };
    // Whoever opens it needs only the plugins that have a part in it.
    let is_named = |name: &str| policy.rules.iter().any(|rule| rule.backend() == name);
    recipe
        .backends
        .retain(|(name, _)| is_named(name) || report.regions.iter().any(|it| it.backend == *name));
    write_bundle(path, &Bundle { graph, metadata: metadata.clone(), recipe })?;
    Ok(report)
}
