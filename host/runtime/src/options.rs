//! The options of a session, and how a user's choices become them.

use std::sync::Arc;

use tenon_formats::{Model, Recipe};
use tenon_manager::{Backend, Home, Need, Precision, REFERENCE, Registry, Services};
use tenon_manager::{is_saved_code, processor};
use tenon_partition::{Policy, Rule, Tuning};
use tenon_passes::PassContext;
use tenon_plugin_api::error;

use crate::{Choices, Result, check_ranges};

/// How a model is planned. The default runs everything on `reference`.
#[derive(Clone, Default)]
pub struct SessionOptions {
    /// Which backends may take which nodes.
    pub policy: Policy,
    /// How passes run.
    pub passes: PassContext,
}

impl SessionOptions {
    /// The options for a model. A bundle brings its own, unless these name the backends or
    /// rule out one of its own.
    pub fn for_model(
        choices: &Choices,
        model: &Model,
        mut passes: PassContext,
        (registry, services): (&Registry, &Arc<Services>),
        need: Need,
    ) -> Result<Self> {
        let recipe = model.recipe.as_ref();
        check_ranges(&model.graph, &choices.ranges)?;
        passes.ranges.extend(recipe.into_iter().flat_map(|recipe| recipe.ranges.clone()));
        passes.ranges.extend(choices.ranges.clone());
        let is_excluded = |name: &str| registry.find(name).is_ok_and(|it| registry.excludes(it));
        let is_usable = |recipe: &&Recipe| !recipe.backends.iter().any(|it| is_excluded(&it.0));
        let Some(own) = recipe.filter(|_| choices.backends.is_none()).filter(is_usable) else {
            let policy = load_policy(choices, registry, services, need)?;
            recipe
                .into_iter()
                .for_each(|recipe| offer_packed(recipe, choices, &policy.backends, services));
            return Ok(Self { policy, passes });
        };
        let rules = own.rules.iter().map(|rule| rule.parse()).collect::<Result<Vec<Rule>, _>>()?;
        let named = choices.rules.iter().map(Rule::backend).filter(|name| !is_reference(name));
        let choices = Choices {
            backends: Some(
                own.backends.iter().map(|it| &*it.0).chain(named).map(String::from).collect(),
            ),
            // A rule may have named a node that simplifying has since removed.
            rules: rules
                .into_iter()
                .filter(|rule| rule.matches_graph(&model.graph))
                .chain(choices.rules.clone())
                .collect(),
            precision: choices.precision.clone().or(own.precision.clone()),
            ..choices.clone()
        };
        let policy = load_policy(&choices, registry, services, need);
        let mut policy = policy.map_err(|why| {
            error!("the bundle needs its backends, unless --backends names others: {why}")
        })?;
        policy.preferences.clone_from(&own.preferences);
        offer_packed(own, &choices, &policy.backends, services);
        passes.opt_level = passes.opt_level.min(own.opt_level);
        passes.disabled.extend(own.disabled_passes.iter().cloned());
        passes.use_qat |= own.use_qat;
        Ok(Self { policy, passes })
    }
}

/// Loads the backends that `choices` ask for.
pub fn load_policy(
    choices: &Choices,
    registry: &Registry,
    services: &Arc<Services>,
    need: Need,
) -> Result<Policy> {
    let mut backends = load_backends(choices, registry, services, need)?;
    if let Some(precision) = choices.precision.as_ref().filter(|it| *it != "f32") {
        let offers = |name: &str| {
            let manifest = registry.find(name).and_then(|plugin| plugin.manifest());
            manifest.is_ok_and(|it| {
                it.options.get(Precision::OPTION).is_some_and(|it| it.choices.contains(precision))
            })
        };
        let mut names: Vec<_> = backends.iter().map(|backend| backend.name().to_string()).collect();
        names.sort_by_key(|name| choices.backends.is_none() && !offers(name));
        let asked = names
            .iter()
            .filter(|name| offers(name))
            .map(|name| format!("{name}.{}={precision}", Precision::OPTION));
        let options: Vec<_> = asked.chain(choices.options.iter().cloned()).collect();
        if options.len() == choices.options.len() {
            let plugins = registry.plugins().iter().map(|plugin| plugin.name());
            let able: String = plugins
                .filter(|name| offers(name))
                .map(|name| format!("; `{name}` does"))
                .collect();
            return Err(error!("none of the backends in use computes in {precision}{able}").into());
        }
        backends = registry.backends(Some(&names), &options, services, need)?;
    }
    let tuning = |budget| {
        Ok::<_, crate::Error>(Tuning {
            budget,
            cache: Some(Home::from_env()?.cache().join("tuning")),
        })
    };
    Ok(Policy {
        backends,
        rules: choices.rules.clone(),
        // Whoever names `reference` is not falling back to it.
        strict: choices.strict && !names_reference(choices),
        tuning: choices.tune.map(tuning).transpose()?,
        services: Some(services.clone()),
        ..Policy::default()
    })
}

fn load_backends(
    choices: &Choices,
    registry: &Registry,
    services: &Arc<Services>,
    need: Need,
) -> Result<Vec<Backend>> {
    let load = |names: Option<&[String]>| {
        Ok(registry.backends(names, &choices.options, services, need)?)
    };
    match &choices.backends {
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
        None if choices.rules.is_empty() => load(None),
        None => {
            let defaults: Vec<Backend> = load(None)?;
            let named = choices.rules.iter().map(Rule::backend).filter(|name| !is_reference(name));
            let names = defaults.iter().map(|backend| backend.name()).chain(named);
            load(Some(&names.map(String::from).collect::<Vec<_>>()))
        }
    }
}

/// Whether `reference` is among the chosen backends.
pub fn names_reference(choices: &Choices) -> bool {
    choices.backends.iter().flatten().any(|name| is_reference(name))
}

/// Hands on what the same build of a backend has packed or saved on the same kind of processor.
fn offer_packed(recipe: &Recipe, choices: &Choices, backends: &[Backend], services: &Services) {
    let is_same = |name: &str| {
        let mut built = backends.iter().map(|it| (it.name().to_string(), it.build().to_string()));
        built.any(|it| it.0 == name && recipe.backends.contains(&it))
    };
    let usable =
        recipe.packed.iter().filter(|it| recipe.processor == processor() && is_same(&it.backend));
    let (trusted, code): (Vec<_>, _) =
        usable.partition(|it| choices.trust_bundle || !is_saved_code(it));
    trusted.into_iter().for_each(|packed| services.offer_packed(packed.clone()));
    if let Some(first) = code.first() {
        tracing::info!(
            "the bundle's code for `{}` is used only under --trust-bundle",
            first.backend
        );
    }
}

fn is_reference(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case(REFERENCE)
}
