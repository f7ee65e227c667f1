//! The user's placement rules, as `--place` gives them.

use std::fmt;
use std::str::FromStr;

use tenon_ir::{Graph, Node, Origin};
use wildmatch::WildMatch;

use crate::error::Error;

/// Sends nodes to a backend: `op:Conv=dnnl` by operator, or `/layer4/*=torch` by a glob over the
/// model's node names, in which `*` is any text and `?` is any character.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    selector: Selector,
    backend: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Selector {
    Operator(String),
    Names(WildMatch),
}

impl Rule {
    /// The name of the backend that it sends nodes to.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// Whether it selects a node that came from `origin`. Operators match in any letter case.
    pub fn matches(&self, origin: &Origin) -> bool {
        match &self.selector {
            Selector::Operator(op) => op.eq_ignore_ascii_case(&origin.op),
            Selector::Names(glob) if origin.names.is_empty() => glob.matches(""),
            Selector::Names(glob) => origin.names.iter().any(|name| glob.matches(name)),
        }
    }

    /// Whether it selects any node of a graph or of its bodies.
    pub fn matches_graph(&self, graph: &Graph) -> bool {
        graph.with_bodies().flat_map(Graph::nodes).any(|node| self.matches_node(node))
    }

    /// Whether it selects a node, by its origin or by the core operator that it now is.
    pub fn matches_node(&self, node: &Node) -> bool {
        self.matches(&node.origin)
            || matches!(&self.selector, Selector::Operator(op) if op.eq_ignore_ascii_case(&node.op))
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // A node's name may hold `=`, and a backend's may not.
        let (selector, backend) = text.rsplit_once('=').unwrap_or_default();
        let selector = match selector.strip_prefix("op:").map(str::trim) {
            _ if selector.is_empty() || backend.trim().is_empty() => None,
            Some("") => None,
            Some(op) => Some(Selector::Operator(op.into())),
            None => Some(Selector::Names(WildMatch::new(selector))),
        };
        let selector = selector.ok_or_else(|| Error::RuleSyntax(text.into()))?;
        Ok(Self { selector, backend: backend.trim().to_lowercase() })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.selector {
            Selector::Operator(op) => write!(f, "op:{op}={}", self.backend),
            Selector::Names(glob) => write!(f, "{glob}={}", self.backend),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str) -> Rule {
        text.parse().unwrap()
    }

    #[test]
    fn rules_print_as_they_are_written() {
        for text in ["op:Conv=dnnl", "/layer4/*=torch", "a=b?=reference"] {
            assert_eq!(rule(text).to_string(), text);
        }
    }

    #[test]
    fn both_sides_are_needed() {
        for text in ["", "Conv", "=dnnl", "op:=dnnl", "op:Conv="] {
            assert!(matches!(text.parse::<Rule>(), Err(Error::RuleSyntax(given)) if given == text));
        }
    }

    #[test]
    fn a_glob_matches_any_name_of_a_folded_node() {
        let origin = Origin { op: "Conv".into(), names: vec!["/a/conv".into(), "/a/bn".into()] };
        assert!(rule("*/bn=x").matches(&origin));
        assert!(!rule("/a=x").matches(&origin));
    }

    #[test]
    fn an_operator_is_the_models_or_the_core_one() {
        let node = Node { origin: Origin::new("Flatten", "f"), ..Node::new("Reshape", [], []) };
        assert!(rule("op:flatten=x").matches_node(&node));
        assert!(rule("op:Reshape=x").matches_node(&node));
        assert!(!rule("op:Conv=x").matches_node(&node));
    }
}
