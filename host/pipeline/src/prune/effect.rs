//! Ranks channels by what they add to the matrix products that read them, on the samples.
//!
//! A normalisation lets a transformer's filters have any size, so their own norms say little.

use rustc_hash::FxHashMap;
use tenon_plugin_api::{Result, ensure};

use super::channels::{Channel, Channels, Edit};
use crate::model::slices;
use crate::tool::Bench;
use crate::watch::watch;

/// For each class of channels that a product reads, its share of that product's result: its mean
/// square times the squares of the weights that read it.
pub fn effects(bench: &Bench, channels: &Channels) -> Result<FxHashMap<Channel, f64>> {
    let model = bench.model;
    let readers = channels.edits.iter().filter_map(|(id, edit)| match edit {
        Edit::Operand { along, consumes: true, .. } => Some((model.product(*id)?, &along.channels)),
        _ => None,
    });
    let readers: Vec<_> =
        readers.filter(|(_, read)| read.iter().any(|&it| channels.class(it).is_some())).collect();
    let mut powers: Vec<_> = readers
        .iter()
        .map(|&(layer, read)| (model.input(layer).value, vec![0f64; read.len()]))
        .collect();
    watch(bench, "ranking channels", &mut powers, |sums, numbers| {
        for row in numbers.chunks(sums.len()) {
            sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x).powi(2));
        }
        ensure!(sums.iter().all(|sum| sum.is_finite()), "it holds a NaN or an infinity");
        Ok(())
    })?;
    let mut effects = FxHashMap::default();
    for ((layer, read), (_, mut powers)) in readers.into_iter().zip(powers) {
        let weights = model.graph.constant(layer.weights.value).expect("a layer has weights");
        for (power, weights) in powers.iter_mut().zip(slices(weights, 1 - layer.filter_axis)?) {
            *power *= weights.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>();
        }
        let total = powers.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (&channel, power) in read.iter().zip(powers) {
            if let Some(class) = channels.class(channel) {
                *effects.entry(class).or_default() += power / total;
            }
        }
    }
    Ok(effects)
}
