//! A backend's answer about layouts.

use super::{Group, Value};
use crate::Layout;
use crate::abi::ValueLayout;

/// The layouts that a backend wants for a group's inputs and gives for its outputs.
/// A value that is not mentioned is plain.
#[derive(Clone, Debug, Default)]
pub struct Layouts(pub(super) Vec<ValueLayout>);

impl Layouts {
    /// Row-major order for everything.
    pub fn plain() -> Self {
        Self::default()
    }

    /// Sets the layout of one input or output.
    pub fn with(mut self, value: Value, layout: Layout) -> Self {
        let value = value.id() as u32;
        self.0.retain(|choice| choice.value != value);
        self.0.push(ValueLayout { value, layout });
        self
    }

    /// Takes an input in whatever layout it has.
    pub fn keep(self, input: Value) -> Self {
        self.with(input, input.layout().clone())
    }

    /// One layout for the outputs and for every input of their rank that is not a constant.
    pub fn uniform(group: Group, layout: &Layout) -> Self {
        let rank = group.root().output(0).rank();
        let values = group.inputs().chain(group.root().outputs());
        values
            .filter(|value| value.rank() == rank && !value.is_constant())
            .fold(Self::plain(), |layouts, value| layouts.with(value, layout.clone()))
    }

    /// For a group that works in any layout: [`uniform`](Self::uniform) in the layout of the
    /// first input that has the output's rank and is not plain. This sinks reorders past it.
    pub fn follow(group: Group) -> Self {
        let rank = group.root().output(0).rank();
        match group.inputs().find(|input| input.rank() == rank && !input.layout().is_plain()) {
            Some(leader) => Self::uniform(group, leader.layout()),
            None => Self::plain(),
        }
    }
}
