//! Moves outliers from a product's input into its weights, as SmoothQuant does.
//!
//! A few channels of a transformer's activations are far larger than the rest, and leave those few
//! steps. Dividing a channel by a factor, and multiplying its weights by it, changes no result.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::ValueId;
use tenon_plugin_api::{Result, ensure};

use crate::model::{Edge, Layer, Model, slices};
use crate::parallel::in_parallel;
use crate::sharing::{are_equal, has_tied_table};
use crate::tool::Bench;
use crate::watch::watch;

/// For some values, the factor of each index along their last axis.
pub type Factors = FxHashMap<ValueId, Vec<f32>>;

/// The powers of a channel's excess that are tried as its factor.
const STRENGTHS: [f32; 4] = [0.25, 0.5, 0.75, 1.];

/// What the samples show of one channel.
#[derive(Clone, Copy, Default)]
struct Channel {
    low: f32,
    high: f32,
    squares: f32,
}

impl Channel {
    fn reach(self) -> f32 {
        self.high.max(-self.low)
    }
}

/// The factors of the values whose noise they make `least_gain` times smaller, if these edges are
/// quantised.
pub fn choose(bench: &Bench, quantised: &FxHashSet<Edge>, least_gain: f32) -> Result<Factors> {
    let model = bench.model;
    let inputs: FxHashSet<_> = model.layers().map(|layer| model.input(layer).value).collect();
    let readers: FxHashMap<_, _> =
        inputs.into_iter().filter_map(|x| Some((x, readers(model, x, quantised)?))).collect();
    let observer = |&x: &ValueId| {
        let width = model.shape(x).last().copied().unwrap_or(1);
        (x, (vec![Channel::default(); width], 0))
    };
    let mut observers: Vec<_> = readers.keys().map(observer).collect();
    watch(bench, "finding outliers", &mut observers, |(channels, rows), numbers| {
        ensure!(numbers.iter().all(|x| x.is_finite()), "it holds a NaN or an infinity");
        for row in numbers.chunks(channels.len()) {
            for (channel, &x) in channels.iter_mut().zip(row) {
                let Channel { low, high, squares } = *channel;
                *channel = Channel { low: low.min(x), high: high.max(x), squares: squares + x * x };
            }
            *rows += 1;
        }
        Ok(())
    })?;
    let chosen = in_parallel(bench.services, observers, |(x, (channels, rows))| {
        let filters = readers[&x].iter().map(|layer: &Layer| {
            slices(model.graph.constant(layer.weights.value).expect("weights"), layer.filter_axis)
        });
        let filters = filters.collect::<Result<Vec<_>>>()?.concat();
        Ok(best(&channels, rows, &filters, least_gain).map(|factors| (x, factors)))
    });
    let factors: Factors =
        chosen.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
    tracing::info!("  {} of {} inputs are smoothed", factors.len(), readers.len());
    Ok(factors)
}

/// The products that read a value, unless anything else has it in integers, or has their weights.
fn readers(model: &Model, x: ValueId, quantised: &FxHashSet<Edge>) -> Option<Vec<Layer>> {
    let graph = &model.graph;
    let product = |edge: Edge| {
        let layer = model.product(edge.consumer?).filter(|&layer| model.input(layer) == edge)?;
        let is_own = model.edges_of(layer.weights.value).count() == 1
            && model.layers().filter(|it| are_equal(model, it.weights, layer.weights)).count() == 1
            && !has_tied_table(model, layer);
        (is_own && quantised.contains(&layer.weights)).then_some(layer)
    };
    let edges = model.edges_of(x).filter(|edge| quantised.contains(edge));
    let layers = edges.map(product).collect::<Option<Vec<_>>>()?;
    (!layers.is_empty() && graph.constant(x).is_none() && !is_rounded(model, x, quantised))
        .then_some(layers)
}

/// Whether an integer operator would compute a value, so that dividing it would split two of them.
fn is_rounded(model: &Model, mut value: ValueId, quantised: &FxHashSet<Edge>) -> bool {
    let graph = &model.graph;
    // A clamp or a bias belongs to the layer before it.
    while let Some(id) = graph.producer(value) {
        let (node, consumer) = (&graph[id], Some(id));
        let mut data =
            node.inputs.iter().filter(|&&it| model.is_f32(it) && graph.constant(it).is_none());
        if data.clone().all(|&value| quantised.contains(&Edge { value, consumer })) {
            return true;
        }
        match (&*node.op, data.next(), data.next()) {
            ("Relu" | "Clip" | "Add", Some(&x), None) => value = x,
            _ => break,
        }
    }
    false
}

fn best(
    channels: &[Channel],
    rows: usize,
    filters: &[Vec<f32>],
    least_gain: f32,
) -> Option<Vec<f32>> {
    let mut reaches: Vec<_> = channels.iter().map(|it| it.reach()).collect();
    reaches.sort_by(f32::total_cmp);
    // A channel that is quiet in the samples is never magnified, since other data may wake it.
    let usual = Some(reaches[reaches.len() / 2]).filter(|it| it.is_normal())?;
    let factors = |strength: f32| -> Vec<f32> {
        channels.iter().map(|it| (it.reach() / usual).max(1.).powf(strength)).collect()
    };
    let noise = |factors: &[f32]| noise(channels, rows, filters, factors);
    let trials = STRENGTHS.map(factors).map(|factors| (noise(&factors), factors));
    let (least, chosen) = trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    (least * least_gain < noise(&factors(0.))).then_some(chosen)
}

/// How much squared error rounding adds to a row of the result, up to a constant factor.
fn noise(channels: &[Channel], rows: usize, filters: &[Vec<f32>], factors: &[f32]) -> f32 {
    let (mut low, mut high, mut input_power) = (0f32, 0f32, 0.);
    for (channel, factor) in channels.iter().zip(factors) {
        (low, high) = (low.min(channel.low / factor), high.max(channel.high / factor));
        input_power += channel.squares / rows as f32 / factor.powi(2);
    }
    let (mut weight_power, mut weight_steps) = (0., 0.);
    for filter in filters {
        let (mut reach, mut power) = (0f32, 0.);
        for (weight, factor) in filter.iter().zip(factors) {
            let weight = (weight * factor).abs();
            (reach, power) = (reach.max(weight), power + weight * weight);
        }
        (weight_power, weight_steps) = (weight_power + power, weight_steps + (2. * reach).powi(2));
    }
    (high - low).powi(2) * weight_power + weight_steps * input_power
}

/// Rows of numbers as smoothing leaves them.
pub fn divided<'a>(numbers: &'a [f32], factors: Option<&Vec<f32>>) -> Cow<'a, [f32]> {
    let Some(factors) = factors else { return numbers.into() };
    numbers.iter().zip(factors.iter().cycle()).map(|(x, factor)| x / factor).collect()
}
