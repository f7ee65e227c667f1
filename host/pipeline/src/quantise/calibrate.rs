//! The modes `static` and `dynamic`, in which layers multiply integers.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_formats::NamedTensors;
use tenon_ir::{NodeId, ValueId};
use tenon_plugin_api::{Result, ensure};

use super::edges::{Selection, constant};
use super::encoding::{Encoding, FLOAT, short_scale};
use super::histogram::Histogram;
use super::search::{Candidate, Spared, spare};
use super::settings::Settings;
use super::smoothing::{self, Factors};
use super::{tables, weights, write};
use crate::config::{Calibration, Mode, Quantise};
use crate::model::{Edge, Model, slices};
use crate::parallel::in_parallel;
use crate::tool::Bench;
use crate::watch::watch;

type Encodings = FxHashMap<Edge, Encoding>;

/// ONNX Runtime adds two neighbouring products of a u8 and an i8 in 16 bits on processors without
/// VNNI. That cannot saturate if the two weights sum to 128 at most, rounding included.
const PAIR_LIMIT: f32 = 126.;

/// How many times smaller smoothing must make a product's noise. It takes time in every run, and
/// dynamic ranges need it less, so they get it only for a large gain unless the table asks.
const SMALL_GAIN: f32 = 1.5;
const LARGE_GAIN: f32 = 8.;

fn select(table: &Quantise, model: &Model, floats: &FxHashSet<NodeId>) -> Selection {
    let mut selection = match table.rounds_outputs(model) {
        true => Selection::new(model, floats),
        false => Selection::of_layers(model, floats),
    };
    let lookups =
        model.embeddings().filter(|it| !it.consumer.is_some_and(|id| floats.contains(&id)));
    selection.edges.extend(lookups);
    selection
}

/// All that the mode may quantise.
pub fn edges(table: &Quantise, model: &Model) -> Vec<Edge> {
    select(table, model, &FxHashSet::default()).edges
}

pub fn decide(table: &Quantise, bench: &Bench, mode: Mode) -> Result<Vec<(Edge, Encoding)>> {
    let (model, all) = (bench.model, select(table, bench.model, &FxHashSet::default()));
    let encodings = calibrate(table, bench, mode, &all)?;
    // A layer whose weights stay in float does so as a whole.
    let (free, fixed): (Vec<_>, Vec<_>) =
        weights::edges(model).into_iter().partition(|edge| encodings.contains_key(edge));
    let plan = |spared: &Spared| {
        let floats = fixed.iter().filter_map(|edge| edge.consumer).chain(spared.iter().copied());
        decisions(&all, &encodings, select(table, model, &floats.collect()))
    };
    let Some(budget) = table.search else { return Ok(plan(&Spared::default())) };
    let candidate = |edge: &Edge| {
        let node = edge.consumer?;
        // A table's cost is its size, which is a product's for one row.
        let size = model.elements(edge.value) as u64;
        Some(Candidate { node, cost: model.multiply_adds(&model.graph[node]).max(size) })
    };
    let candidates: Vec<_> = free.iter().filter_map(candidate).collect();
    let build = |spared: &Spared| write::apply(model, &plan(spared), &NamedTensors::new());
    Ok(plan(&spare(bench, budget, &candidates, "in float", &build)?))
}

