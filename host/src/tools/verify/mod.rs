//! Checks a model's results, and on a mismatch finds the backend's node or the rewrite to blame.

mod nodes;
mod rewrites;

use std::fmt;

use tenon_ir::{Graph, Origin, Tensor};
use tenon_plugin_api::error;

use super::{Difference, compare};
use crate::passes::PassContext;
use crate::runtime::{Result, Session, SessionOptions};

type Named = [(String, Tensor)];

/// What [`verify`] found.
#[derive(Debug)]
pub struct Verdict {
    /// How far each expected output is from what the model gave.
    pub outputs: Vec<(String, Difference)>,
    /// What is to blame, if they do not agree.
    pub culprit: Option<Culprit>,
}

/// The cause of a mismatch.
#[derive(Debug)]
pub enum Culprit {
    /// A backend computes a node wrongly from right operands.
    Node {
        /// The backend.
        backend: String,
        /// The node, and any that the backend takes together with it.
        nodes: Vec<Origin>,
        /// Whether it is wrong only when compiled with the nodes before it in its region.
        in_company: bool,
        /// How wrong it is.
        difference: Difference,
    },
    /// The results are right until this rewrite is made.
    Rewrite {
        /// How many rewrites come before it.
        position: usize,
        /// Its name.
        name: String,
        /// The node that it replaces.
        node: Origin,
    },
    /// Each region is within the tolerance, but their errors add up to more.
    Accumulation,
    /// `reference` misses the expected outputs too, with no rewrite made.
    Expectation,
}

/// Runs a model and compares its outputs with `expected`, or else with those of `reference` on the
/// graph as it was imported. See [`Difference::is_within`] for the `tolerance`.
pub fn verify(
    model: &Graph,
    inputs: &Named,
    expected: Option<&Named>,
    tolerance: Option<f64>,
    options: SessionOptions,
) -> Result<Verdict> {
    let got = Session::new(model.clone(), options.clone())?.run(inputs)?;
    let untouched =
        || on_reference(model, inputs, PassContext { opt_level: 0, ..Default::default() });
    let expected = expected.map_or_else(untouched, |expected| Ok(expected.to_vec()))?;
    let agree =
        |outputs: &[(String, Difference)]| outputs.iter().all(|it| it.1.is_within(tolerance));
    let outputs = differences(&got, &expected)?;
    if agree(&outputs) {
        return Ok(Verdict { outputs, culprit: None });
    }
    let is_right =
        |passes| Ok(agree(&differences(&on_reference(model, inputs, passes)?, &expected)?));
    let culprit = match rewrites::first_wrong(&options.passes, is_right)? {
        Some(culprit) => culprit,
        None => nodes::first_wrong(model, inputs, tolerance, options)?,
    };
    Ok(Verdict { outputs, culprit: Some(culprit) })
}

fn on_reference(
    model: &Graph,
    inputs: &Named,
    passes: PassContext,
) -> Result<Vec<(String, Tensor)>> {
    Session::new(model.clone(), SessionOptions { passes, ..Default::default() })?.run(inputs)
}

fn differences(got: &Named, expected: &Named) -> Result<Vec<(String, Difference)>> {
    let names = || got.iter().map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    if expected.is_empty() {
        return Err(error!("no output is expected; the model gives {}", names()).into());
    }
    let difference = |(name, expected): &(String, Tensor)| match got.iter().find(|it| it.0 == *name)
    {
        Some((_, got)) => Ok((name.clone(), compare(got, expected))),
        None => Err(error!("`{name}` is expected, but the model gives {}", names()).into()),
    };
    expected.iter().map(difference).collect()
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node { backend, nodes, in_company, difference } => {
                let nodes: Vec<_> = nodes.iter().map(Origin::to_string).collect();
                write!(
                    f,
                    "the first wrong node is {} on `{backend}`: {difference}",
                    nodes.join(" with ")
                )?;
                f.write_str(if *in_company { "; it is right when compiled alone" } else { "" })
            }
            Self::Rewrite { position, name, node } => {
                write!(f, "the first wrong rewrite is `{name}` at {node}, after {position} others")
            }
            Self::Accumulation => f.write_str(
                "no node is wrong by itself, but small errors add up to more than the tolerance",
            ),
            Self::Expectation => f.write_str(
                "`reference` misses the expected outputs too, with no rewrite made: \
                 check that they belong to this model and these inputs",
            ),
        }
    }
}
