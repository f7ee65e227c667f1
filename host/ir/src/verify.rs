//! The verifier of a graph's structure. Operators' own rules are checked in `tenon-ops`.

use crate::{Def, Graph, Id, Node, NodeId, Table, ValueId};

/// How deep graphs may be nested in each other.
pub const MAX_NESTING: usize = 32;

/// Everything that is wrong with a graph, each fault with its place.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Faults(pub Vec<String>);

impl Faults {
    /// `Ok` if there are none.
    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

/// Checks that each value is defined once and before its uses, and that the normal form is static.
pub fn verify(graph: &Graph) -> Result<(), Faults> {
    Faults(faults(graph, 0)).into_result()
}

fn faults(graph: &Graph, depth: usize) -> Vec<String> {
    if depth > MAX_NESTING {
        return vec![format!("graphs are nested more than {MAX_NESTING} deep")];
    }
    let mut verifier = Verifier { graph, depth, defined: Table::default(), faults: Vec::new() };
    for &input in &graph.inputs {
        let fault = verifier.define(input, |def| matches!(def, Def::Input));
        verifier.faults.extend(fault.map(|fault| format!("input {fault}")));
    }
    graph.node_ids().for_each(|id| verifier.node(id));
    for &output in &graph.outputs {
        let fault = verifier.read(output, false);
        verifier.faults.extend(fault.map(|fault| format!("output {fault}")));
    }
    if graph.outputs.len() != graph.output_names.len() {
        verifier.faults.push("the outputs and their names differ in number".into());
    }
    verifier.faults
}

struct Verifier<'a> {
    graph: &'a Graph,
    depth: usize,
    defined: Table<ValueId, bool>,
    faults: Vec<String>,
}

impl Verifier<'_> {
    fn node(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let general = self.graph.opset.is_some();
        let mut found: Vec<_> = node.inputs.iter().filter_map(|&v| self.read(v, general)).collect();
        for (index, &output) in node.outputs.iter().enumerate() {
            let is_own = |def: &Def| matches!(*def, Def::Output(n, i) if (n, i) == (id, index));
            found.extend(self.define(output, is_own));
        }
        found.extend(self.bodies(node));
        self.faults.extend(found.into_iter().map(|fault| format!("{}: {fault}", node.origin)));
    }

    fn bodies(&self, node: &Node) -> Vec<String> {
        let mut found = Vec::new();
        for body in &node.bodies {
            let most = node.inputs.len().min(body.graph.inputs.len());
            if body.captures != node.captures() || body.captures > most {
                found.push(format!("`{}` cannot capture {} values", body.name, body.captures));
            }
            found.extend(faults(&body.graph, self.depth + 1));
        }
        found
    }

    fn define(&mut self, value: ValueId, is_own: impl Fn(&Def) -> bool) -> Option<String> {
        let again = std::mem::replace(&mut self.defined[value], true);
        if again || !is_own(&self.graph[value].def) {
            return Some(format!("{} is defined twice", self.name(value)));
        }
        self.check_type(value)
    }

    fn read(&self, value: ValueId, may_be_absent: bool) -> Option<String> {
        match &self.graph[value].def {
            Def::Constant(tensor) if self.graph[value].ty.as_static() != Some(tensor.ty()) => {
                Some(format!("{} holds a tensor of type {}", self.name(value), tensor.ty()))
            }
            Def::Constant(_) => self.check_type(value),
            Def::Absent if may_be_absent => None,
            _ if self.defined[value] => None,
            _ => Some(format!("{} is read before it is defined", self.name(value))),
        }
    }

    fn check_type(&self, id: ValueId) -> Option<String> {
        let value = &self.graph[id];
        let fault = match value.ty.hint() {
            _ if self.graph.opset.is_some() => return None,
            None => "is not static".into(),
            Some(ty) if !value.layout.fits(ty.rank()) => format!("cannot have {:?}", value.layout),
            Some(ty) => ty.check_limits().err()?.to_string(),
        };
        Some(format!("{} of type {}: {fault}", self.name(id), value.ty))
    }

    fn name(&self, value: ValueId) -> String {
        match &*self.graph[value].name {
            "" => format!("value {}", value.index()),
            name => format!("`{name}`"),
        }
    }
}
