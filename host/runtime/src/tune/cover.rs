//! Cuts a stage into parts that can change backends, and finds the cheapest way through them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Graph, Id};
use tenon_partition::Measurement;
use tenon_passes::specialize::last_uses;
use tenon_plugin_api::memory::Buffer;

use super::race::Entrant;
use crate::Result;
use crate::products::operations;

/// A boundary leaves one layout and enters another, each at a third of the speed of a plain copy.
const COPIES_IN_A_BOUNDARY: f64 = 6.;

pub struct Parts(Vec<Part>);

struct Part {
    /// Positions in the graph.
    nodes: Range<usize>,
    /// Its time in each entrant.
    ms: Vec<f64>,
    boundary_ms: f64,
}

impl Parts {
    /// A part ends where the fewest bytes cross between two products, unless some backend has fused
    /// the first into a later kernel.
    pub fn new(graph: &Graph, entrants: &[Entrant]) -> Result<Self> {
        let (nodes, crossing) = (graph.nodes(), crossing_bytes(graph));
        let products: Vec<_> =
            (0..nodes.len()).filter(|&at| operations(graph, &nodes[at]) > 0).collect();
        let has_kernel =
            |at: usize| entrants.iter().all(|it| it.node_ms.contains_key(nodes[at].name()));
        let narrowest = |pair: &[usize]| (pair[0]..pair[1]).rev().min_by_key(|&at| crossing[at]);
        let cuts = products.windows(2).filter(|pair| has_kernel(pair[0])).filter_map(narrowest);

        let ms_per_byte = COPIES_IN_A_BOUNDARY * copying_time()?;
        let (mut parts, mut start, mut counted) = (Vec::new(), 0, FxHashSet::default());
        for last in cuts.chain(nodes.len().checked_sub(1)) {
            let names = nodes[start..=last].iter().map(|node| node.name());
            let names: Vec<_> = names.filter(|&name| counted.insert(name)).collect();
            let time = |entrant: &Entrant| {
                names.iter().filter_map(|&name| entrant.node_ms.get(name)).sum()
            };
            let boundary_ms = crossing[last] as f64 * ms_per_byte;
            parts.push(Part {
                nodes: start..last + 1,
                ms: entrants.iter().map(time).collect(),
                boundary_ms,
            });
            start = last + 1;
        }
        Ok(Self(parts))
    }

    /// The entrant for each part on the cheapest path, with boundaries counted `caution` times.
    pub fn cheapest(&self, caution: f64) -> Vec<usize> {
        let count = self.0.first().map_or(0, |part| part.ms.len());
        let least =
            |costs: &[f64]| (0..count).min_by(|&a, &b| costs[a].total_cmp(&costs[b])).unwrap_or(0);
        let (mut costs, mut boundary, mut came_from) = (vec![0.; count], 0., Vec::new());
        for part in &self.0 {
            let best = least(&costs);
            let switched = costs[best] + caution * boundary;
            came_from.push(Vec::from_iter(
                (0..count).map(|own| if costs[own] <= switched { own } else { best }),
            ));
            costs = costs.iter().zip(&part.ms).map(|(cost, ms)| cost.min(switched) + ms).collect();
            boundary = part.boundary_ms;
        }
        let mut choice = least(&costs);
        let path = came_from.iter().rev().map(|earlier| {
            let before = earlier[choice];
            std::mem::replace(&mut choice, before)
        });
        path.collect::<Vec<_>>().into_iter().rev().collect()
    }

    pub fn preferences(
        &self,
        graph: &Graph,
        cover: &[usize],
        entrants: &[Entrant],
    ) -> BTreeMap<String, String> {
        let nodes = self.0.iter().zip(cover).flat_map(|(part, &choice)| {
            graph.nodes()[part.nodes.clone()]
                .iter()
                .map(move |node| (node.name().into(), entrants[choice].name.clone()))
        });
        nodes.collect()
    }

    pub fn measurements(
        &self,
        graph: &Graph,
        names: &[String],
        chosen: &BTreeMap<String, String>,
    ) -> Vec<Measurement> {
        let measurement = |part: &Part| {
            let [first, last] = [part.nodes.start, part.nodes.end - 1]
                .map(|at| graph.nodes()[at].name().to_string());
            let ms = names.iter().cloned().zip(part.ms.iter().copied()).collect();
            Measurement {
                chosen: chosen[&last].clone(),
                first,
                last,
                ms,
                boundary_ms: part.boundary_ms,
            }
        };
        self.0.iter().map(measurement).collect()
    }
}

/// For each position, the bytes that nodes up to it have computed and later ones still read.
fn crossing_bytes(graph: &Graph) -> Vec<usize> {
    let (last_uses, mut ending, mut live) =
        (last_uses(graph), FxHashMap::<usize, usize>::default(), 0);
    let after = graph.node_ids().map(|id| {
        for &output in graph[id].outputs.iter().filter(|&&output| last_uses[output] > id.index()) {
            live += graph.ty(output).byte_size();
            *ending.entry(last_uses[output]).or_default() += graph.ty(output).byte_size();
        }
        live -= ending.remove(&id.index()).unwrap_or(0);
        live
    });
    after.collect()
}

/// The milliseconds that copying a byte takes here, in a tensor of a usual size.
fn copying_time() -> Result<f64> {
    const BYTES: usize = 512 << 10;
    let (mut from, mut to) = (Buffer::zeroed(BYTES)?, Buffer::zeroed(BYTES)?);
    from.fill(1);
    let times = (0..8).map(|_| {
        let start = Instant::now();
        std::hint::black_box(&mut to).copy_from_slice(&from);
        start.elapsed()
    });
    Ok(times.min().unwrap_or_default().as_secs_f64() * 1e3 / BYTES as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detour_is_taken_only_if_it_pays_for_both_boundaries() {
        let part = |ms: [f64; 2]| Part { nodes: 0..1, ms: ms.into(), boundary_ms: 1. };
        let parts = Parts([[1., 9.], [5., 2.], [1., 9.], [3., 2.5]].map(part).into());
        assert_eq!(parts.cheapest(0.), [0, 1, 0, 1]);
        assert_eq!(parts.cheapest(1.), [0, 1, 0, 0]);
        assert_eq!(parts.cheapest(2.), [0, 0, 0, 0]);
    }
}
