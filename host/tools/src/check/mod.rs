//! The conformance suite: tries everything that a plugin claims, in a child process whose memory is
//! watched.

mod backend;
mod cases;
mod data;
mod findings;
mod graft;
mod in_place;
mod operator;
mod sizes;
mod uses;

use std::time::Duration;

pub use findings::{Conformance, Finding};
use tenon_manager::{Isolate, Kind, Need, Plugin, Result, Services};

/// How a plugin is checked.
#[derive(Clone, Debug, Default)]
pub struct CheckOptions {
    /// A backend's options, each as `BACKEND.KEY=VALUE`.
    pub options: Vec<String>,
    /// Stop once a backend has claimed this many of the cases, taken in a seeded random order.
    pub sample: Option<usize>,
    /// How long one call may take, in place of the manifest's `timeout`.
    pub timeout: Option<Duration>,
}

/// Checks a plugin against `reference`, or an operator against its decomposition. The error says
/// why it could not be loaded.
pub fn check_plugin(plugin: &Plugin, options: &CheckOptions) -> Result<Conformance> {
    let plugin = plugin.clone().isolated(Isolate { timeout: options.timeout, watch_memory: true });
    let mut found = Conformance::default();
    match plugin.manifest()?.plugin.kind {
        Kind::Backend => {
            let backend = plugin.backend(&options.options, &Services::new(2), Need::Run)?;
            backend::check(&backend, options.sample, &mut found);
        }
        Kind::Operators => {
            plugin.operators()?.iter().for_each(|it| operator::check(it, &mut found))
        }
    }
    Ok(found)
}
