//! Runs the placement passes in order, and hands the results of each to the next.

use std::sync::Arc;

use tenon_ir::{Graph, Node};
use tenon_manager::Backend;
use tenon_passes::PassContext;
use tenon_passes::quant::{CANONICALIZE, is_quantized};
use tenon_plugin_api::abi::DLDevice;

use crate::abi::view;
use crate::annotate::{Declined, DeclinedPattern, annotate, declined_patterns};
use crate::answers::Answers;
use crate::bans::Bans;
use crate::decompose::{NodeTables, Obstacles, add_obstacles, decompose};
use crate::error::{Error, Result};
use crate::flatten::flatten;
use crate::layout::infer_layout;
use crate::lift::{lift_matches, lift_regions};
use crate::merge::{Merged, merge_regions};
use crate::patterns::match_patterns;
use crate::place::{declined, place};
use crate::policy::{Policy, Target};
use crate::rewrites::rewrite;
use crate::show::{earlier_targets, show_candidates, show_cover, show_matches};
use crate::unit::{Region, places};

/// The placement passes, in order. Each needs those before it.
pub const PASSES: &[&str] = &[
    "backend-rewrites",
    CANONICALIZE,
    "decompose",
    "match-patterns",
    "annotate-target",
    "place",
    "merge-regions",
    "infer-layout",
    "partition",
];

/// The passes without which there is no plan.
const REQUIRED: [&str; 3] = ["annotate-target", "place", "partition"];

/// A graph that is split between backends.
#[derive(Clone, Debug)]
pub struct Partitioned {
    /// Every node is a [region](tenon_ir::Node::REGION), in an order that can be run.
    ///
    /// A region's constants are in its body, and its outputs are computed and distinct. The outer
    /// inputs and outputs are plain. A body's input or output may have another layout than the
    /// outer value, but then both are the [same memory](tenon_ir::Layout::same_memory); a backend
    /// is owed the body's. A `reference` region is all plain, and has no composites.
    pub graph: Graph,
    /// The memory that each region works in.
    pub memories: Vec<DLDevice>,
    /// Why nodes are not on the other backends.
    pub declined: Vec<Declined>,
    /// Why matches are not taken whole.
    pub declined_patterns: Vec<DeclinedPattern>,
    /// If a size is free, what the backends must say again for each of its values.
    pub answers: Option<Arc<Answers>>,
}

/// What the last pass gives besides the graph.
#[derive(Default)]
struct Findings {
    declined: Vec<Declined>,
    declined_patterns: Vec<DeclinedPattern>,
    answers: Option<Answers>,
}

/// Splits a graph in normal form, with no control flow, between the policy's backends.
pub fn partition(
    mut graph: Graph,
    policy: &Policy,
    bans: &Bans,
    cx: &PassContext,
) -> Result<Partitioned> {
    let Findings { declined, declined_patterns, answers } =
        run_until("partition", &mut graph, Grouping::Connected, policy, bans, cx)?;
    let target = |region: &Node| policy.target(&region.region_backend()?);
    let memories =
        graph.nodes().iter().map(|it| policy.memory(target(it).unwrap_or(Target::REFERENCE)));
    let memories = memories.collect::<Result<_>>()?;
    Ok(Partitioned { graph, memories, declined, declined_patterns, answers: answers.map(Arc::new) })
}

/// Gives a whole graph to one backend, as one region even if its parts are not connected.
pub fn as_one_region(mut graph: Graph, backend: &Backend, cx: &PassContext) -> Result<Graph> {
    let backends = vec![backend.clone()];
    let policy = &Policy { backends, strict: true, stands_alone: true, ..Policy::default() };
    match run_until("partition", &mut graph, Grouping::OneRegion, policy, &Bans::default(), cx) {
        Err(Error::Strict(nodes)) => Err(Error::NotWhole { backend: backend.name().into(), nodes }),
        result => result.map(|_| graph),
    }
}

/// Runs the named [`PASSES`] and those that they need, and gives a graph that shows the result
/// of the last.
pub fn run_passes(
    mut graph: Graph,
    passes: &[&str],
    policy: &Policy,
    cx: &PassContext,
) -> Result<Graph> {
    if let Some(unknown) = passes.iter().find(|pass| !PASSES.contains(pass)) {
        return Err(Error::UnknownPass { pass: unknown.to_string(), known: PASSES.join(", ") });
    }
    if let Some(last) = PASSES.iter().rfind(|pass| passes.contains(pass)) {
        run_until(last, &mut graph, Grouping::Connected, policy, &Bans::default(), cx)?;
    }
    Ok(graph)
}

