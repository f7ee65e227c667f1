//! What the tools that change a model have in common.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_formats::NamedTensors;
use tenon_ir::Graph;
use tenon_manager::{Registry, Services};
use tenon_plugin_api::Result;

use crate::config::{Limits, Mode};
use crate::dataset::Sample;
use crate::model::{Edge, Model};
use crate::score::Score;
use crate::target::Target;

/// A tool first decides, which may take long, and then applies its plan, which does not.
pub trait Tool: Serialize {
    /// The name of its table, its plan and its stage.
    const NAME: &str;
    /// What its plan says of an edge.
    type Decision: Serialize + DeserializeOwned;

    /// The plan that the pipeline file names.
    fn plan(&self) -> Option<&Path>;

    /// Whether a new plan would refer to tensors, which are kept beside it.
    fn makes_arrays(&self, _: &Model) -> bool {
        false
    }

    /// The way of working that decisions stand for, if the tool has several.
    fn mode(_: &[Self::Decision]) -> Option<Mode> {
        None
    }

    /// Finds what is wrong with its table, before any long work.
    fn validate(&self, bench: &Bench) -> Result<()>;

    /// Its decisions, and any tensors that they refer to.
    fn decide(&self, bench: &Bench) -> Result<Decided<Self::Decision>>;

    /// The changed model. Decisions may come from a user, so nothing about them is assumed.
    fn apply(
        bench: &Bench,
        decisions: &[(Edge, Self::Decision)],
        arrays: &NamedTensors,
    ) -> Result<Graph>;
}

pub type Decided<T> = (Vec<(Edge, T)>, NamedTensors);

/// What a tool works with.
pub struct Bench<'a> {
    pub model: &'a Model,
    /// The samples that it may learn from. They have golden outputs if it distils or searches.
    pub samples: &'a [Sample],
    pub target: &'a Target,
    pub registry: &'a Registry,
    pub services: &'a Arc<Services>,
}

/// Judges the candidates of a search against its budget.
pub struct Judge<'a> {
    target: &'a Target,
    samples: &'a [Sample],
    budget: Limits,
    original: Score,
}

impl<'a> Judge<'a> {
    pub fn new(target: &'a Target, samples: &'a [Sample], budget: Limits) -> Result<Self> {
        Ok(Self { target, samples, budget, original: Score::of_original(samples)? })
    }

    pub fn score(&self, candidate: Graph) -> Result<Score> {
        Score::of(&self.target.session(candidate)?, self.samples)
    }

    /// How far a candidate is from the golden outputs on a few of the samples, for ranking it.
    pub fn noise(&self, candidate: Graph, count: usize) -> Result<f64> {
        let few = &self.samples[..count.min(self.samples.len())];
        Ok(Score::of(&self.target.session(candidate)?, few)?.noise)
    }

    /// Says which limit of the budget a score misses.
    pub fn allow(&self, score: Score) -> Result<()> {
        self.budget.hold(score, self.original)
    }
}

impl Bench<'_> {
    /// At most `count` samples, spread evenly over the set.
    pub fn some_samples(&self, count: Option<std::num::NonZero<usize>>) -> Vec<Sample> {
        let total = self.samples.len();
        let count = count.map_or(total, usize::from).min(total);
        (0..count).map(|index| self.samples[index * total / count].clone()).collect()
    }

    /// Fails if a search has no budget, or one that cannot be judged.
    pub fn validate_search(&self, budget: Option<Limits>) -> Result<()> {
        let Some(budget) = budget else { return Ok(()) };
        tenon_plugin_api::ensure!(budget.is_set(), "`search` needs {}", Limits::KEYS);
        budget.validate(!self.samples[0].labels.is_empty())
    }
}
