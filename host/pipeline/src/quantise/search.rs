//! Finds the layers that must stay in float for a model to keep a budget.

use rustc_hash::FxHashSet;
use tenon_ir::{Graph, NodeId};
use tenon_plugin_api::Result;
use tenon_runtime::Progress;

use crate::config::Limits;
use crate::dataset::Sample;
use crate::tool::{Bench, Judge};

type Layers = FxHashSet<NodeId>;

/// Ranks the layers by the noise that each makes alone for a multiply-add, and keeps the fewest of
/// the worst in float. `build` gives the model in which some layers are float, as `fixed` always are.
pub fn float_layers(
    bench: &Bench,
    samples: &[Sample],
    budget: Limits,
    fixed: Layers,
    build: &dyn Fn(&Layers) -> Result<Graph>,
) -> Result<Layers> {
    let (model, judge) = (bench.model, Judge::new(bench.target, samples, budget)?);
    let score = |floats: &Layers| judge.score(build(floats)?);
    if judge.allow(score(&fixed)?).is_ok() {
        return Ok(fixed);
    }
    let all: Layers = model.layers().map(|layer| layer.node).collect();
    judge
        .allow(score(&all)?)
        .map_err(|why| why.context("the search's budget is missed even in float"))?;

    let free: Vec<_> =
        model.layers().map(|layer| layer.node).filter(|id| !fixed.contains(id)).collect();
    let (mut ranked, mut progress) = (Vec::new(), Progress::new("ranking layers", free.len()));
    for id in free {
        let others = all.iter().copied().filter(|&other| other != id).collect();
        ranked.push((
            score(&others)?.noise / model.multiply_adds(&model.graph[id]).max(1) as f64,
            id,
        ));
        progress.step();
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let worst =
        |count: usize| ranked[..count].iter().map(|it| it.1).chain(fixed.iter().copied()).collect();
    // `enough` has always been seen to keep the budget, so the answer does even if error is not monotonic.
    let (mut too_few, mut enough) = (0, ranked.len());
    while enough - too_few > 1 {
        let middle = (too_few + enough) / 2;
        *(if judge.allow(score(&worst(middle))?).is_ok() { &mut enough } else { &mut too_few }) =
            middle;
    }
    tracing::info!("  {enough} of {} layers stay in float", ranked.len());
    Ok(worst(enough))
}
