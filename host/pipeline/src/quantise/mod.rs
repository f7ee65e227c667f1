//! The tool that quantises. Each mode decides an encoding for some edges, and `write` puts the
//! encodings into the model.

mod blocks;
mod calibrate;
mod edges;
mod encoding;
mod half;
mod histogram;
mod mode;
mod rounding;
mod search;
mod settings;
mod smoothing;
mod tables;
mod weights;
mod write;

use std::path::Path;

use tenon_formats::NamedTensors;
use tenon_ir::Graph;
use tenon_plugin_api::{Result, ensure};

use self::encoding::{Encoding, FLOAT, HALF};
use crate::config::{Mode, Quantise};
use crate::model::{Edge, Model};
use crate::sharing::store_tables_once;
use crate::strategy::{self, Strategy};
use crate::tool::{Bench, Decided, Tool};

impl Tool for Quantise {
    const NAME: &str = "quantise";
    type Decision = Encoding;

    fn plan(&self) -> Option<&Path> {
        self.plan.as_deref()
    }

    fn makes_arrays(&self, model: &Model) -> bool {
        self.mode_for(model) == Mode::Weights
    }

    fn mode(decisions: &[Encoding]) -> Option<Mode> {
        let mode_of = |encoding: &Encoding| match encoding {
            Encoding { nbits: HALF, .. } => Some(Mode::F16),
            Encoding { nbits: FLOAT, .. } => None,
            Encoding { dynamic: true, .. } => Some(Mode::Dynamic),
            Encoding { array: None, axis: None, .. } => Some(Mode::Static),
            _ => Some(Mode::Weights),
        };
        let modes: Vec<_> = decisions.iter().filter_map(mode_of).collect();
        [Mode::F16, Mode::Dynamic, Mode::Static, Mode::Weights]
            .into_iter()
            .find(|it| modes.contains(it))
    }

    fn validate(&self, bench: &Bench) -> Result<()> {
        let (model, mode) = (bench.model, self.mode_for(bench.model));
        ensure!(
            !weights::edges(model).is_empty(),
            "the model has no layer with f32 weights outside the bodies of `If`, `Loop` and `Scan`"
        );
        self.validate_keys(mode)?;
        let (edges, keys): (_, &[_]) = match mode {
            Mode::Static => (
                calibrate::edges(self, model),
                &["method", "percentile", "nbits", "symmetric", "per_channel"],
            ),
            Mode::Dynamic => {
                (calibrate::edges(self, model), &["method", "percentile", "nbits", "per_channel"])
            }
            Mode::Weights => (weights::edges(model), &["nbits"]),
            Mode::F16 => (half::edges(model), &["nbits"]),
        };
        let in_mode = |why: tenon_plugin_api::Error| why.context(format_args!("mode `{mode}`"));
        strategy::validate(&self.strategies, model, &edges, keys).map_err(in_mode)?;
        let mut strategies =
            [Strategy::default()].into_iter().chain(self.strategies.iter().cloned());
        strategies.try_for_each(|strategy| self.defaults(true).with(&strategy).map(drop))?;
        match mode {
            Mode::Weights => weights::validate(self, model)?,
            Mode::F16 => ensure!(
                self.strategies.iter().all(|it| it.nbits.is_none_or(|nbits| nbits == FLOAT)),
                "in mode `f16`, a strategy can only keep edges in f32, with `nbits = -1`"
            ),
            Mode::Dynamic => {
                for &edge in edges.iter().filter(|it| model.graph.constant(it.value).is_none()) {
                    ensure!(
                        [FLOAT, 8].contains(&self.settings(model, edge)?.nbits),
                        "{}: a dynamic input has 8 bits, so give the strategy `kinds = [\"weight\"]`",
                        model.name(edge)
                    );
                }
            }
            Mode::Static => {}
        }
        bench.validate_search(self.search)
    }

    fn decide(&self, bench: &Bench) -> Result<Decided<Encoding>> {
        let (mode, samples) = (self.mode_for(bench.model), bench.some_samples(self.samples));
        let bench = &Bench { samples: &samples, ..*bench };
        tracing::info!("  the mode is `{mode}`");
        match mode {
            Mode::Static | Mode::Dynamic => {
                Ok((calibrate::decide(self, bench, mode)?, NamedTensors::new()))
            }
            Mode::Weights => weights::decide(self, bench),
            Mode::F16 => Ok((half::decide(self, bench)?, NamedTensors::new())),
        }
    }

    fn apply(
        bench: &Bench,
        decisions: &[(Edge, Encoding)],
        arrays: &NamedTensors,
    ) -> Result<Graph> {
        let mut graph = match decisions.iter().any(|(_, encoding)| encoding.nbits == HALF) {
            true => half::apply(bench.model, decisions)?,
            false => write::apply(bench.model, decisions, arrays)?,
        };
        store_tables_once(&mut graph);
        Ok(graph)
    }
}