/// An encoding for every edge of the selection that no strategy leaves in float.
fn calibrate(table: &Quantise, bench: &Bench, mode: Mode, all: &Selection) -> Result<Encodings> {
    let (model, graph) = (bench.model, &bench.model.graph);
    let settings = all.edges.iter().map(|&edge| Ok((edge, table.settings(model, edge)?)));
    let mut settings = settings.collect::<Result<Vec<_>>>()?;
    settings.retain(|(_, settings)| settings.nbits != FLOAT);
    let quantised = settings.iter().map(|it| it.0).collect();
    let factors = match (table.smooth, mode) {
        (None, _) if !model.is_transformer() => Factors::default(),
        (Some(false), _) => Factors::default(),
        (None, Mode::Dynamic) => smoothing::choose(bench, &quantised, LARGE_GAIN)?,
        _ => smoothing::choose(bench, &quantised, SMALL_GAIN)?,
    };
    let (constants, computed): (Vec<_>, Vec<_>) =
        settings.into_iter().partition(|(edge, _)| graph.constant(edge.value).is_some());

    let seen = if mode == Mode::Static {
        observe(bench, all, &computed, &factors)?
    } else {
        FxHashMap::default()
    };
    // Runtimes multiply in float what has no rounded result, unless it is written with integers.
    // TensorRT, which `symmetric` is for, and distilling take only `DequantizeLinear`.
    let is_integer = !table.rounds_outputs(model) && !table.is_trained;
    let mut encodings = Encodings::default();
    for (edge, settings) in computed {
        let encoding = match seen.get(&all.source(edge.value)) {
            Some(histogram) => {
                let encoding = settings.encode(std::slice::from_ref(histogram), None);
                let weights = edge.consumer.and_then(|id| model.product(id)).map(|it| it.weights);
                let is_symmetric = |it: &(Edge, Settings)| Some(it.0) == weights && it.1.symmetric;
                let integer = is_integer && !encoding.signed && encoding.nbits == 8;
                Encoding { integer: integer && constants.iter().any(is_symmetric), ..encoding }
            }
            None => Encoding { nbits: 8, dynamic: true, ..Encoding::default() },
        };
        let smoothing = factors.get(&edge.value).cloned().unwrap_or_default();
        encodings.insert(edge, Encoding { smoothing, ..encoding });
    }
    let of_constants = in_parallel(bench.services, constants, |(edge, settings)| {
        let layer = model.layer_of(edge);
        let input = layer.and_then(|layer| encodings.get(&model.input(layer)));
        let smoothing = input.map_or(&[][..], |input| &input.smoothing);
        let encode = || {
            let weights = constant(model, edge, smoothing)?.expect("it is a constant");
            let Some(layer) = layer else { return tables::encode(settings, &weights) };
            let axis = settings.per_channel.then_some(layer.filter_axis);
            let mut encoding = settings.encode_constant(&weights, axis)?;
            encoding.balanced = table.balanced.unwrap_or(true);
            if input.is_some_and(|input| input.dynamic || input.integer) {
                ensure!(encoding.signed, "dynamic products need symmetric weights");
                limit_pairs(&mut encoding, &slices(&weights, layer.filter_axis)?);
            }
            Ok(encoding)
        };
        Ok((edge, encode().map_err(|why| why.context(model.name(edge)))?))
    });
    encodings.extend(of_constants.into_iter().collect::<Result<Vec<_>>>()?);
    tables::tie(model, &mut encodings);
    Ok(encodings)
}

/// Widens the scales until no two neighbouring weights of a filter pass [`PAIR_LIMIT`].
fn limit_pairs(encoding: &mut Encoding, filters: &[Vec<f32>]) {
    let count = encoding.scale.len();
    for (index, filter) in filters.iter().enumerate() {
        let sums = filter.chunks(2).map(|pair| pair.iter().sum::<f32>().abs());
        let scale = &mut encoding.scale[index % count];
        *scale = scale.max(sums.fold(0., f32::max) / PAIR_LIMIT);
    }
    encoding.scale.iter_mut().for_each(|scale| *scale = short_scale(*scale));
}

/// The numbers that values take once smoothed: their ranges, and in a second pass their spread.
fn observe(
    bench: &Bench,
    selection: &Selection,
    edges: &[(Edge, Settings)],
    factors: &Factors,
) -> Result<FxHashMap<ValueId, Histogram>> {
    let sources: FxHashSet<_> =
        edges.iter().map(|(edge, _)| selection.source(edge.value)).collect();
    let observer = |value| (value, (Histogram::default(), factors.get(&value)));
    let mut observers: Vec<_> = sources.into_iter().map(observer).collect();
    watch(bench, "calibrating", &mut observers, |(histogram, factors), numbers| {
        histogram.widen(&smoothing::divided(numbers, *factors))
    })?;
    if edges.iter().any(|(_, settings)| settings.method != Calibration::MinMax) {
        watch(bench, "counting", &mut observers, |(histogram, factors), numbers| {
            histogram.count(&smoothing::divided(numbers, *factors));
            Ok(())
        })?;
    }
    Ok(observers.into_iter().map(|(value, (histogram, _))| (value, histogram)).collect())
}

/// The plan that rounds the chosen edges. Those that it leaves alone say so.
fn decisions(all: &Selection, encodings: &Encodings, chosen: Selection) -> Vec<(Edge, Encoding)> {
    let chosen: FxHashSet<_> = chosen.edges.into_iter().collect();
    let decide = |&edge: &Edge| match encodings.get(&edge) {
        Some(encoding) if chosen.contains(&edge) => (edge, encoding.clone()),
        Some(it) if it.smoothing.is_empty() => (edge, Encoding { nbits: FLOAT, ..it.clone() }),
        _ => (edge, Encoding::float()),
    };
    all.edges.iter().map(decide).collect()
}
