//! The tool that prunes: it ranks the channels of each group of layers, and removes the weakest.

mod apply;
mod channels;
mod effect;

use std::collections::BTreeMap;
use std::path::Path;

use tenon_formats::NamedTensors;
use tenon_ir::Graph;
use tenon_plugin_api::{Result, ensure};
use tenon_runtime::Progress;

use self::apply::{Gone, Kept, cut, mask, removed};
use self::channels::{Channel, Channels};
use crate::config::{Limits, Norm, Prune};
use crate::model::{Edge, Layer, Model, slices};
use crate::score::{distance, outputs};
use crate::strategy::{self, Strategy};
use crate::tool::{Bench, Decided, Judge, Tool};

/// A search lowers a group's density by this much at a time.
const STEP: f64 = 0.125;

/// Channels that the same layers make, so that they are ranked against each other.
struct Group {
    /// Their classes, the strongest first.
    ranked: Vec<Channel>,
    density: f64,
}

fn gone(groups: &[Group], densities: &[f64]) -> Gone {
    let weakest = |(group, density): (&Group, &f64)| {
        let kept = (group.ranked.len() as f64 * density).round().max(1.) as usize;
        group.ranked[kept..].to_vec()
    };
    groups.iter().zip(densities).flat_map(weakest).collect()
}

impl Prune {
    fn defaults(&self, model: &Model) -> (f64, Norm) {
        (
            self.density.unwrap_or(if self.search.is_some() { STEP } else { 0.5 }),
            self.method
                .unwrap_or_else(|| if model.is_transformer() { Norm::Effect } else { Norm::L1 }),
        )
    }

    fn with((density, norm): (f64, Norm), strategy: &Strategy) -> Result<(f64, Norm)> {
        let density = strategy.density.unwrap_or(density);
        ensure!(density > 0. && density <= 1., "`density` is above 0 and at most 1, not {density}");
        Ok((density, strategy.method()?.unwrap_or(norm)))
    }

    /// The strategies of a layer's weights apply first, and then those of its output.
    fn settings(&self, model: &Model, layer: Layer) -> Result<(f64, Norm)> {
        let of_weights = strategy::resolve(&self.strategies, model, layer.weights, Self::NAME);
        let leaving = model.edges_of(model.graph[layer.node].outputs[0]);
        let of_output = leaving
            .filter_map(|edge| strategy::of_output(&self.strategies, model, edge, Self::NAME));
        // A default for outputs must not undo what names this layer's weights.
        let (general, specific): (Vec<_>, Vec<_>) =
            of_weights.into_iter().chain(of_output).partition(|it| it.is_default());
        general.into_iter().chain(specific).try_fold(self.defaults(model), Self::with)
    }

    fn groups(&self, bench: &Bench, channels: &Channels) -> Result<Vec<Group>> {
        let settings = channels.sources.iter().map(|(layer, _)| self.settings(bench.model, *layer));
        let (model, settings) = (bench.model, settings.collect::<Result<Vec<_>>>()?);
        let effects = match settings.iter().any(|&(_, norm)| norm == Norm::Effect) {
            true => effect::effects(
                &Bench { samples: &bench.some_samples(self.samples), ..*bench },
                channels,
            )?,
            false => Default::default(),
        };
        let mut classes = BTreeMap::<Channel, (Vec<usize>, f64)>::new();
        for (source, (layer, own)) in channels.sources.iter().enumerate() {
            let norm = settings[source].1;
            let size = |filter: &Vec<f32>| match norm {
                Norm::L1 | Norm::Effect => filter.iter().map(|&it| f64::from(it.abs())).sum(),
                Norm::L2 => filter.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>().sqrt(),
            };
            let weights = model.graph.constant(layer.weights.value).expect("a layer has weights");
            // Channels that no product reads have no effect to go by.
            let effect =
                |&channel| channels.class(channel).map_or(Some(0.), |it| effects.get(&it).copied());
            let sizes: Vec<f64> = match own.iter().map(effect).collect() {
                Some(effects) if norm == Norm::Effect => effects,
                _ => slices(weights, layer.filter_axis)?.iter().map(size).collect(),
            };
            // Each layer has an equal say, whatever the scale of its weights.
            let total = sizes.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            for (class, size) in
                own.iter().zip(sizes).filter_map(|(&it, size)| Some((channels.class(it)?, size)))
            {
                let (sources, strength) = classes.entry(class).or_default();
                sources.push(source);
                *strength += size / total;
            }
        }
        let mut by_sources = BTreeMap::<_, Vec<_>>::new();
        classes.into_iter().for_each(|(class, (sources, strength))| {
            by_sources.entry(sources).or_default().push((strength, class))
        });
        let group = |(sources, mut members): (Vec<usize>, Vec<(f64, Channel)>)| {
            members.sort_by(|a, b| b.0.total_cmp(&a.0));
            let density = sources.iter().map(|&source| settings[source].0).fold(0., f64::max);
            Group { ranked: members.into_iter().map(|(_, class)| class).collect(), density }
        };
        Ok(by_sources.into_iter().map(group).collect())
    }

