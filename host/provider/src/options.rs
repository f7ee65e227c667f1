//! The provider's options, which are the command line's.

use std::fmt::Display;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use tenon_formats::suggest;
use tenon_manager::{Isolate, Need, Registry, Services};
use tenon_passes::PassContext;
use tenon_plugin_api::{Result, bail, ensure, error};
use tenon_runtime::{Choices, SessionOptions, load_policy};

/// ONNX Runtime keeps a provider's options in the session's configuration, under this prefix.
const PREFIX: &str = "ep.tenonexecutionprovider.";

const KEYS: [&str; 14] = [
    "backends",
    "disable_pass",
    "isolate",
    "isolate_timeout",
    "opt_level",
    "option",
    "pass_option",
    "place",
    "plugin_dir",
    "precision",
    "size",
    "strict",
    "threads",
    "tune",
];

#[derive(Default)]
pub struct Options {
    choices: Choices,
    passes: PassContext,
    isolate: bool,
    isolate_timeout: Option<Duration>,
}

impl Options {
    /// Reads those entries of a session's configuration that are the provider's.
    pub fn read(configuration: &[(String, String)]) -> Result<Self> {
        let mut options = Self::default();
        for (key, value) in configuration {
            let Some(key) = key.strip_prefix(PREFIX) else { continue };
            let set = options.set(&key.replace('-', "_"), value.trim());
            set.map_err(|error| error.context(format_args!("provider option `{key}`")))?;
        }
        Ok(options)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (choices, passes) = (&mut self.choices, &mut self.passes);
        // A key can be given only once, so one value holds all that a flag is repeated for.
        let mut items = value.split(';').map(str::trim).filter(|item| !item.is_empty());
        let names = items.clone().flat_map(|item| item.split(',')).map(|it| it.trim().to_string());
        match key {
            "backends" => choices.backends = Some(names.collect()),
            "disable_pass" => passes.disabled = names.map(known_pass).collect::<Result<_>>()?,
            "isolate" => self.isolate = flag(value)?,
            "isolate_timeout" => {
                self.isolate_timeout =
                    Some(Duration::from_secs(number(value, 1..=u32::MAX.into())?))
            }
            "opt_level" => passes.opt_level = number(value, 0..=2)?,
            "option" => choices.options = items.map(String::from).collect(),
            "pass_option" => items.try_for_each(|item| -> Result<()> {
                let (key, value) =
                    item.split_once('=').ok_or_else(|| error!("expected KEY=VALUE"))?;
                Ok(passes.set_option(key.trim(), value.trim())?)
            })?,
            "place" => {
                let rules = items.map(|rule| rule.parse().map_err(|why| error!("{why}")));
                choices.rules = rules.collect::<Result<_>>()?;
            }
            "plugin_dir" => choices.plugin_dirs = items.map(Into::into).collect(),
            "precision" => choices.precision = Some(value.to_lowercase()),
            "size" => passes.ranges = items.map(range).collect::<Result<_>>()?,
            "strict" => choices.strict = flag(value)?,
            "threads" => choices.threads = number(value, 1..=Services::MAX_THREADS)?,
            "tune" => {
                let budget = value.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                choices.tune =
                    Some(budget.ok_or_else(|| error!("`{value}` is not a number of seconds"))?);
            }
            _ => bail!("there is no such option: {}", suggest(key, KEYS)),
        }
        Ok(())
    }

    /// Finds the plugins, and loads the backends that all of a session's subgraphs share.
    pub fn load(self) -> Result<(Registry, SessionOptions)> {
        let Self { choices, passes, isolate, isolate_timeout: timeout } = self;
        let mut registry = Registry::discover(&choices.plugin_dirs)?;
        if isolate || timeout.is_some() {
            registry = registry.isolate(Isolate { timeout, watch_memory: false });
        }
        let services = match choices.threads {
            // ONNX Runtime does not tell the size of its pool, which is at most this by default.
            0 => Services::guest(thread::available_parallelism().map_or(1, NonZero::get)),
            threads => Services::new(threads),
        };
        let policy = load_policy(&choices, &registry, &services, Need::Run)?;
        Ok((registry, SessionOptions { policy, passes }))
    }
}

fn flag(text: &str) -> Result<bool> {
    match &*text.to_lowercase() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => bail!("`{text}` is not 1, 0, `true` or `false`"),
    }
}

fn number<T: FromStr + PartialOrd + Display>(text: &str, allowed: RangeInclusive<T>) -> Result<T> {
    let number = text.parse().ok().filter(|number| allowed.contains(number));
    number.ok_or_else(|| {
        error!("`{text}` is not a number from {} to {}", allowed.start(), allowed.end())
    })
}

fn range(text: &str) -> Result<(String, RangeInclusive<usize>)> {
    let parse = |(name, sizes): (&str, &str)| {
        let (low, high) = sizes.split_once("..")?;
        Some((name.into(), low.parse().ok()?..=high.parse().ok()?))
    };
    text.rsplit_once('=').and_then(parse).ok_or_else(|| error!("`{text}` is not like NAME=1..256"))
}

fn known_pass(name: String) -> Result<String> {
    let simplifying = tenon_passes::PASSES.iter().map(|pass| pass.name);
    let known = Vec::from_iter(simplifying.chain(tenon_partition::PASSES.iter().copied()));
    ensure!(known.contains(&&*name), "there is no pass `{name}`: {}", suggest(&name, known));
    Ok(name)
}
