//! Explores what a backend claims. Each form is offered in a few styles, and then in the neighbours of
//! the cases that the backend has taken, so the cases follow whatever limits it has.

use std::collections::BTreeSet;

use fastrand::Rng;
use tenon_ir::{DType, Graph};
use tenon_manager::Backend;
use tenon_ops::Kind;
use tenon_passes::quant::is_quantized;
use tenon_plugin_api::Result;
use tenon_plugin_api::abi::Pattern;

use super::cases::{Case, Line};
use super::draw::{Change, Draw, Style};
use super::findings::Conformance;
use super::forms::Form;
use super::trial::{self, Passed};
use super::{in_place, sizes};
use crate::verify::reduced_precision;

/// How many further draws a form gets, until one is claimed.
const SEARCHES: usize = 24;
/// How many longer graphs are made of each kind. The lines that a backend claims share them.
const CHAINS: usize = 600;
const TWINS: usize = 400;
const WEBS: usize = 400;
/// How often all the picks of a small case are made anew.
const SHAKES: usize = 24;
/// How many nodes of one operator are kept to grow graphs with.
const DONORS: usize = 8;

/// How thorough a check is.
#[derive(Clone, Copy)]
pub struct Effort {
    /// The share of the neighbours and of the longer graphs that is tried.
    pub share: f32,
    /// How many claims are enough.
    pub most: usize,
}

pub fn check(backend: &Backend, mut lines: Vec<Line>, effort: Effort, found: &mut Conformance) {
    let patterns = match backend.patterns() {
        Ok(patterns) => patterns,
        Err(error) => return found.blame(error, None),
    };
    let (mut random, most) = (Rng::with_seed(1), effort.most);
    if most < usize::MAX {
        random.shuffle(&mut lines);
        lines.sort_by_key(|line| !line.is_authors);
    }
    let mut explorer = Explorer { backend, found, effort, random, met: BTreeSet::new() };
    // Longer graphs get a share of a sample.
    explorer.effort.most -= most / 4;
    let claimed = Vec::from_iter(lines.iter().map(|line| (line, explorer.line(line))));
    explorer.effort.most = most;
    // A fault of one node would show in every graph that has it.
    if explorer.found.passed() {
        explorer.patterns(&patterns, &lines);
    }
    if explorer.found.passed() {
        explorer.longer_graphs(&claimed);
    }
    let names: BTreeSet<_> =
        patterns.iter().map(|it| format!("{}.{}", backend.name(), it.name)).collect();
    if effort.share == 1. && explorer.found.passed() {
        let unmet = names.difference(&explorer.met);
        explorer
            .found
            .gaps
            .extend(unmet.map(|name| format!("no case was placed as the pattern `{name}`")));
    }
}

struct Explorer<'a> {
    backend: &'a Backend,
    found: &'a mut Conformance,
    effort: Effort,
    random: Rng,
    /// The patterns that have run.
    met: BTreeSet<String>,
}

/// The draws of one form.
#[derive(Default)]
struct Search {
    tried: BTreeSet<Draw>,
    claimed: Vec<Draw>,
    /// One fault is enough, since the others tend to repeat it.
    has_failed: bool,
}