    /// Lowers densities round by round, the harmless ones first, for as long as the budget holds.
    fn search(
        &self,
        bench: &Bench,
        channels: &Channels,
        groups: &[Group],
        budget: Limits,
    ) -> Result<Vec<f64>> {
        let samples = bench.some_samples(self.samples);
        let judge = Judge::new(bench.target, &samples, budget)?;
        let score =
            |densities: &[f64]| judge.score(cut(bench.model, channels, &gone(groups, densities))?);
        let lowered = |densities: &[f64], at: usize| {
            let mut lowered = densities.to_vec();
            lowered[at] = (lowered[at] - STEP).max(groups[at].density);
            lowered
        };
        let mut densities = vec![1.; groups.len()];
        judge
            .allow(score(&densities)?)
            .map_err(|why| why.context("the search's budget is missed even unpruned"))?;
        let mut open: Vec<_> = (0..groups.len()).filter(|&at| groups[at].density < 1.).collect();
        while !open.is_empty() {
            let (mut harms, mut progress) =
                (Vec::new(), Progress::new("searching", 2 * open.len()));
            for at in open.drain(..) {
                harms.push((score(&lowered(&densities, at))?.noise, at));
                progress.step();
            }
            harms.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (_, at) in harms {
                let candidate = lowered(&densities, at);
                if judge.allow(score(&candidate)?).is_ok() {
                    densities = candidate;
                    open.extend((densities[at] > groups[at].density).then_some(at));
                }
                progress.step();
            }
        }
        Ok(densities)
    }
}

impl Tool for Prune {
    const NAME: &str = "prune";
    type Decision = Kept;

    fn plan(&self) -> Option<&Path> {
        self.plan.as_deref()
    }

    fn validate(&self, bench: &Bench) -> Result<()> {
        let (model, channels) = (bench.model, Channels::follow(bench.model));
        let mut sources = channels.sources.iter();
        let can_shrink = sources.any(|(_, own)| own.iter().any(|&it| channels.class(it).is_some()));
        ensure!(can_shrink, "no layer of the model has channels that can be removed");
        let edges = |(layer, _): &(Layer, _)| {
            model.edges_of(model.graph[layer.node].outputs[0]).chain([layer.weights])
        };
        let edges: Vec<_> = channels.sources.iter().flat_map(edges).collect();
        strategy::validate(&self.strategies, model, &edges, &["density", "method"])?;
        ensure!(
            self.strategies.iter().all(Strategy::is_for_weights_or_outputs),
            "pruning applies to weights and outputs"
        );
        let mut strategies =
            [Strategy::default()].into_iter().chain(self.strategies.iter().cloned());
        strategies
            .try_for_each(|strategy| Self::with(self.defaults(model), &strategy).map(drop))?;
        bench.validate_search(self.search)
    }

    fn decide(&self, bench: &Bench) -> Result<Decided<Kept>> {
        let channels = Channels::follow(bench.model);
        let groups = self.groups(bench, &channels)?;
        let densities = match self.search {
            Some(budget) => self.search(bench, &channels, &groups, budget)?,
            None => groups.iter().map(|group| group.density).collect(),
        };
        let gone = gone(&groups, &densities);
        let stays = |channel| channels.class(channel).is_none_or(|class| !gone.contains(&class));
        let decide = |(layer, own): &(Layer, Vec<Channel>)| {
            (
                layer.weights,
                Kept { keep: (0..own.len()).filter(|&index| stays(own[index])).collect() },
            )
        };
        Ok((channels.sources.iter().map(decide).collect(), NamedTensors::new()))
    }

    fn apply(bench: &Bench, decisions: &[(Edge, Kept)], _: &NamedTensors) -> Result<Graph> {
        let (model, channels) = (bench.model, Channels::follow(bench.model));
        let gone = removed(model, &channels, decisions)?;
        let pruned = cut(model, &channels, &gone)?;
        // A model may use a number of channels in ways that following them does not see.
        let run = |graph| outputs(&bench.target.session(graph)?, &bench.samples[0]);
        let (got, expected) = (run(pruned.clone())?, run(mask(model, &channels, &gone)?)?);
        let agree = got
            .iter()
            .zip(&expected)
            .all(|(a, b)| distance(a, b).is_some_and(|error| error < 1e-2));
        ensure!(agree, "the model depends on how many channels it has, so they cannot be removed");
        Ok(pruned)
    }
}
