//! What the user asks of a placement.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenon_ir::Node;
use tenon_manager::{Backend, Operator, REFERENCE, Services};

use crate::error::{Error, Result};
use crate::rule::Rule;

/// The backends, and the user's wishes about them.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// In order of priority, without `reference`.
    pub backends: Vec<Backend>,
    /// The last one that matches a node wins.
    pub rules: Vec<Rule>,
    /// Whether falling back to `reference` is an error.
    pub strict: bool,
    /// The backend that measuring has chosen for each of the model's nodes, by their names. It
    /// outranks priority, and gives way to rules and to a backend that declines.
    pub preferences: BTreeMap<String, String>,
    /// Whether a session measures to find such preferences for each plan.
    pub tuning: Option<Tuning>,
    /// Whose threads the kernels of custom operators compute on. Without it they have one.
    pub services: Option<Arc<Services>>,
    /// Whether the backends must do without the host, as emitted code does.
    pub stands_alone: bool,
}

/// How a session places nodes by measurement.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// How long it may measure for, over all its plans.
    pub budget: Duration,
    /// The folder in which it keeps its findings.
    pub cache: Option<PathBuf>,
}

/// A backend of a [`Policy`], or `reference`. A smaller one has the higher priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target(usize);

impl Target {
    pub const REFERENCE: Self = Self(usize::MAX);
}

impl Policy {
    /// The backends in order of priority.
    pub(crate) fn targets(&self) -> impl Iterator<Item = (Target, &Backend)> {
        self.backends.iter().enumerate().map(|(index, backend)| (Target(index), backend))
    }

    /// The backend, unless it is `reference`.
    pub(crate) fn backend(&self, target: Target) -> Option<&Backend> {
        self.backends.get(target.0)
    }

    pub(crate) fn name(&self, target: Target) -> &str {
        self.backend(target).map_or(REFERENCE, Backend::name)
    }

    pub(crate) fn target(&self, name: &str) -> Option<Target> {
        let mut all = self.targets().map(|(target, _)| target).chain([Target::REFERENCE]);
        all.find(|&target| self.name(target) == name)
    }

    /// The index of the rule that decides a node's place, and that place.
    pub(crate) fn rule_for(&self, node: &Node) -> Option<(usize, Target)> {
        let index = self.rules.iter().rposition(|rule| rule.matches_node(node))?;
        Some((index, self.target(self.rules[index].backend())?))
    }

    /// The plugin whose kernel the host may call for a node, if that is a custom one.
    pub(crate) fn kernel_of<'a>(&self, node: &'a Node) -> Option<&'a Operator> {
        Operator::of(node).filter(|_| !self.stands_alone)
    }

    /// Where measuring has put a node.
    pub(crate) fn preference(&self, node: &Node) -> Option<Target> {
        self.target(self.preferences.get(node.name())?)
    }

    /// Fails if a rule names a backend that is not in use.
    pub(crate) fn check_rules(&self) -> Result<()> {
        let Some(rule) = self.rules.iter().find(|rule| self.target(rule.backend()).is_none())
        else {
            return Ok(());
        };
        let names: Vec<_> = self.backends.iter().map(Backend::name).chain([REFERENCE]).collect();
        Err(Error::RuleBackend {
            rule: rule.to_string(),
            backend: rule.backend().into(),
            known: format!("`{}`", names.join("`, `")),
        })
    }
}
