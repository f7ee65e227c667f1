//! Which mode suits a model, and which keys go with each mode.

use tenon_plugin_api::{Result, bail, ensure};

use super::edges::Selection;
use super::encoding::FLOAT;
use super::weights;
use crate::config::{Mode, Quantise};
use crate::language;
use crate::model::Model;
use crate::strategy::Strategy;

impl Quantise {
    /// The table's own mode, or else the one that its keys ask for, or else the model's.
    pub(super) fn mode_for(&self, model: &Model) -> Mode {
        let is_narrow = |nbits: Option<i32>| nbits.is_some_and(|it| it != FLOAT && it < 8);
        let is_for_ranges = |it: &Strategy| {
            it.method.is_some()
                || it.percentile.is_some()
                || it.symmetric.is_some()
                || !it.matches(model, &weights::edges(model))
        };
        let asks_for_ranges = self.method.is_some()
            || self.percentile.is_some()
            || self.symmetric
            || self.outputs.is_some()
            || self.strategies.iter().any(is_for_ranges);
        let asks_for_blocks = self.block_size.is_some() || self.form.is_some();
        match self.mode {
            Some(mode) => mode,
            None if asks_for_blocks => Mode::Weights,
            None if asks_for_ranges || self.is_trained => Mode::Static,
            None if language::is_decoder(&model.graph) && !self.asks_for_steps() => Mode::Weights,
            None if !model.is_transformer() => Mode::Static,
            None if self.asks_for_steps() => Mode::Dynamic,
            None if is_narrow(self.nbits)
                || self.strategies.iter().any(|it| is_narrow(it.nbits)) =>
            {
                Mode::Weights
            }
            None => Mode::Dynamic,
        }
    }

    /// Whether layers' results are quantised, and what follows them. A transformer's have outliers
    /// that nothing can take over, so they stay floats unless a strategy is about them.
    pub(super) fn rounds_outputs(&self, model: &Model) -> bool {
        let usual = || {
            let mut edges = Selection::of_layers(model, &Default::default()).edges;
            edges.extend(model.embeddings());
            !model.is_transformer() || self.strategies.iter().any(|it| !it.matches(model, &edges))
        };
        self.mode_for(model) == Mode::Static && self.outputs.unwrap_or_else(usual)
    }

    /// Whether it has a key that only makes sense if activations are quantised too.
    fn asks_for_steps(&self) -> bool {
        [self.smooth, self.per_channel, self.balanced].iter().any(Option::is_some)
            || self.strategies.iter().any(|it| it.per_channel.is_some())
    }

    /// Fails if the table has a key that the mode would ignore.
    pub(super) fn validate_keys(&self, mode: Mode) -> Result<()> {
        use Mode::{Dynamic, Static, Weights};
        let keys: [(_, _, &[_]); 11] = [
            ("method", self.method.is_some(), &[Static]),
            ("percentile", self.percentile.is_some(), &[Static]),
            ("symmetric", self.symmetric, &[Static]),
            ("outputs", self.outputs.is_some(), &[Static]),
            ("smooth", self.smooth.is_some(), &[Static, Dynamic]),
            ("per_channel", self.per_channel.is_some(), &[Static, Dynamic]),
            ("balanced", self.balanced.is_some(), &[Static, Dynamic]),
            ("nbits", self.nbits.is_some(), &[Static, Dynamic, Weights]),
            ("search", self.search.is_some(), &[Static, Dynamic, Weights]),
            ("block_size", self.block_size.is_some(), &[Weights]),
            ("form", self.form.is_some(), &[Weights]),
        ];
        if let Some((key, _, modes)) = keys.iter().find(|it| it.1 && !it.2.contains(&mode)) {
            let modes: Vec<_> = modes.iter().map(Mode::to_string).collect();
            bail!("`{key}` is for mode `{}`, and the mode is `{mode}`", modes.join("` or `"));
        }
        ensure!(
            mode == Static || !self.is_trained,
            "a model in mode `{mode}` cannot be distilled: put `distil` first in `optimise.tools`"
        );
        Ok(())
    }
}
