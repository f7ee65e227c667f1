//! `partition` lifts matches into composites and regions into nested graphs.

use tenon_ir::{Graph, Id, Layout, Nest, NodeId};

use crate::policy::Policy;
use crate::unit::{Region, Unit};

/// Makes every node of the graph a region. An output that is an input, a constant or a repeat
/// stays in the outer graph, so no backend sees one.
pub(crate) fn lift_regions(graph: &mut Graph, regions: &[Region], policy: &Policy) {
    lift_matches(graph, regions.iter().flat_map(|region| &region.units), policy);
    let mut ids = (0..).map(NodeId::new);
    let group = |region: &Region| {
        let nest = Nest::Region(policy.name(region.target).into());
        (Some(nest), ids.by_ref().take(region.units.len()).collect())
    };
    graph.nest(regions.iter().map(group).collect());
    for (id, region) in graph.node_ids().zip(regions) {
        apply_views(graph, id, region);
    }
    for output in graph.outputs.clone() {
        graph[output].layout = Layout::plain();
    }
    graph.remove_unused_values();
}

/// Leaves one node for each unit: a match becomes a composite named `backend.pattern`.
pub(crate) fn lift_matches<'a>(
    graph: &mut Graph,
    units: impl Iterator<Item = &'a Unit>,
    policy: &Policy,
) {
    let group = |unit: &Unit| {
        let name = |pattern| format!("{}.{pattern}", policy.name(unit.target));
        (unit.pattern.as_ref().map(name).map(Nest::composite), unit.nodes.clone())
    };
    graph.nest(units.map(group).collect());
}

/// Gives the inputs of a region's body the layouts that its backend asked for.
fn apply_views(graph: &mut Graph, id: NodeId, region: &Region) {
    let node = &mut graph[id];
    let body = &mut node.bodies[0].graph;
    for (outer, inner) in node.inputs.iter().zip(body.inputs.clone()) {
        body[inner].layout = region.views.get(outer).cloned().unwrap_or_default();
    }
    for id in body.node_ids() {
        let layouts: Vec<_> = body[id].inputs.iter().map(|&v| body[v].layout.clone()).collect();
        if let Some(composite) = body[id].bodies.first_mut().map(|body| &mut body.graph) {
            for (input, layout) in composite.inputs.clone().into_iter().zip(layouts) {
                composite[input].layout = layout;
            }
        }
    }
}
