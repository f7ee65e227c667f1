//! Families of cases. A form and a draw make one graph.

use tenon_ir::Graph;
use tenon_plugin_api::abi::Pattern;
use tenon_plugin_api::{Result, ensure, error};

use super::cases::{Case, Line, is_small};
use super::draw::{Dice, Draw};
use super::graft::{chain, instance, twins, web};

/// Each list of graphs is of cases whose first nodes may be grafted on.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    /// A line as it is.
    Single(&'a Line),
    /// A match of a pattern, which starts with one of these lines.
    Match(&'a Pattern, &'a [&'a Line], &'a [Graph]),
    /// A line with further nodes after it.
    Chain(&'a Line, &'a [Graph]),
    /// A line whose weights are used twice.
    Twins(&'a Line, &'a [Graph]),
    /// A line with many light nodes after it, whose values have long and tangled lives.
    Web(&'a Line, &'a [Graph]),
}

impl Form<'_> {
    /// The case, and the draw with exactly the choices that made it.
    pub fn build(self, draw: &Draw) -> Result<(Case, Draw)> {
        let dice = &mut Dice::new(draw);
        let line = match self {
            Self::Match(_, lines, _) => {
                *dice.one_of(lines).ok_or_else(|| error!("no line starts it"))?
            }
            Self::Single(line)
            | Self::Chain(line, _)
            | Self::Twins(line, _)
            | Self::Web(line, _) => line,
        };
        let Case { graph, general } = line.build(dice)?;
        let grown = match self {
            Self::Single(_) => return Ok((Case { graph, general }, dice.made.clone())),
            Self::Match(pattern, _, donors) => instance(graph, pattern, donors, dice),
            Self::Chain(_, donors) => chain(graph, donors, dice),
            Self::Web(_, donors) => web(graph, donors, dice),
            Self::Twins(_, donors) => twins(graph, &line.build(dice)?.graph, donors, dice),
        };
        let graph = grown.ok_or_else(|| error!("its nodes do not fit each other"))?;
        ensure!(line.is_authors || is_small(&graph), "it is too large");
        Ok((Case { graph, general }, dice.made.clone()))
    }
}
