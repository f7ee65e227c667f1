//! A user's choice of backends by name, and the policy that it stands for.

use std::sync::Arc;

use tenon_plugin_api::error;

use super::Result;
use crate::partition::{Policy, Rule};
use crate::plugins::{Need, REFERENCE, Registry, Services};

/// What `--backends`, `--place`, `--strict` and `--option` say.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// The backends in order of priority, of which the last may be `reference`. Without them, the
    /// default ones are used, and after those any that a rule names.
    pub backends: Option<Vec<String>>,
    /// The last one that matches a node wins.
    pub rules: Vec<Rule>,
    /// Whether falling back to `reference` is an error.
    pub strict: bool,
    /// Each is a `BACKEND.KEY=VALUE`.
    pub options: Vec<String>,
}

impl Choices {
    /// Loads the backends.
    pub fn load(
        &self,
        registry: &Registry,
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Policy> {
        let load =
            |names: Option<&[String]>| registry.backends(names, &self.options, services, need);
        let backends = match &self.backends {
            Some(names) => {
                let names: Vec<_> = names.iter().map(|name| name.trim().to_string()).collect();
                let count = names.iter().position(|name| is_reference(name)).unwrap_or(names.len());
                if count + 1 < names.len() {
                    return Err(error!(
                        "`reference` takes every node, so it can only be the last backend"
                    )
                    .into());
                }
                load(Some(&names[..count]))?
            }
            None if self.rules.is_empty() => load(None)?,
            None => {
                let defaults = load(None)?;
                let named = self.rules.iter().map(Rule::backend).filter(|name| !is_reference(name));
                let names = defaults.iter().map(|backend| backend.name()).chain(named);
                load(Some(&names.map(String::from).collect::<Vec<_>>()))?
            }
        };
        // Whoever names `reference` is not falling back to it.
        Ok(Policy {
            backends,
            rules: self.rules.clone(),
            strict: self.strict && !self.names_reference(),
        })
    }

    /// Whether `reference` is among the backends.
    pub fn names_reference(&self) -> bool {
        self.backends.iter().flatten().any(|name| is_reference(name))
    }
}

fn is_reference(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case(REFERENCE)
}
