//! Finds the layers that must be spared the coarsest rounding for a model to keep a budget.

use rustc_hash::FxHashSet;
use tenon_ir::{Graph, NodeId};
use tenon_plugin_api::Result;
use tenon_runtime::Progress;

use crate::config::Limits;
use crate::tool::{Bench, Judge};

/// Ranking builds a model for each layer, and needs only the order of their noise.
const RANKING_SAMPLES: usize = 32;

pub type Spared = FxHashSet<NodeId>;

/// A layer that may be spared, and the work or the size that sparing it costs.
pub struct Candidate {
    pub node: NodeId,
    pub cost: u64,
}

/// Ranks the layers by the noise that each makes alone for its cost, and spares the fewest of the
/// worst. `build` gives the model in which some are spared, and `how` says what they are then.
pub fn spare(
    bench: &Bench,
    budget: Limits,
    candidates: &[Candidate],
    how: &str,
    build: &dyn Fn(&Spared) -> Result<Graph>,
) -> Result<Spared> {
    let judge = Judge::new(bench.target, bench.samples, budget)?;
    let score = |spared: &Spared| judge.score(build(spared)?);
    if judge.allow(score(&Spared::default())?).is_ok() {
        return Ok(Spared::default());
    }
    let all: Spared = candidates.iter().map(|it| it.node).collect();
    judge
        .allow(score(&all)?)
        .map_err(|why| why.context(format_args!("the search's budget is missed even {how}")))?;

    let floor = judge.noise(build(&all)?, RANKING_SAMPLES)?;
    let (mut ranked, mut progress) = (Vec::new(), Progress::new("ranking layers", all.len()));
    for &Candidate { node, cost } in candidates {
        let others = all.iter().copied().filter(|&other| other != node).collect();
        let noise = judge.noise(build(&others)?, RANKING_SAMPLES)? - floor;
        ranked.push((noise / cost.max(1) as f64, node));
        progress.step();
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let worst = |count: usize| ranked[..count].iter().map(|it| it.1).collect();
    // `enough` has always been seen to keep the budget, so the answer does even if error is not monotonic.
    let (mut too_few, mut enough) = (0, ranked.len());
    while enough - too_few > 1 {
        let middle = (too_few + enough) / 2;
        *(if judge.allow(score(&worst(middle))?).is_ok() { &mut enough } else { &mut too_few }) =
            middle;
    }
    tracing::info!("  {enough} of {} layers stay {how}", ranked.len());
    Ok(worst(enough))
}
