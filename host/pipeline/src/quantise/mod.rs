//! The tool that quantises: it chooses edges, calibrates them, and wraps them in ONNX's
//! `QuantizeLinear` and `DequantizeLinear`.

mod apply;
mod edges;
mod encoding;
mod histogram;
mod rounding;
mod search;

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_formats::NamedTensors;
use tenon_ir::{Graph, NodeId, ValueId};
use tenon_plugin_api::{Result, ensure};
use tenon_runtime::Progress;

use self::edges::Selection;
use self::encoding::{Encoding, FLOAT};
use self::histogram::Histogram;
use crate::config::{Calibration, Quantise};
use crate::dataset::Sample;
use crate::model::{Edge, Model, exposing, slices};
use crate::score::outputs;
use crate::strategy::{self, Strategy};
use crate::tool::{Bench, Decided, Tool};

/// What the table and the strategies say of one edge.
#[derive(Clone, Copy)]
struct Settings {
    method: Calibration,
    percentile: f64,
    nbits: i32,
    symmetric: bool,
    per_channel: bool,
}

impl Settings {
    fn with(self, strategy: &Strategy) -> Result<Self> {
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
    fn encode(self, histograms: &[Histogram], axis: Option<usize>) -> Encoding {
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
            balanced: false,
        }
    }
}

impl Quantise {
    fn defaults(&self, is_weight: bool) -> Settings {
        Settings {
            method: self.method.filter(|_| !is_weight).unwrap_or(Calibration::MinMax),
            percentile: self.percentile.unwrap_or(99.99),
            nbits: 8,
            symmetric: self.symmetric || is_weight,
            per_channel: self.per_channel.unwrap_or(true),
        }
    }

    fn settings(&self, model: &Model, edge: Edge) -> Result<Settings> {
        let defaults = self.defaults(model.graph.constant(edge.value).is_some());
        strategy::resolve(&self.strategies, model, edge, Self::NAME)
            .into_iter()
            .try_fold(defaults, Settings::with)
    }

    /// An encoding for every edge of the selection.
    fn calibrate(
        &self,
        bench: &Bench,
        selection: &Selection,
        samples: &[Sample],
    ) -> Result<FxHashMap<Edge, Encoding>> {
        let (model, graph) = (bench.model, &bench.model.graph);
        let settings = selection.edges.iter().map(|&edge| Ok((edge, self.settings(model, edge)?)));
        let mut settings = settings.collect::<Result<Vec<_>>>()?;
        settings.retain(|(_, settings)| settings.nbits != FLOAT);
        let computed = settings.iter().filter(|(edge, _)| graph.constant(edge.value).is_none());
        let needs_bins =
            computed.clone().any(|(_, settings)| settings.method != Calibration::MinMax);
        let sources: FxHashSet<_> =
            computed.map(|(edge, _)| selection.source(edge.value)).collect();
        let seen = observe(bench, &Vec::from_iter(sources), samples, needs_bins)?;
        let encode = |(edge, settings): (Edge, Settings)| {
            let Some(constant) = edges::constant(model, edge)? else {
                return Ok((
                    edge,
                    settings
                        .encode(std::slice::from_ref(&seen[&selection.source(edge.value)]), None),
                ));
            };
            let layer = model.layer_of(edge);
            let axis = layer.filter(|_| settings.per_channel).map(|layer| layer.filter_axis);
            let channels =
                axis.map_or_else(|| Ok(vec![constant.to_vec()?]), |axis| slices(&constant, axis))?;
            let histograms =
                channels.iter().map(|it| Histogram::of(it, settings.method != Calibration::MinMax));
            let histograms = histograms
                .collect::<Result<Vec<_>>>()
                .map_err(|it| it.context(model.name(edge)))?;
            let balanced = layer.is_some() && self.balanced.unwrap_or(true);
            Ok((edge, Encoding { balanced, ..settings.encode(&histograms, axis) }))
        };
        settings.into_iter().map(encode).collect()
    }
}

