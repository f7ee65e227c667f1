//! What the table and the strategies say of one edge, and the encoding that follows from ranges.

use tenon_ir::Tensor;
use tenon_plugin_api::{Result, ensure};

use super::encoding::{Encoding, FLOAT};
use super::histogram::Histogram;
use crate::config::{Calibration, Quantise};
use crate::model::{Edge, Model, slices};
use crate::strategy::{self, Strategy};
use crate::tool::Tool;

#[derive(Clone, Copy)]
pub struct Settings {
    pub method: Calibration,
    percentile: f64,
    pub nbits: i32,
    pub symmetric: bool,
    pub per_channel: bool,
}

impl Settings {
    pub fn with(self, strategy: &Strategy) -> Result<Self> {
        let settings = Self {
            method: strategy.method()?.unwrap_or(self.method),
            percentile: strategy.percentile.unwrap_or(self.percentile),
            nbits: strategy.nbits.unwrap_or(self.nbits),
            symmetric: strategy.symmetric.unwrap_or(self.symmetric),
            per_channel: strategy.per_channel.unwrap_or(self.per_channel),
        };
        ensure!((50. ..=100.).contains(&settings.percentile), "`percentile` is from 50 to 100");
        ensure!(
            settings.nbits == FLOAT || (2..=8).contains(&settings.nbits),
            "`nbits` is from 2 to 8, or -1"
        );
        Ok(settings)
    }

    /// The encoding with one scale for each histogram.
    pub fn encode(self, histograms: &[Histogram], axis: Option<usize>) -> Encoding {
        let steps =
            if self.symmetric { (1 << (self.nbits - 1)) - 1 } else { (1 << self.nbits) - 1 };
        let affine = |histogram: &Histogram| {
            let (low, high) =
                histogram.range(self.method, self.percentile, self.symmetric, 1 << self.nbits);
            let scale = if self.symmetric { high } else { high - low } / steps as f32;
            let scale = if scale.is_normal() { scale } else { 1. };
            (scale, if self.symmetric { 0 } else { (-low / scale).round() as i32 })
        };
        let (scale, zero_point) = histograms.iter().map(affine).unzip();
        Encoding {
            nbits: self.nbits,
            signed: self.symmetric,
            axis,
            scale,
            zero_point,
            ..Encoding::default()
        }
    }

    /// The encoding of weights, with one scale or with one for each index along an axis.
    pub fn encode_constant(self, weights: &Tensor, axis: Option<usize>) -> Result<Encoding> {
        let channels =
            axis.map_or_else(|| Ok(vec![weights.to_vec()?]), |axis| slices(weights, axis))?;
        let histograms =
            channels.iter().map(|it| Histogram::of(it, self.method != Calibration::MinMax));
        Ok(self.encode(&histograms.collect::<Result<Vec<_>>>()?, axis))
    }
}

impl Quantise {
    pub(super) fn defaults(&self, is_weight: bool) -> Settings {
        Settings {
            method: self.method.filter(|_| !is_weight).unwrap_or(Calibration::MinMax),
            percentile: self.percentile.unwrap_or(99.99),
            nbits: self.nbits.filter(|_| is_weight).unwrap_or(8),
            symmetric: self.symmetric || is_weight,
            per_channel: self.per_channel.unwrap_or(true),
        }
    }

    /// The bits that a strategy gives an edge.
    pub(super) fn own_nbits(&self, model: &Model, edge: Edge) -> Option<i32> {
        let strategies = strategy::resolve(&self.strategies, model, edge, Self::NAME);
        strategies.iter().rev().find_map(|strategy| strategy.nbits)
    }

    pub(super) fn settings(&self, model: &Model, edge: Edge) -> Result<Settings> {
        let defaults = self.defaults(model.graph.constant(edge.value).is_some());
        strategy::resolve(&self.strategies, model, edge, Self::NAME)
            .into_iter()
            .try_fold(defaults, Settings::with)
    }
}
