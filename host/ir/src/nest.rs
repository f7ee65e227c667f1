//! Lifts nodes into nested graphs, and inlines nested graphs.

use std::collections::HashMap;

use crate::{Attrs, Body, Def, Graph, Id, Node, NodeId, Origin, Table, Value, ValueId};

/// What a group of nodes is lifted into.
#[derive(Clone, Debug)]
pub enum Nest {
    /// A [composite](Node::COMPOSITE) with these attributes. Constants are among its inputs, so
    /// they stay shared.
    Composite(Attrs),
    /// A [region](Node::REGION) of this backend. Constants move into its body.
    Region(String),
}

impl Nest {
    /// A composite with this name.
    pub fn composite(name: impl Into<String>) -> Self {
        Self::Composite(Attrs::new().with("name", name.into()))
    }
}

impl Node {
    /// Whether this is a composite or a region, which computes what its one body does.
    pub fn is_nest(&self) -> bool {
        matches!(&*self.op, Self::COMPOSITE | Self::REGION) && self.bodies.len() == 1
    }

    /// The name of a composite.
    pub fn composite_name(&self) -> Option<String> {
        (&*self.op == Self::COMPOSITE).then(|| self.attrs.require("name").ok())?
    }

    /// The backend of a region.
    pub fn region_backend(&self) -> Option<String> {
        (&*self.op == Self::REGION).then(|| self.attrs.require("backend").ok())?
    }
}

impl Graph {
    /// Lists the nodes anew, group by group, and lifts each group that has a [`Nest`] into one
    /// node. Its outputs are the values that are used outside it. Value ids stay.
    ///
    /// # Panics
    /// If a node is in two groups. The groups must hold every node, in an order that can be run.
    pub fn nest(&mut self, groups: Vec<(Option<Nest>, Vec<NodeId>)>) {
        let uses = self.use_counts();
        let mut nodes: Vec<_> = self.take_nodes(0).into_iter().map(Some).collect();
        for (nest, ids) in groups {
            let members = ids.iter().map(|id| nodes[id.index()].take().expect("groups are apart"));
            match nest {
                Some(nest) => {
                    let node = self.lift(nest, members.collect(), &uses);
                    self.push(node);
                }
                None => members.for_each(|node| _ = self.push(node)),
            }
        }
    }

    fn lift(&self, nest: Nest, members: Vec<Node>, uses: &Table<ValueId, usize>) -> Node {
        let (op, attrs) = match nest {
            Nest::Composite(attrs) => (Node::COMPOSITE, attrs),
            Nest::Region(backend) => (Node::REGION, Attrs::new().with("backend", backend)),
        };
        let mut outer = Node { attrs, ..Node::new(op, [], []) };
        let first_name = members.first().and_then(|first| first.origin.names.first());
        outer.origin = Origin { names: first_name.cloned().into_iter().collect(), ..outer.origin };

        let mut body = Self { opset: self.opset, ..Self::default() };
        let mut inside = HashMap::new();
        let mut results = Vec::new();
        for mut node in members {
            for input in &mut node.inputs {
                *input = *inside.entry(*input).or_insert_with(|| {
                    let copy = body.copy_value(&self[*input]);
                    if op == Node::COMPOSITE || self.constant(*input).is_none() {
                        body[copy].def = Def::Input;
                        body.inputs.push(copy);
                        outer.inputs.push(*input);
                    }
                    copy
                });
            }
            for output in &mut node.outputs {
                let copy = body.copy_value(&self[*output]);
                inside.insert(*output, copy);
                results.push((std::mem::replace(output, copy), copy));
            }
            body.push(node);
        }
        let uses_inside = body.use_counts();
        for (result, copy) in results {
            if uses[result] > uses_inside[copy] {
                body.add_output(self[result].name.clone(), copy);
                outer.outputs.push(result);
            }
        }
        outer.bodies.push(Body { name: "body".into(), captures: body.inputs.len(), graph: body });
        outer
    }

    /// Replaces the [nests](Node::is_nest) that `chosen` picks by their bodies, at every depth.
    /// Value ids stay.
    pub fn inline(&mut self, chosen: &dyn Fn(&Node) -> bool) {
        let nodes = self.take_nodes(0);
        let mut inliner = Inliner::new(self);
        for mut node in nodes {
            node.bodies.iter_mut().for_each(|body| body.graph.inline(chosen));
            if node.is_nest() && chosen(&node) {
                inliner.splice(&node.bodies[0].graph, &node.inputs, &node.outputs);
            } else {
                inliner.push(node);
            }
        }
        inliner.finish();
    }

    /// Adds a value like one of another graph. Only a constant keeps its definition.
    fn copy_value(&mut self, value: &Value) -> ValueId {
        let copy = self.add_value(value.name.clone(), value.ty.clone());
        self[copy].layout = value.layout.clone();
        if let Def::Constant(_) = value.def {
            self[copy].def = value.def.clone();
        }
        copy
    }
}

/// Refills a graph whose nodes were [taken](Graph::take_nodes), with nodes and with whole graphs
/// in place of nodes.
pub struct Inliner<'a> {
    /// The graph that grows.
    pub graph: &'a mut Graph,
    /// What stands for a result that a body passes through or repeats, or that is a constant.
    aliases: Table<ValueId, Option<ValueId>>,
}

impl<'a> Inliner<'a> {
    /// Starts to append to `graph`.
    pub fn new(graph: &'a mut Graph) -> Self {
        Self { graph, aliases: Table::default() }
    }

    /// Appends a node.
    pub fn push(&mut self, mut node: Node) {
        node.inputs.iter_mut().for_each(|input| *input = self.resolve(*input));
        self.graph.push(node);
    }

    /// Appends the nodes of `body`, so that they compute `outputs` from `inputs`.
    pub fn splice(&mut self, body: &Graph, inputs: &[ValueId], outputs: &[ValueId]) {
        let mut outside = Table::<ValueId, Option<ValueId>>::default();
        for (&own, &input) in body.inputs.iter().zip(inputs) {
            outside[own] = Some(self.resolve(input));
        }
        for (&own, &output) in body.outputs.iter().zip(outputs) {
            if body.producer(own).is_some() && outside[own].is_none() {
                outside[own] = Some(output);
            } else {
                let same = outside[own].get_or_insert_with(|| self.graph.copy_value(&body[own]));
                self.alias(output, *same);
            }
        }
        for mut node in body.nodes().iter().cloned() {
            for own in node.inputs.iter_mut().chain(&mut node.outputs) {
                *own = *outside[*own].get_or_insert_with(|| self.graph.copy_value(&body[*own]));
            }
            self.graph.push(node);
        }
    }

    /// Makes later nodes read `value` in place of `replaced`, which nothing computes.
    pub fn alias(&mut self, replaced: ValueId, value: ValueId) {
        self.aliases[replaced] = Some(self.resolve(value));
    }

    /// Points the graph's outputs at the values that now stand for them.
    pub fn finish(self) {
        self.graph.outputs = self.graph.outputs.iter().map(|&value| self.resolve(value)).collect();
    }

    fn resolve(&self, value: ValueId) -> ValueId {
        self.aliases[value].unwrap_or(value)
    }
}