/// Which of a backend's nodes share a region.
#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    /// Neighbours, as far as `merge-regions` can join them.
    Connected,
    /// All of them. The policy must leave no node to another backend.
    OneRegion,
}

/// Runs the passes up to `last`. Only `partition` has findings.
fn run_until(
    last: &str,
    graph: &mut Graph,
    grouping: Grouping,
    policy: &Policy,
    bans: &Bans,
    cx: &PassContext,
) -> Result<Findings> {
    policy.check_rules()?;
    if let Some(pass) = REQUIRED.into_iter().find(|pass| !cx.is_enabled(pass)) {
        return Err(Error::Required(pass));
    }
    let earlier = earlier_targets(graph);
    let (mut pins, mut rewritten) = (flatten(graph, policy, bans, cx), None);
    if cx.is_enabled("backend-rewrites") {
        (pins, rewritten) = cx.instrument("backend-rewrites", graph, |graph| {
            rewrite(graph, pins, policy, bans, cx)
        })?;
    }
    if last == "backend-rewrites" {
        return Ok(Findings::default());
    }

    let mut tables = NodeTables { pins, obstacles: Obstacles::default() };
    for (pass, quantized) in [(CANONICALIZE, true), ("decompose", false)] {
        if cx.is_enabled(pass) {
            let chosen = |node: &Node| is_quantized(node) == quantized;
            tables = cx.instrument(pass, graph, |graph| {
                decompose(graph, &chosen, tables, policy, bans, cx)
            })?;
        }
        if last == pass {
            return Ok(Findings::default());
        }
    }
    let NodeTables { pins, obstacles } = tables;

    let matches =
        cx.instrument("match-patterns", graph, |graph| match_patterns(graph, policy, cx))?;
    if last == "match-patterns" {
        show_matches(graph, &matches, policy);
        return Ok(Findings::default());
    }

    let view = view(graph)?;
    let mut annotations = cx.instrument("annotate-target", graph, |graph| {
        annotate(graph, &view, &pins, matches, policy, bans)
    })?;
    add_obstacles(&mut annotations, &obstacles);
    if last == "annotate-target" {
        show_candidates(graph, &annotations.candidates, &earlier, policy);
        return Ok(Findings::default());
    }

    let units = cx.instrument("place", graph, |graph| place(graph, &annotations, &pins, policy))?;
    if last == "place" {
        show_cover(graph, &units, policy);
        return Ok(Findings::default());
    }

    let merged = if grouping == Grouping::OneRegion && !units.is_empty() {
        Merged { regions: vec![Region::new(units)], annotations }
    } else if cx.is_enabled("merge-regions") {
        cx.instrument("merge-regions", graph, |graph| {
            merge_regions(graph, units, annotations, pins, policy)
        })?
    } else {
        let regions = units.into_iter().map(|unit| Region::new(vec![unit])).collect();
        Merged { regions, annotations }
    };
    let Merged { mut regions, annotations } = merged;
    let places = places(regions.iter().flat_map(|region| &region.units));
    let declined_patterns = declined_patterns(graph, &annotations, &places, policy);
    let declined = declined(graph, annotations, &places, policy);
    let is_free = graph.nodes().iter().any(|node| graph.has_free_sizes(node));
    let mut answers = (is_free || rewritten.is_some())
        .then(|| Answers::new(graph, &view, &regions, policy, rewritten));

    if last != "merge-regions" && cx.is_enabled("infer-layout") {
        let wishes;
        (regions, wishes) = cx.instrument("infer-layout", graph, |graph| {
            infer_layout(graph, view, regions, policy)
        })?;
        if let Some(answers) = &mut answers {
            answers.add_wishes(wishes);
        }
    }
    if last == "infer-layout" {
        lift_matches(graph, regions.iter().flat_map(|region| &region.units), policy);
        return Ok(Findings::default());
    }

    cx.instrument("partition", graph, |graph| {
        lift_regions(graph, &regions, policy);
        Ok(Findings { declined, declined_patterns, answers })
    })
}
