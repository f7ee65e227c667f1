//! What a rewrite rule looks through: the producers of a node's operands.

use std::ops::{Deref, DerefMut};

use tenon_ir::{Node, Table, ValueId};
use tenon_ops::{Builder, elements};
use tenon_plugin_api::Operator;
use tenon_plugin_api::ops::{Div, Mul};

use crate::magnitude::Magnitudes;

/// The place of one rewrite. It dereferences to the [`Builder`] of the replacement.
pub struct Site<'a> {
    builder: Builder<'a>,
    uses: &'a Table<ValueId, usize>,
}

impl<'a> Site<'a> {
    /// A site that builds with `builder`, in a graph whose values have these numbers of uses.
    pub fn new(builder: Builder<'a>, uses: &'a Table<ValueId, usize>) -> Self {
        Self { builder, uses }
    }

    /// How many operands and graph outputs a value is.
    pub fn uses(&self, value: ValueId) -> usize {
        self.uses[value]
    }

    /// The node that computes a value.
    pub fn node(&self, value: ValueId) -> Option<&Node> {
        self.graph.producer(value).map(|id| &self.graph[id])
    }

    /// The operator that computes a value, if it is an `O`, and its operands.
    pub fn producer<O: Operator>(&self, value: ValueId) -> Option<(O, Vec<ValueId>)> {
        let node = self.node(value)?;
        Some((node.as_op()?, node.inputs.clone()))
    }

    /// Like [`producer`](Self::producer), for a value with one use, which a rewrite may swallow.
    pub fn sole<O: Operator>(&self, value: ValueId) -> Option<(O, Vec<ValueId>)> {
        self.producer(value).filter(|_| self.uses(value) == 1)
    }

    /// The operand of the unary `O` that computes a value.
    pub fn operand_of<O: Operator>(&self, value: ValueId) -> Option<ValueId> {
        self.node(value).filter(|node| node.is::<O>()).map(|node| node.inputs[0])
    }

    /// The two operands of the commutative `O` that computes a value, in both orders.
    pub fn operands_of<O: Operator>(&self, value: ValueId) -> Vec<[ValueId; 2]> {
        self.node(value).map_or(Vec::new(), either_order::<O>)
    }

    /// The number in a constant of one element.
    pub fn number(&self, value: ValueId) -> Option<f64> {
        let tensor = self.graph.constant(value).filter(|tensor| tensor.ty().elements() == 1)?;
        Some(elements(tensor)[0])
    }

    /// The elements of a constant.
    pub fn numbers(&self, value: ValueId) -> Option<Vec<f64>> {
        self.graph.constant(value).map(elements)
    }

    /// The range of a constant's elements.
    pub fn magnitudes(&self, value: ValueId) -> Option<Magnitudes> {
        self.graph.constant(value).map(Magnitudes::of_tensor)
    }

    /// Sees a node as a number times one operand, if it multiplies or divides by a number.
    pub fn scaling(&self, node: &Node) -> Option<(f64, ValueId)> {
        if node.is::<Div>() {
            return Some((self.number(node.inputs[1])?.recip(), node.inputs[0]));
        }
        either_order::<Mul>(node).into_iter().find_map(|[x, by]| Some((self.number(by)?, x)))
    }
}

/// The two operands of a node in both orders, or nothing if it is not an `O`.
pub fn either_order<O: Operator>(node: &Node) -> Vec<[ValueId; 2]> {
    match node.inputs[..] {
        [a, b] if node.is::<O>() => vec![[a, b], [b, a]],
        _ => Vec::new(),
    }
}

/// The replacement of a node that has one output.
pub fn replace_by(value: tenon_plugin_api::Result<ValueId>) -> Option<Vec<ValueId>> {
    value.ok().map(|value| vec![value])
}

impl<'a> Deref for Site<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Site<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}
