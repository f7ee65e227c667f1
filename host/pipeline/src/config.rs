//! The pipeline file's keys. `docs/pipeline.md` says what each means.

use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tenon_formats::{TomlFault, parse_toml};
use tenon_plugin_api::{Result, ensure, error};

use crate::request::Request;
use crate::strategy::Strategy;

/// The version of the file's format.
pub const FORMAT: i64 = 1;

/// At the start of a path, the folder that holds the pipeline file.
pub const ROOT: &str = "$ROOT";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default, rename = "format")]
    _format: IgnoredAny,
    #[serde(default)]
    pub model: PathBuf,
    #[serde(default)]
    pub plugins: Vec<PathBuf>,
    #[serde(default)]
    pub threads: usize,
    pub max_error: Option<f64>,
    pub max_accuracy_loss: Option<f64>,
    pub min_cosine: Option<f64>,
    pub max_perplexity_gain: Option<f64>,
    pub dataset: Dataset,
    #[serde(default)]
    pub prepare: Plain,
    #[serde(default)]
    pub baseline: Plain,
    #[serde(default, alias = "optimize")]
    pub optimise: Optimise,
    pub prune: Option<Prune>,
    #[serde(alias = "distill")]
    pub distil: Option<Distil>,
    #[serde(alias = "quantize")]
    pub quantise: Option<Quantise>,
    pub track: Option<Track>,
    pub compile: Compile,
    #[serde(default)]
    pub export: Export,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    pub path: PathBuf,
    pub validation: Option<PathBuf>,
    pub labels: Option<String>,
    pub batch: Option<std::num::NonZero<usize>>,
    pub split: Option<bool>,
    pub limit: Option<std::num::NonZero<usize>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub path: Option<PathBuf>,
}

/// How far a stage may be from the golden outputs.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub max_error: Option<f64>,
    pub max_accuracy_loss: Option<f64>,
    pub min_cosine: Option<f64>,
    pub max_perplexity_gain: Option<f64>,
}

/// Where and how a stage runs a model.
#[derive(Clone, Default, Serialize)]
pub struct Backends {
    pub backends: Option<Vec<String>>,
    pub options: Vec<String>,
    pub place: Vec<String>,
    pub strict: bool,
    pub opt_level: Option<u8>,
    pub disable_passes: Vec<String>,
    pub pass_options: Vec<String>,
}