impl Explorer<'_> {
    /// Tries a line, and gives the draws that the backend has taken.
    fn line(&mut self, line: &Line) -> Vec<Draw> {
        let (form, mut search) = (Form::Single(line), Search::default());
        let dtypes = if line.is_generic() { DType::ALL } else { &[DType::F32] };
        let draws = dtypes.iter().map(|&dtype| Draw::new(dtype, Style::Small));
        let (valid, faults): (Vec<_>, Vec<_>) =
            draws.map(|it| form.build(&it)).partition(Result::is_ok);
        if let (true, [], [Err(why), ..]) = (line.is_authors, &valid[..], &faults[..]) {
            self.found
                .blame(format!("the manifest's case `{}` is no graph: {why}", line.text), None);
        }
        let valid = Vec::from_iter(valid.into_iter().flatten().map(|(_, draw)| draw));
        self.explore(form, &valid, &mut search);
        if line.is_authors && search.claimed.is_empty() && !valid.is_empty() && self.found.passed()
        {
            self.found.gaps.push(format!("it declines the manifest's case `{}`", line.text));
        }
        search.claimed
    }

    /// Offers each of the plainest draws, which differ in their types, and then varies the first one that
    /// the backend takes in some style.
    fn explore(&mut self, form: Form, plainest: &[Draw], search: &mut Search) {
        for (index, draw) in plainest.iter().enumerate() {
            let (before, is_first) = (search.claimed.len(), search.claimed.is_empty());
            if !is_first && self.effort.share == 0. {
                return;
            }
            let shaken =
                |random: &mut Rng, style| draw.styled(style).changed(Change::Shake, random);
            let attempts = match draw.dtype {
                _ if index == 0 => 3 + SEARCHES,
                DType::F16 | DType::BF16 | DType::I8 | DType::U8 => 3,
                _ => 1,
            };
            for attempt in 0..attempts {
                let style = match attempt % 3 {
                    0 => Style::Small,
                    1 => Style::All(64),
                    _ => Style::Some(64, if attempt == 2 { !1 } else { self.random.u32(..) }),
                };
                let next =
                    if attempt < 3 { draw.styled(style) } else { shaken(&mut self.random, style) };
                if search.claimed.len() > before || self.offer(form, &next, search) {
                    break;
                }
            }
            if is_first && !search.claimed.is_empty() {
                self.vary(form, search);
            } else if search.claimed.len() > before
                && [DType::F16, DType::I32, DType::I64].contains(&draw.dtype)
            {
                self.shake(form, &search.claimed[before].clone(), 3, search);
            }
        }
    }

    /// Offers a draw with other picks, at most so many times.
    fn shake(&mut self, form: Form, draw: &Draw, most: usize, search: &mut Search) {
        for _ in 0..(2 * (draw.combinations().min(most) - 1)).min(most) {
            if self.random.f32() < self.effort.share {
                let next = draw.changed(Change::Shake, &mut self.random);
                self.offer(form, &next, search);
            }
        }
    }

    /// Makes each change to one of the smaller draws that have been claimed, so that changes add up.
    fn vary(&mut self, form: Form, search: &mut Search) {
        let first = search.claimed[0].clone();
        for style in [Style::All(4), Style::All(19), Style::All(64)] {
            if self.random.f32() < self.effort.share {
                self.offer(form, &first.styled(style), search);
            }
        }
        self.shake(form, &first, SHAKES, search);
        for change in first.changes(&mut self.random) {
            // Another change could hide what a pick does.
            if matches!(change, Change::Pick(..)) && self.random.f32() < self.effort.share {
                let next = first.changed(change, &mut self.random);
                self.offer(form, &next, search);
            }
            for _ in 0..if self.random.f32() < self.effort.share { 4 } else { 0 } {
                let next = self.parent(&search.claimed).changed(change, &mut self.random);
                if self.offer(form, &next, search) {
                    break;
                }
            }
        }
    }

    fn parent<'d>(&mut self, draws: &'d [Draw]) -> &'d Draw {
        let pair = [(); 2].map(|()| &draws[self.random.usize(..draws.len())]);
        std::cmp::min_by_key(pair[0], pair[1], |draw| draw.volume())
    }

    fn patterns(&mut self, patterns: &[Pattern], lines: &[Line]) {
        let (mut starts, mut donors) = (Vec::new(), Vec::new());
        for line in lines.iter().filter(|_| !patterns.is_empty()) {
            let plain = Draw::new(DType::F32, Style::Small);
            let shaken = (0..12).map(|_| plain.changed(Change::Shake, &mut self.random));
            let cases = Vec::from_iter(graphs(line, [plain.clone()].into_iter().chain(shaken)));
            starts.extend(cases.first().map(|graph| (graph.nodes()[0].op.clone(), line)));
            cases.into_iter().for_each(|graph| add_donor(&mut donors, graph));
        }
        for pattern in patterns {
            let suits =
                |(op, _): &&(tenon_ir::Name, _)| pattern.nodes[0].ops.iter().any(|it| **it == **op);
            let starts = Vec::from_iter(starts.iter().filter(suits).map(|&(_, line)| line));
            let (form, mut search) = (Form::Match(pattern, &starts, &donors), Search::default());
            self.explore(form, &[Draw::new(DType::F32, Style::Small)], &mut search);
            // What is fused goes wrong in more ways than one node does.
            if !search.claimed.is_empty() && patterns.len() <= 16 {
                self.vary(form, &mut search);
            }
        }
    }

    fn longer_graphs(&mut self, claimed: &[(&Line, Vec<Draw>)]) {
        let (mut smooth, mut donors) = (Vec::new(), Vec::new());
        for (line, draws) in claimed.iter().filter(|(line, _)| line.is_smooth) {
            let draws =
                Vec::from_iter(draws.iter().filter(|draw| draw.dtype == DType::F32).cloned());
            graphs(line, draws.iter().take(8).cloned())
                .for_each(|graph| add_donor(&mut donors, graph));
            smooth.extend((!draws.is_empty()).then_some((*line, draws)));
        }
        let pairs = donors.iter().filter(|donor| donor.nodes()[0].inputs.len() == 2);
        let pairs = Vec::from_iter(pairs.cloned());
        let has_weights = |(line, _): &&(&Line, _)| {
            line.text.split(") ").next().is_some_and(|it| it.matches(':').count() > 1)
        };
        let weighted = Vec::from_iter(smooth.iter().filter(has_weights));
        let chains =
            smooth.iter().map(|it| (Form::Chain(it.0, &donors), &it.1, CHAINS / smooth.len()));
        let twins =
            weighted.iter().map(|it| (Form::Twins(it.0, &pairs), &it.1, TWINS / weighted.len()));
        let is_elementwise = |graph: &Graph| {
            tenon_ops::operator(&graph.nodes()[0]).is_ok_and(|op| op.kind() == Kind::Elementwise)
        };
        let simple = Vec::from_iter(donors.iter().filter(|donor| is_elementwise(donor)).cloned());
        let starts = Vec::from_iter(smooth.iter().filter(|(line, draws)| {
            graphs(line, draws.first().cloned().into_iter()).any(|it| is_elementwise(&it))
        }));
        let webs = starts.iter().map(|it| (Form::Web(it.0, &simple), &it.1, WEBS / starts.len()));
        for (form, draws, count) in chains.chain(twins).chain(webs) {
            let (mut search, count) =
                (Search::default(), (count as f32 * self.effort.share).ceil().max(1.));
            for _ in 0..8 * count as usize {
                let mut next = self.parent(draws).changed(Change::Shake, &mut self.random);
                if matches!(form, Form::Twins(..)) {
                    next = next.styled(Style::All([3, 4, 19, 64][self.random.usize(..4)]));
                }
                if search.claimed.len() < count as usize {
                    self.offer(form, &next, &mut search);
                }
            }
        }
    }

    /// Whether the draw makes a new case, which the backend claims and gets right.
    fn offer(&mut self, form: Form, draw: &Draw, search: &mut Search) -> bool {
        if search.has_failed || self.found.is_full() || self.found.claimed >= self.effort.most {
            return false;
        }
        let Ok((case, draw)) = form.build(draw) else { return false };
        if !search.tried.insert(draw.clone()) {
            return false;
        }
        // Most searches are in vain, and offering a node's parts as well takes long.
        let is_searching = search.claimed.is_empty() && search.tried.len() > 2;
        let outcome = match is_searching && trial::is_declined_whole(self.backend, &case.graph) {
            true => Ok(None),
            false => trial::run(self.backend, &case.graph),
        };
        *if matches!(outcome, Ok(None)) {
            &mut self.found.declined
        } else {
            &mut self.found.claimed
        } += 1;
        match outcome {
            Ok(None) => return false,
            Ok(Some(passed)) => {
                if matches!(form, Form::Single(_) | Form::Match(..)) && search.claimed.len() < 2 {
                    let is_single = matches!(form, Form::Single(_));
                    let extensions =
                        self.extensions(&case, &passed, is_single && search.claimed.is_empty());
                    search.has_failed =
                        extensions.map_err(|why| self.found.blame(why, Some(&case.graph))).is_err();
                }
                let is_placed = !matches!(form, Form::Match(..)) || !passed.patterns.is_empty();
                self.met.extend(passed.patterns);
                // An empty case would be the smallest parent of all later ones.
                search.claimed.extend((is_placed && draw.volume() > 0).then_some(draw));
                return is_placed;
            }
            Err(why) => {
                let (graph, why) = trial::shrink(self.backend, form, draw, (case.graph, why));
                self.found.blame(why, Some(&graph));
            }
        }
        search.has_failed = true;
        false
    }

    /// Tries a case in place, from a saved executable, and perhaps at other sizes.
    fn extensions(&self, case: &Case, passed: &Passed, may_grow: bool) -> Result<()> {
        in_place::check(&passed.session, &case.graph, reduced_precision(self.backend))?;
        if self.backend.fingerprint()?.is_some() {
            let reloaded = trial::run(&self.backend.reloading(), &case.graph);
            reloaded.map_err(|why| why.context("once it is saved and loaded"))?;
        }
        match may_grow && self.backend.takes_free_sizes() {
            true => sizes::check(self.backend, &case.general),
            false => Ok(()),
        }
    }
}

/// The graphs of one node that these draws make of a line.
fn graphs(line: &Line, draws: impl Iterator<Item = Draw>) -> impl Iterator<Item = Graph> {
    let graphs = draws.flat_map(move |draw| Form::Single(line).build(&draw)).map(|it| it.0.graph);
    graphs.filter(|graph| graph.nodes().len() == 1)
}

/// Keeps a few nodes of each operator that differ in their attributes or in their small constants.
fn add_donor(donors: &mut Vec<Graph>, graph: Graph) {
    let traits = |graph: &Graph| {
        let node = &graph.nodes()[0];
        let scalars = node
            .inputs
            .iter()
            .filter_map(|&it| graph.constant(it).filter(|it| it.shape().is_empty()));
        (node.attrs.clone(), Vec::from_iter(scalars.filter(|_| node.inputs.len() > 2).cloned()))
    };
    let node = &graph.nodes()[0];
    let kin =
        Vec::from_iter(donors.iter().filter(|donor| donor.nodes()[0].op == node.op).map(traits));
    let is_main = is_quantized(node) || graph.ty(node.outputs[0]).dtype == DType::F32;
    if is_main && kin.len() < DONORS && !kin.contains(&traits(&graph)) {
        donors.push(graph);
    }
}
