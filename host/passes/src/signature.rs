//! The values that a run has computed so far, and what a stage assumes of them.

use tenon_ir::{Graph, Table, Tensor, TensorType, ValueId};
use tenon_ops::Item;

/// A tensor during a run.
#[derive(Clone, Debug)]
pub struct Known {
    /// Its contents.
    pub tensor: Tensor,
    /// Whether a stage should take it as a constant, as it should weights and shapes.
    pub constant: bool,
}

impl Known {
    /// A tensor that changes from run to run.
    pub fn data(tensor: &Tensor) -> Self {
        Self { tensor: tensor.clone(), constant: false }
    }
}

/// The contents of a general graph's values, at one point of a run.
pub struct Scope(Table<ValueId, Item<Known>>);

impl Scope {
    /// The scope before a graph's first node.
    pub fn new(graph: &Graph, inputs: impl IntoIterator<Item = Item<Known>>) -> Self {
        let mut scope = Self(Table::default());
        graph.inputs.iter().zip(inputs).for_each(|(&input, item)| scope.set(input, item));
        scope
    }

    /// What one of `graph`'s values holds.
    pub fn get(&self, graph: &Graph, value: ValueId) -> Item<Known> {
        match graph.constant(value) {
            Some(tensor) => Item::Tensor(Known { tensor: tensor.clone(), constant: true }),
            None => self.0[value].clone(),
        }
    }

    /// Whether a value holds a sequence.
    pub fn holds_sequence(&self, value: ValueId) -> bool {
        matches!(self.0[value], Item::Sequence(_))
    }

    /// Gives a value its contents.
    pub fn set(&mut self, value: ValueId, item: Item<Known>) {
        self.0[value] = item;
    }
}

/// What a stage assumes of one tensor.
pub(crate) enum Expected {
    /// Its type. It is the stage's next input.
    Input(TensorType),
    /// Its contents, which are built into the stage.
    Contents(Tensor),
}

/// Everything that specialising a stage read. The stage is right for any scope that fits this.
pub struct Signature(pub(crate) Vec<(ValueId, Item<Expected>)>);

impl Signature {
    /// The stage's inputs, if the scope fits.
    pub fn inputs(&self, scope: &Scope) -> Option<Vec<Tensor>> {
        let mut inputs = Vec::new();
        for (value, expected) in &self.0 {
            let held = &scope.0[*value];
            held.is_like(expected).then_some(())?;
            for (expected, Known { tensor, .. }) in expected.tensors().zip(held.tensors()) {
                match expected {
                    Expected::Input(ty) if ty == tensor.ty() => inputs.push(tensor.clone()),
                    Expected::Contents(contents) if contents == tensor => {}
                    _ => return None,
                }
            }
        }
        Some(inputs)
    }
}
