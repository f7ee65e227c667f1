//! A user's choices by name, and the options of a session that they stand for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenon_plugin_api::error;

use super::{Result, SessionOptions};
use crate::files::{Model, Recipe};
use crate::partition::{Policy, Rule, Tuning};
use crate::passes::PassContext;
use crate::plugins::{Backend, Device, Home, Need, REFERENCE, Registry, Services, processor};

/// The option through which a backend is told a precision.
const PRECISION: &str = "precision";

/// How a model is to be run. These are the command line's options for backends.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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
    /// A type such as `bf16`, for every backend that offers it. Among the defaults, those come first.
    pub precision: Option<String>,
    /// How long may be spent on placing nodes by measurement, if any time at all.
    pub tune: Option<Duration>,
    /// How many threads compute. Zero means one for each processor.
    pub threads: usize,
    /// 0 leaves the arithmetic alone, 1 makes exact rewrites, and the default, 2, also those that
    /// change rounding.
    pub opt_level: Option<u8>,
    /// Folders in which plugins are looked for first.
    pub plugin_dirs: Vec<PathBuf>,
    /// The only device that backends may compute on, unless `backends` or a rule names them.
    pub device: Option<Device>,
    /// Whether to map the model's own files rather than private copies, so that processes share
    /// their pages. The files must then not be changed in place while the session is open.
    pub map_weights: bool,
}

impl Choices {
    /// The options for a model. A bundle brings its own, unless these name the backends or
    /// rule out one of its own.
    #[doc(hidden)]
    pub fn for_model(
        &self,
        model: &Model,
        mut passes: PassContext,
        (registry, services): (&Registry, &Arc<Services>),
        need: Need,
    ) -> Result<SessionOptions> {
        let recipe = model.recipe.as_ref();
        let is_excluded = |name: &str| registry.find(name).is_ok_and(|it| registry.excludes(it));
        let is_usable = |recipe: &&Recipe| !recipe.backends.iter().any(|it| is_excluded(&it.0));
        let Some(own) = recipe.filter(|_| self.backends.is_none()).filter(is_usable) else {
            let policy = self.load(registry, services, need)?;
            recipe.into_iter().for_each(|recipe| offer_packed(recipe, &policy.backends, services));
            return Ok(SessionOptions { policy, passes });
        };
        let rules = own.rules.iter().map(|rule| rule.parse()).collect::<Result<Vec<Rule>, _>>()?;
        let named = self.rules.iter().map(Rule::backend).filter(|name| !is_reference(name));
        let choices = Self {
            backends: Some(
                own.backends.iter().map(|it| &*it.0).chain(named).map(String::from).collect(),
            ),
            // A rule may have named a node that simplifying has since removed.
            rules: rules
                .into_iter()
                .filter(|rule| rule.matches_graph(&model.graph))
                .chain(self.rules.clone())
                .collect(),
            precision: self.precision.clone().or(own.precision.clone()),
            ..self.clone()
        };
        let policy = choices.load(registry, services, need);
        let mut policy = policy.map_err(|why| {
            error!("the bundle needs its backends, unless --backends names others: {why}")
        })?;
        policy.preferences.clone_from(&own.preferences);
        offer_packed(own, &policy.backends, services);
        passes.opt_level = passes.opt_level.min(own.opt_level);
        passes.disabled.extend(own.disabled_passes.iter().cloned());
        passes.use_qat |= own.use_qat;
        Ok(SessionOptions { policy, passes })
    }

    /// Loads the backends.
    pub(crate) fn load(
        &self,
        registry: &Registry,
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Policy> {
        let mut backends = self.load_backends(registry, services, need)?;
        if let Some(precision) = self.precision.as_ref().filter(|it| *it != "f32") {
            let offers = |name: &str| {
                let manifest = registry.find(name).and_then(|plugin| plugin.manifest());
                manifest.is_ok_and(|it| {
                    it.options.get(PRECISION).is_some_and(|it| it.choices.contains(precision))
                })
            };
            let mut names: Vec<_> =
                backends.iter().map(|backend| backend.name().to_string()).collect();
            names.sort_by_key(|name| self.backends.is_none() && !offers(name));
            let asked = names
                .iter()
                .filter(|name| offers(name))
                .map(|name| format!("{name}.{PRECISION}={precision}"));
            let options: Vec<_> = asked.chain(self.options.iter().cloned()).collect();
            if options.len() == self.options.len() {
                let plugins = registry.plugins().iter().map(|plugin| plugin.name());
                let able: String = plugins
                    .filter(|name| offers(name))
                    .map(|name| format!("; `{name}` does"))
                    .collect();
                return Err(
                    error!("none of the backends in use computes in {precision}{able}").into()
                );
            }
            backends = registry.backends(Some(&names), &options, services, need)?;
        }
        let tuning = |budget| {
            Ok::<_, super::Error>(Tuning {
                budget,
                cache: Some(Home::from_env()?.cache().join("tuning")),
            })
        };
        Ok(Policy {
            backends,
            rules: self.rules.clone(),
            // Whoever names `reference` is not falling back to it.
            strict: self.strict && !self.names_reference(),
            tuning: self.tune.map(tuning).transpose()?,
            ..Policy::default()
        })
    }

    fn load_backends(
        &self,
        registry: &Registry,
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Vec<Backend>> {
        let load = |names: Option<&[String]>| {
            Ok(registry.backends(names, &self.options, services, need)?)
        };
        match &self.backends {
            Some(names) => {
                let names: Vec<_> = names.iter().map(|name| name.trim().to_string()).collect();
                let count = names.iter().position(|name| is_reference(name)).unwrap_or(names.len());
                if count + 1 < names.len() {
                    return Err(error!(
                        "`reference` takes every node, so it can only be the last backend"
                    )
                    .into());
                }
                load(Some(&names[..count]))
            }
            None if self.rules.is_empty() => load(None),
            None => {
                let defaults: Vec<Backend> = load(None)?;
                let named = self.rules.iter().map(Rule::backend).filter(|name| !is_reference(name));
                let names = defaults.iter().map(|backend| backend.name()).chain(named);
                load(Some(&names.map(String::from).collect::<Vec<_>>()))
            }
        }
    }

    /// Whether `reference` is among the backends.
    pub(crate) fn names_reference(&self) -> bool {
        self.backends.iter().flatten().any(|name| is_reference(name))
    }
}

/// Hands on the weights that the same build of a backend packed on the same kind of processor.
fn offer_packed(recipe: &Recipe, backends: &[Backend], services: &Services) {
    let is_same = |name: &str| {
        let mut built = backends.iter().map(|it| (it.name().to_string(), it.build().to_string()));
        built.any(|it| it.0 == name && recipe.backends.contains(&it))
    };
    let usable =
        recipe.packed.iter().filter(|it| recipe.processor == processor() && is_same(&it.backend));
    usable.for_each(|packed| services.packed.store(packed.clone()));
}

fn is_reference(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case(REFERENCE)
}