/// The numbers that values take on the samples: their ranges, and in a second pass their spread.
fn observe(
    bench: &Bench,
    values: &[ValueId],
    samples: &[Sample],
    with_bins: bool,
) -> Result<FxHashMap<ValueId, Histogram>> {
    let graph = &bench.model.graph;
    let session = bench.target.session(exposing(graph, values))?;
    let mut histograms = vec![Histogram::default(); values.len()];
    let passes = 1 + usize::from(with_bins);
    let mut progress = Progress::new("calibrating", passes * samples.len());
    for (pass, sample) in (0..passes).flat_map(|pass| samples.iter().map(move |it| (pass, it))) {
        for ((tensor, histogram), &value) in
            outputs(&session, sample)?.iter().zip(&mut histograms).zip(values)
        {
            let tensor = tensor.aligned()?;
            let numbers =
                if tensor.bytes().is_empty() { &[] } else { bytemuck::cast_slice(tensor.bytes()) };
            match pass {
                0 => histogram
                    .widen(numbers)
                    .map_err(|it| it.context(format_args!("`{}`", graph[value].name)))?,
                _ => histogram.count(numbers),
            }
        }
        progress.step();
    }
    Ok(values.iter().copied().zip(histograms).collect())
}

/// The plan that rounds the chosen edges. Those that it leaves alone say so.
fn decisions(
    all: &Selection,
    encodings: &FxHashMap<Edge, Encoding>,
    chosen: Selection,
) -> Vec<(Edge, Encoding)> {
    let chosen: FxHashSet<_> = chosen.edges.into_iter().collect();
    let decide = |&edge: &Edge| match encodings.get(&edge) {
        Some(encoding) if chosen.contains(&edge) => (edge, encoding.clone()),
        Some(encoding) => (edge, Encoding { nbits: FLOAT, ..encoding.clone() }),
        None => (edge, Encoding { nbits: FLOAT, ..Encoding::default() }),
    };
    all.edges.iter().map(decide).collect()
}

impl Tool for Quantise {
    const NAME: &str = "quantise";
    type Decision = Encoding;

    fn plan(&self) -> Option<&Path> {
        self.plan.as_deref()
    }

    fn validate(&self, bench: &Bench) -> Result<()> {
        ensure!(bench.model.layers().next().is_some(), "the model has no layer with f32 weights");
        let edges = Selection::new(bench.model, &FxHashSet::default()).edges;
        let keys = ["method", "percentile", "nbits", "symmetric", "per_channel"];
        strategy::validate(&self.strategies, bench.model, &edges, &keys)?;
        let mut strategies =
            [Strategy::default()].into_iter().chain(self.strategies.iter().cloned());
        strategies.try_for_each(|strategy| self.defaults(false).with(&strategy).map(drop))?;
        bench.validate_search(self.search)
    }

    fn decide(&self, bench: &Bench) -> Result<Decided<Encoding>> {
        let (model, samples) = (bench.model, bench.some_samples(self.samples));
        let all = Selection::new(model, &FxHashSet::default());
        let encodings = self.calibrate(bench, &all, &samples)?;
        // A layer whose weights stay in float does so as a whole.
        let floats = model.layers().filter(|layer| !encodings.contains_key(&layer.weights));
        let mut floats: FxHashSet<_> = floats.map(|layer| layer.node).collect();
        let plan =
            |floats: &FxHashSet<NodeId>| decisions(&all, &encodings, Selection::new(model, floats));
        if let Some(budget) = self.search {
            let build = |floats: &FxHashSet<NodeId>| apply::apply(model, &plan(floats));
            floats = search::float_layers(bench, &samples, budget, floats, &build)?;
        }
        Ok((plan(&floats), NamedTensors::new()))
    }

    fn apply(bench: &Bench, decisions: &[(Edge, Encoding)], _: &NamedTensors) -> Result<Graph> {
        apply::apply(bench.model, decisions)
    }
}
