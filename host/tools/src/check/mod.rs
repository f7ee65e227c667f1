//! The conformance suite: tries everything that a plugin claims, in a child process whose memory is
//! watched.

mod backend;
mod cases;
mod data;
mod draw;
mod findings;
mod forms;
mod graft;
mod in_place;
mod models;
mod operator;
mod sizes;
mod trial;
mod uses;

use std::time::Duration;

pub use findings::{Conformance, Finding};
use tenon_manager::{Isolate, Kind, Need, Plugin, Result, Services};

use self::backend::Effort;

/// About how many cases are tried under each other value of an option.
const CASES_PER_CHOICE: f32 = 600.;

/// How a plugin is checked.
#[derive(Clone, Debug, Default)]
pub struct CheckOptions {
    /// A backend's options, each as `BACKEND.KEY=VALUE`.
    pub options: Vec<String>,
    /// Stop once a backend has claimed this many of the cases, taken in a seeded random order.
    pub sample: Option<usize>,
    /// If it is not empty, only the cases with one of these operators are tried.
    pub only: Vec<String>,
    /// How long one call may take, in place of the manifest's `timeout`.
    pub timeout: Option<Duration>,
}

/// Checks a plugin against `reference`, or an operator against its decomposition. The error says
/// why it could not be loaded.
pub fn check_plugin(plugin: &Plugin, options: &CheckOptions) -> Result<Conformance> {
    let plugin = plugin.clone().isolated(Isolate { timeout: options.timeout, watch_memory: true });
    let mut found = Conformance::default();
    match plugin.manifest()?.plugin.kind {
        Kind::Backend => check_backend(&plugin, options, &mut found)?,
        Kind::Operators => {
            plugin.operators()?.iter().for_each(|it| operator::check(it, &mut found))
        }
    }
    Ok(found)
}

fn check_backend(plugin: &Plugin, options: &CheckOptions, found: &mut Conformance) -> Result<()> {
    let (manifest, services) = (plugin.manifest()?, Services::new(2));
    let backend = plugin.backend(&options.options, &services, Need::Run)?;
    let effort = Effort {
        share: options.sample.map_or(1., |_| 0.),
        most: options.sample.unwrap_or(usize::MAX),
    };
    let mut lines = cases::lines(&manifest.check.cases);
    lines.retain(|line| options.only.is_empty() || options.only.iter().any(|op| line.has(op)));
    backend::check(&backend, lines.clone(), effort, found);
    for model in manifest.check.models.iter().filter(|_| options.sample.is_none()) {
        models::check(&backend, &plugin.files().folder.join(model), found);
    }
    if found.claimed == 0 && found.passed() {
        found.blame(
            "it claims none of the cases, so nothing was checked: add some under `[check]`",
            None,
        );
    }

    let effort =
        Effort { share: effort.share.min(CASES_PER_CHOICE / found.claimed as f32), ..effort };
    for (key, spec) in manifest.options.iter().filter(|_| options.sample.is_none()) {
        let setting = format!("{}.{key}=", plugin.name());
        let is_set = options.options.iter().any(|it| it.to_lowercase().starts_with(&setting));
        for choice in spec.choices.iter().filter(|&it| !is_set && *it != spec.default) {
            if !found.passed() {
                return Ok(());
            }
            let (setting, mut own) = (format!("{setting}{choice}"), Conformance::default());
            match plugin.backend(
                &[&options.options[..], std::slice::from_ref(&setting)].concat(),
                &services,
                Need::Run,
            ) {
                Ok(backend) => backend::check(&backend, lines.clone(), effort, &mut own),
                Err(error) => own.gaps.push(error.to_string()),
            }
            found.add(own, &format!("with {setting}"));
        }
    }
    Ok(())
}
