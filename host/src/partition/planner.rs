//! Runs the placement passes in order.

use tenon_ir::{Graph, Node};

use super::abi::view;
use super::annotate::{Annotations, Declined};
use super::decompose::Obstacles;
use super::merge::Region;
use super::place::places;
use super::show::earlier_targets;
use super::{Bans, Error, Policy, Result};
use crate::passes::PassContext;
use crate::passes::quant::{CANONICALIZE, is_quantized};
use crate::plugins::Backend;

/// The placement passes, in order. Each needs those before it.
pub const PASSES: &[&str] = &[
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
    /// Why nodes are not on the other backends.
    pub declined: Vec<Declined>,
}

/// Splits a graph in normal form, with no control flow, between the policy's backends.
pub fn partition(
    mut graph: Graph,
    policy: &Policy,
    bans: &Bans,
    cx: &PassContext,
) -> Result<Partitioned> {
    let declined = Planner { policy, bans, cx, one_region: false }.run(&mut graph, "partition")?;
    Ok(Partitioned { graph, declined })
}

/// Gives a whole graph to one backend, as one region even if its parts are not connected.
pub fn as_one_region(mut graph: Graph, backend: &Backend, cx: &PassContext) -> Result<Graph> {
    let policy = &Policy { backends: vec![backend.clone()], strict: true, ..Policy::default() };
    let planner = Planner { policy, bans: &Bans::default(), cx, one_region: true };
    match planner.run(&mut graph, "partition") {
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
        return Err(Error::UnknownPass(unknown.to_string()));
    }
    if let Some(last) = PASSES.iter().rfind(|pass| passes.contains(pass)) {
        Planner { policy, bans: &Bans::default(), cx, one_region: false }.run(&mut graph, last)?;
    }
    Ok(graph)
}

/// What every pass may consult. Each pass is a method, in a file of its own.
pub(super) struct Planner<'a> {
    pub policy: &'a Policy,
    pub bans: &'a Bans,
    pub cx: &'a PassContext,
    one_region: bool,
}

impl Planner<'_> {
    /// Runs the passes up to `last`. Only `partition` gives the reasons for declining.
    fn run(&self, graph: &mut Graph, last: &str) -> Result<Vec<Declined>> {
        self.policy.check_rules()?;
        if let Some(pass) = REQUIRED.into_iter().find(|pass| !self.cx.is_enabled(pass)) {
            return Err(Error::Required(pass));
        }
        let earlier = earlier_targets(graph);
        let mut pins = self.flatten(graph);
        let mut obstacles = Obstacles::default();
        for (pass, quantized) in [(CANONICALIZE, true), ("decompose", false)] {
            let chosen = |node: &Node| is_quantized(node) == quantized;
            self.optional(pass, graph, |it| {
                self.decompose(it, &chosen, &mut pins, &mut obstacles)
            })?;
            if last == pass {
                return Ok(Vec::new());
            }
        }

        let matches = self.pass("match-patterns", graph, |graph| self.match_patterns(graph))?;
        if last == "match-patterns" {
            self.show_matches(graph, &matches);
            return Ok(Vec::new());
        }

        let view = view(graph)?;
        let mut annotations =
            self.pass("annotate-target", graph, |it| self.annotate(it, &view, &pins, matches))?;
        add_obstacles(&mut annotations, &obstacles);
        if last == "annotate-target" {
            self.show_candidates(graph, &annotations.candidates, &earlier);
            return Ok(Vec::new());
        }

        let units = self.pass("place", graph, |graph| self.place(graph, &annotations, &pins))?;
        if last == "place" {
            self.show_cover(graph, &units);
            return Ok(Vec::new());
        }

        let mut regions = if self.one_region && !units.is_empty() {
            vec![Region::new(units)]
        } else if self.cx.is_enabled("merge-regions") {
            self.pass("merge-regions", graph, |graph| {
                self.merge_regions(graph, units, &mut annotations, &mut pins)
            })?
        } else {
            units.into_iter().map(|unit| Region::new(vec![unit])).collect()
        };
        let places = places(regions.iter().flat_map(|region| &region.units));
        let declined = self.declined(graph, annotations, &places);

        if last != "merge-regions" {
            self.optional("infer-layout", graph, |it| self.infer_layout(it, view, &mut regions))?;
        }
        if last == "infer-layout" {
            self.lift_matches(graph, regions.iter().flat_map(|region| &region.units));
            return Ok(Vec::new());
        }

        self.pass("partition", graph, |graph| {
            self.lift_regions(graph, &regions);
            Ok(declined)
        })
    }

    fn pass<T>(
        &self,
        name: &str,
        graph: &mut Graph,
        run: impl FnOnce(&mut Graph) -> Result<T>,
    ) -> Result<T> {
        self.cx.instrument(name, graph, run)
    }

    fn optional<T: Default>(
        &self,
        name: &str,
        graph: &mut Graph,
        run: impl FnOnce(&mut Graph) -> Result<T>,
    ) -> Result<T> {
        if self.cx.is_enabled(name) { self.pass(name, graph, run) } else { Ok(T::default()) }
    }
}

/// Adds to the reasons for declining a compound node what stopped its decomposition.
fn add_obstacles(annotations: &mut Annotations, obstacles: &Obstacles) {
    for (unit, reason) in annotations.refusals.iter_mut().filter(|it| it.0.pattern.is_none()) {
        if let Some(obstacle) = obstacles.get(&(unit.root(), unit.target)) {
            *reason += &format!(", and its decomposition stops at {obstacle}");
        }
    }
}