/// Defines tables that have the keys of [`Backends`] and [`Limits`] besides their own. Serde cannot
/// both flatten a struct and refuse unknown keys.
macro_rules! stage_tables {
    ($($name:ident { $($(#[$meta:meta])* $field:ident: $ty:ty,)* })+) => {$(
        #[derive(Default, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            backends: Option<Vec<String>>,
            options: Vec<String>,
            place: Vec<String>,
            strict: bool,
            opt_level: Option<u8>,
            disable_passes: Vec<String>,
            pass_options: Vec<String>,
            // A stage's results do not depend on its limits.
            #[serde(skip_serializing)]
            max_error: Option<f64>,
            #[serde(skip_serializing)]
            max_accuracy_loss: Option<f64>,
            #[serde(skip_serializing)]
            min_cosine: Option<f64>,
            #[serde(skip_serializing)]
            max_perplexity_gain: Option<f64>,
            $($(#[$meta])* pub $field: $ty,)*
        }

        impl $name {
            pub fn stage(&self) -> (Backends, Limits) {
                let backends = Backends {
                    backends: self.backends.clone(),
                    options: self.options.clone(),
                    place: self.place.clone(),
                    strict: self.strict,
                    opt_level: self.opt_level,
                    disable_passes: self.disable_passes.clone(),
                    pass_options: self.pass_options.clone(),
                };
                let &Self { max_error, max_accuracy_loss, min_cosine, max_perplexity_gain, .. } = self;
                (backends, Limits { max_error, max_accuracy_loss, min_cosine, max_perplexity_gain })
            }
        }
    )+};
}

stage_tables! {
    Plain {}
    Optimise {
        tools: Option<Vec<ToolName>>,
    }
    Compile {
        build_only: bool,
    }
    Prune {
        #[serde(skip_serializing)]
        plan: Option<PathBuf>,
        density: Option<f64>,
        method: Option<Norm>,
        strategies: Vec<Strategy>,
        search: Option<Limits>,
        samples: Option<std::num::NonZero<usize>>,
    }
    Distil {
        #[serde(skip_serializing)]
        plan: Option<PathBuf>,
        epochs: Option<std::num::NonZero<usize>>,
        batch: Option<std::num::NonZero<usize>>,
        learning_rate: Option<f64>,
        loss: Loss,
        strategies: Vec<Strategy>,
    }
    Quantise {
        #[serde(skip_serializing)]
        plan: Option<PathBuf>,
        mode: Option<Mode>,
        nbits: Option<i32>,
        block_size: Option<usize>,
        form: Option<Form>,
        smooth: Option<bool>,
        outputs: Option<bool>,
        /// Whether distilling comes after it.
        #[serde(skip_deserializing)]
        is_trained: bool,
        method: Option<Calibration>,
        percentile: Option<f64>,
        symmetric: bool,
        per_channel: Option<bool>,
        balanced: Option<bool>,
        strategies: Vec<Strategy>,
        search: Option<Limits>,
        samples: Option<std::num::NonZero<usize>>,
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Track {
    #[serde(skip_serializing)]
    pub plan: Option<PathBuf>,
    #[serde(default)]
    pub strategies: Vec<Strategy>,
    pub samples: Option<std::num::NonZero<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolName {
    Prune,
    #[serde(alias = "distill")]
    Distil,
    #[serde(alias = "quantize")]
    Quantise,
}

/// How much a filter matters.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Norm {
    L1,
    L2,
    /// By what it adds to the products that read it.
    Effect,
}

/// What quantising makes narrow.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Weights, and activations with ranges from the samples.
    Static,
    /// Weights, and activations with the ranges that they have in each run.
    Dynamic,
    Weights,
    #[serde(alias = "fp16")]
    F16,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The operators that read weights in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// `DequantizeLinear`.
    Standard,
    /// `MatMulNBits` and `GatherBlockQuantized`.
    OnnxRuntime,
}

/// How a tensor's range is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Calibration {
    #[serde(alias = "minmax")]
    MinMax,
    Percentile,
    Entropy,
    #[serde(alias = "mse")]
    SquaredError,
}

/// What distilling makes small.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    #[default]
    #[serde(alias = "mse")]
    SquaredError,
    #[serde(alias = "kl")]
    Divergence,
}

impl Config {
    /// Parses the file's text, and makes every path in it absolute.
    pub(crate) fn parse(&Request { file, text, options }: &Request) -> Result<Self> {
        let mut config: Self = parse_toml(text, FORMAT).map_err(|TomlFault { line, reason }| {
            let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
            error!("{}{line}: {reason}", file.display())
        })?;
        let given = |path: &Option<PathBuf>| path.as_ref().map(std::path::absolute).transpose();
        config.model = given(&options.model)?.unwrap_or(config.model);
        config.dataset.path = given(&options.dataset)?.unwrap_or(config.dataset.path);
        config.dataset.validation = given(&options.validation)?.or(config.dataset.validation);
        ensure!(config.model != PathBuf::new(), "{}: missing field `model`", file.display());
        let root = std::path::absolute(file)?.with_file_name("");
        let Self { model, plugins, dataset, prune, distil, quantise, track, export, .. } =
            &mut config;
        let optional = [
            dataset.validation.as_mut(),
            export.path.as_mut(),
            prune.as_mut().and_then(|tool| tool.plan.as_mut()),
            distil.as_mut().and_then(|tool| tool.plan.as_mut()),
            quantise.as_mut().and_then(|tool| tool.plan.as_mut()),
            track.as_mut().and_then(|tool| tool.plan.as_mut()),
        ];
        // A plugin with no folder of that name is one that Tenon finds by itself.
        let plugins =
            plugins.iter_mut().filter(|it| it.iter().count() > 1 || root.join(it).exists());
        for path in [model, &mut dataset.path]
            .into_iter()
            .chain(plugins)
            .chain(optional.into_iter().flatten())
        {
            *path = root.join(path.strip_prefix(ROOT).unwrap_or(path));
        }
        let order = config.order()?;
        if let Some(quantise) = &mut config.quantise {
            quantise.is_trained =
                order.contains(&ToolName::Distil) && order.last() != Some(&ToolName::Quantise);
        }
        Ok(config)
    }

    /// The limits of the stages that have none of their own.
    pub fn limits(&self) -> Limits {
        let &Self { max_error, max_accuracy_loss, min_cosine, max_perplexity_gain, .. } = self;
        Limits { max_error, max_accuracy_loss, min_cosine, max_perplexity_gain }
    }

    /// The budgets of the tools that search.
    pub fn searches(&self) -> impl Iterator<Item = Limits> {
        let pruning = self.prune.as_ref().and_then(|it| it.search);
        pruning.into_iter().chain(self.quantise.as_ref().and_then(|it| it.search))
    }

    /// The tools in the order in which they run. Distilling follows what it recovers from.
    pub fn order(&self) -> Result<Vec<ToolName>> {
        use ToolName::{Distil, Prune, Quantise};
        let is_present = |name: &ToolName| match name {
            Prune => self.prune.is_some(),
            Distil => self.distil.is_some(),
            Quantise => self.quantise.is_some(),
        };
        let usual = if self.prune.is_some() {
            [Prune, Distil, Quantise]
        } else {
            [Prune, Quantise, Distil]
        };
        let mut usual: Vec<_> = usual.into_iter().filter(is_present).collect();
        let Some(chosen) = &self.optimise.tools else { return Ok(usual) };
        let mut sorted = chosen.clone();
        [&mut sorted, &mut usual].into_iter().for_each(|names| names.sort());
        ensure!(sorted == usual, "`optimise.tools` must list each tool that has a table, once");
        let position = |name| chosen.iter().position(|&it| it == name);
        let is_late = position(Quantise).zip(position(Prune)).is_some_and(|(q, p)| q < p);
        ensure!(!is_late, "`optimise.tools`: a quantised model cannot be pruned");
        Ok(chosen.clone())
    }
}

impl Limits {
    /// Their keys, for messages.
    pub const KEYS: &str =
        "`max_error` or `max_accuracy_loss`, `min_cosine` or `max_perplexity_gain`";

    pub fn is_set(self) -> bool {
        self.max_error
            .or(self.max_accuracy_loss)
            .or(self.min_cosine)
            .or(self.max_perplexity_gain)
            .is_some()
    }

    /// These limits if any is set, or else the others.
    pub fn or(self, others: Self) -> Self {
        if self.is_set() { self } else { others }
    }

    pub fn validate(self, has_labels: bool) -> Result<()> {
        let Self { max_error, max_accuracy_loss, min_cosine, max_perplexity_gain } = self;
        ensure!(min_cosine.is_none_or(|it| it.abs() <= 1.), "`min_cosine` is from -1 to 1");
        ensure!(
            max_perplexity_gain.is_none_or(|it| it >= 0.),
            "`max_perplexity_gain` must not be negative"
        );
        ensure!(max_error.is_none_or(|it| it >= 0.), "`max_error` must not be negative");
        let is_share = max_accuracy_loss.is_none_or(|it| (0. ..1.).contains(&it));
        ensure!(is_share, "`max_accuracy_loss` is a share below 1: one point is 0.01");
        ensure!(
            max_accuracy_loss.is_none() || has_labels,
            "`max_accuracy_loss` needs `dataset.labels`"
        );
        Ok(())
    }
}
