//! Verifies a backend on the whole models that its manifest lists.

use std::path::Path;

use tenon_formats::{open_model, read_npz};
use tenon_manager::Backend;
use tenon_partition::Policy;
use tenon_plugin_api::{Result, error};
use tenon_runtime::SessionOptions;

use super::findings::Conformance;
use crate::{explain, random_inputs, verify};

/// `path` is a model. An `inputs.npz` and an `expected.npz` beside it are used.
pub fn check(backend: &Backend, path: &Path, found: &mut Conformance) {
    let name = path.display();
    match path.exists().then(|| run(backend, path)) {
        None => found.gaps.push(format!("the model {name} is missing")),
        Some(Ok(false)) => found.gaps.push(format!("it takes no node of {name}")),
        Some(Ok(true)) => found.claimed += 1,
        Some(Err(why)) => found.blame(format!("{name}: {why}"), None),
    }
}

/// Whether the backend has a part in the model.
fn run(backend: &Backend, path: &Path) -> Result<bool> {
    let model = open_model(path)?;
    let beside =
        |name| Some(path.with_file_name(name)).filter(|it| it.exists()).map(read_npz).transpose();
    let inputs = beside("inputs.npz")?.map_or_else(|| random_inputs(&model, &[]), Ok)?;
    let policy = Policy { backends: vec![backend.clone()], ..Policy::default() };
    let options = SessionOptions { policy, ..SessionOptions::default() };
    let report = explain(model.clone(), &inputs, options.clone())?;
    if report.regions.iter().all(|region| region.backend != backend.name()) {
        return Ok(false);
    }
    let verdict = verify(&model, &inputs, beside("expected.npz")?.as_deref(), None, options)?;
    verdict.culprit.map_or(Ok(true), |culprit| Err(error!("{culprit}")))
}
