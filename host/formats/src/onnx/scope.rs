//! What the names in a model stand for, and how a body captures values from around it.

use rustc_hash::FxHashMap;
use tenon_ir::{Body, Graph, Name, Type, ValueId};
use tenon_plugin_api::{Result, ensure, error};

use super::proto::Attribute;

/// A value in one of the graphs that are being built.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// How deep its graph is nested.
    level: usize,
    value: ValueId,
    /// Its element type in the file, if that was narrower than a byte.
    pub widened_from: Option<i32>,
}

/// An attribute, with the scope in which it was written.
#[derive(Clone, Copy)]
pub(super) struct Argument<'a> {
    pub attribute: &'a Attribute,
    pub scope: &'a Scope<'a>,
}

/// The names of one graph, or of one call of a function.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// The scope around a body. A function sees none.
    outer: Option<&'a Scope<'a>>,
    /// `None` is a function's input that the caller left out.
    names: FxHashMap<&'a str, Option<Place>>,
    /// The attributes that the function's caller gave, and the defaults of the others.
    arguments: Option<&'a FxHashMap<&'a str, Argument<'a>>>,
    /// What makes the names of one call differ from another's.
    prefix: &'a str,
}

impl<'a> Scope<'a> {
    pub fn of_body(outer: &'a Scope<'a>) -> Self {
        Self { outer: Some(outer), names: FxHashMap::default(), ..*outer }
    }

    pub fn of_call(prefix: &'a str, arguments: &'a FxHashMap<&'a str, Argument<'a>>) -> Self {
        Self { arguments: Some(arguments), prefix, ..Self::default() }
    }

    /// A name as the imported graph has it.
    pub fn qualify(&self, name: &str) -> Name {
        if self.prefix.is_empty() || name.is_empty() {
            name.into()
        } else {
            [self.prefix, name].concat().into()
        }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub fn define(&mut self, name: &'a str, place: Option<Place>) -> Result<()> {
        let is_new = name.is_empty() || self.names.insert(name, place).is_none();
        ensure!(is_new, "`{name}` is defined twice");
        Ok(())
    }

    /// What a name stands for, or `None` for an operand that is left out.
    pub fn find(&self, name: &str) -> Result<Option<Place>> {
        if name.is_empty() {
            return Ok(None);
        }
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.names.get(name).copied());
        found.ok_or_else(|| error!("`{name}` is not an input, an initialiser or a node's output"))
    }

    /// A node's attributes by name, with references to the caller's followed. One that the caller
    /// did not give is left out.
    pub fn resolve(&'a self, attributes: &'a [Attribute]) -> Result<Vec<(&'a str, Argument<'a>)>> {
        let mut resolved = Vec::new();
        for attribute in attributes {
            let name = attribute.name.as_str();
            let argument = match (attribute.reference.as_str(), self.arguments) {
                ("", _) => Some(Argument { attribute, scope: self }),
                (reference, Some(arguments)) => arguments.get(reference).copied(),
                (_, None) => {
                    return Err(error!("attribute `{name}` is a reference outside a function"));
                }
            };
            resolved.extend(argument.map(|argument| (name, argument)));
        }
        resolved.sort_by_key(|&(name, _)| name);
        match resolved.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(error!("attribute `{}` is given twice", pair[0].0)),
            None => Ok(resolved),
        }
    }
}

/// A graph that is being built.
pub(super) struct Level {
    pub graph: Graph,
    /// Its own stand-in for each value that it takes from the graph around it.
    captured: FxHashMap<ValueId, ValueId>,
}

/// The model's graph, and the bodies in it that are still open, outermost first.
#[derive(Default)]
pub(super) struct Levels(Vec<Level>);

impl Levels {
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    pub fn open(&mut self, opset: u32) {
        self.0.push(Level { graph: Graph::general(opset), captured: FxHashMap::default() });
    }

    pub fn close(&mut self) -> Level {
        self.0.pop().expect("a graph is open")
    }

    /// The innermost graph.
    pub fn graph(&mut self) -> &mut Graph {
        &mut self.0.last_mut().expect("a graph is open").graph
    }

    /// The place of a value in the innermost graph.
    pub fn place(&self, value: ValueId) -> Place {
        Place { level: self.depth() - 1, value, widened_from: None }
    }

    /// A value as the innermost graph knows it, captured by each body on the way.
    pub fn reach(&mut self, place: Place) -> ValueId {
        let name = self.0[place.level].graph[place.value].name.clone();
        self.0[place.level + 1..].iter_mut().fold(
            place.value,
            |outer, Level { graph, captured }| {
                *captured
                    .entry(outer)
                    .or_insert_with(|| graph.add_value(name.clone(), Type::Unknown))
            },
        )
    }

    /// Gives the closed bodies of one node the same last inputs, and says which values of the
    /// innermost graph those stand for.
    pub fn share_captures(&mut self, bodies: Vec<(&str, Level)>) -> (Vec<Body>, Vec<ValueId>) {
        let captured = bodies.iter().flat_map(|(_, level)| level.captured.keys().copied());
        let mut captures: Vec<_> = captured.collect();
        captures.sort_unstable();
        captures.dedup();
        let around = self.graph();
        let finish = |(name, Level { mut graph, captured }): (&str, Level)| {
            for outer in &captures {
                let unused = || graph.add_value(around[*outer].name.clone(), Type::Unknown);
                let input = captured.get(outer).copied().unwrap_or_else(unused);
                graph[input].def = tenon_ir::Def::Input;
                graph.inputs.push(input);
            }
            Body { name: name.into(), captures: captures.len(), graph }
        };
        (bodies.into_iter().map(finish).collect(), captures)
    }
}
