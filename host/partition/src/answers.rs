//! What backends said of a graph with free sizes, so that they can be asked again at other sizes.

use std::fmt;

use tenon_ir::{Graph, Layout};
use tenon_manager::Backend;
use tenon_plugin_api::abi;
use tenon_plugin_api::sdk::FreeGraph;

use crate::abi::{free_sizes, group};
use crate::error::Result;
use crate::policy::Policy;
use crate::rewrites::Rewritten;
use crate::unit::{Region, Unit};

/// The answers that a placement rests on. A backend gave them for the hints, and no other sizes.
pub struct Answers {
    view: FreeGraph,
    /// In the order in which layouts were chosen.
    units: Vec<Answer>,
    rewritten: Option<Rewritten>,
}

struct Answer {
    /// The backend that accepted the group, if that could depend on a free size.
    backend: Option<Backend>,
    group: abi::Group,
    /// The layouts that were wished for, if that was asked.
    wishes: Option<Vec<abi::ValueLayout>>,
}

impl Answers {
    /// Records that the units of these regions were accepted.
    pub(crate) fn new(
        graph: &Graph,
        view: &abi::Graph,
        regions: &[Region],
        policy: &Policy,
        rewritten: Option<Rewritten>,
    ) -> Self {
        let answer = |unit: &Unit| {
            let is_free = unit.nodes.iter().any(|&id| graph.has_free_sizes(&graph[id]));
            let backend = policy.backend(unit.target).filter(|_| is_free).cloned();
            Answer { backend, group: group(unit.pattern.as_deref(), &unit.nodes), wishes: None }
        };
        let units = regions.iter().flat_map(|region| &region.units).map(answer).collect();
        Self { view: FreeGraph::new(view.clone(), free_sizes(graph)), units, rewritten }
    }

    /// Records the layouts that were wished for each unit.
    pub(crate) fn add_wishes(&mut self, wishes: Vec<Vec<abi::ValueLayout>>) {
        self.units.iter_mut().zip(wishes).for_each(|(unit, wishes)| unit.wishes = Some(wishes));
    }

    /// Fails unless the backends give the same rewrites at these values of the symbols.
    pub fn confirm_rewrites(&self, symbols: &[i64]) -> Result<()> {
        self.rewritten.as_ref().map_or(Ok(()), |rewritten| rewritten.confirm(symbols))
    }

    /// Fails unless the backend with this name says the same at these values of the symbols.
    pub fn confirm(&self, backend: &str, symbols: &[i64]) -> Result<()> {
        self.view.at(symbols, |view| {
            self.confirm_acceptance(backend, view)?;
            let result = self.confirm_layouts(backend, view);
            view.values.iter_mut().for_each(|value| value.layout = Layout::plain());
            result
        })
    }

    fn confirm_acceptance(&self, name: &str, view: &abi::Graph) -> Result<()> {
        for Answer { backend, group, .. } in &self.units {
            if let Some(backend) = backend
                && backend.name() == name
                && let Some(reason) = backend.check(view, group)?
            {
                return Err(change(backend, view, group, &format!("declines it: {reason}")));
            }
        }
        Ok(())
    }

    fn confirm_layouts(&self, name: &str, view: &mut abi::Graph) -> Result<()> {
        for Answer { backend, group, wishes } in &self.units {
            let Some(wishes) = wishes else { continue };
            if let Some(backend) = backend
                && backend.name() == name
                && ordered(&backend.infer_layout(view, group)?) != ordered(wishes)
            {
                return Err(change(backend, view, group, "wants other layouts"));
            }
            let results = &view.nodes[root(group)].outputs;
            for wish in wishes.iter().filter(|wish| results.contains(&wish.value)) {
                view.values[wish.value as usize].layout = wish.layout.clone();
            }
        }
        Ok(())
    }
}

fn ordered(wishes: &[abi::ValueLayout]) -> Vec<(u32, &Layout)> {
    let mut pairs: Vec<_> = wishes.iter().map(|wish| (wish.value, &wish.layout)).collect();
    pairs.sort_by_key(|&(value, _)| value);
    pairs
}

fn root(group: &abi::Group) -> usize {
    *group.nodes.last().expect("a group has a node") as usize
}

fn change(backend: &Backend, view: &abi::Graph, group: &abi::Group, what: &str) -> crate::Error {
    let node = &view.nodes[root(group)];
    let name = node.origins.first().map_or("", |name| name);
    tenon_plugin_api::error!("{} `{name}`: {} now {what}", node.op, backend.name()).into()
}

impl fmt::Debug for Answers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Answers").finish_non_exhaustive()
    }
}
