//! Chooses the variable that holds each of a region's values.

use tenon_plugin_api::sdk::{Region, Value, ValueId};

use crate::source::Names;

/// The local variables of a program's main function.
pub(super) struct Variables {
    pub names: Names,
    /// Whether a variable is used again once its value is dead, which frees that tensor.
    recycles: bool,
    of_value: Vec<Option<String>>,
    /// The last group that reads each value.
    last_read: Vec<Option<usize>>,
    /// The inputs and outputs, whose variables keep the model's names.
    is_boundary: Vec<bool>,
    free: Vec<String>,
}

impl Variables {
    pub fn new(region: Region, mut names: Names, recycles: bool) -> Self {
        let count = region.values().len();
        let (mut of_value, mut is_boundary) = (vec![None; count], vec![false; count]);
        for value in region.inputs().chain(region.outputs()) {
            of_value[value.id()] = Some(names.unique(value.name()));
            is_boundary[value.id()] = true;
        }
        let mut last_read = vec![None; count];
        for (index, group) in region.groups().enumerate() {
            group.inputs().for_each(|input| last_read[input.id()] = Some(index));
        }
        for unread in region.inputs().filter(|input| last_read[input.id()].is_none()) {
            of_value[unread.id()].get_or_insert_default().insert(0, '_');
        }
        Self { names, recycles, of_value, last_read, is_boundary, free: Vec::new() }
    }

    /// The variable of an input, an output or a value that has been defined.
    pub fn get(&self, value: ValueId) -> &str {
        self.of_value[value].as_deref().expect("producers come before their users")
    }

    /// Lets the results of the group with this index overwrite the operands that it reads last.
    pub fn release(&mut self, index: usize, operands: &[Value]) {
        for operand in operands.iter().rev().map(|operand| operand.id()) {
            let dies = self.last_read[operand].take_if(|last| *last == index).is_some();
            if dies && self.recycles && !self.is_boundary[operand] {
                self.free.extend(self.of_value[operand].clone());
            }
        }
    }

    /// A variable for a result.
    pub fn define(&mut self, value: Value) -> String {
        let id = value.id();
        if !self.is_boundary[id] {
            self.of_value[id] = Some(match self.last_read[id] {
                None => "_".into(),
                _ if self.recycles => self.free.pop().unwrap_or_else(|| self.names.unique("x")),
                _ => self.names.unique(value.name().trim_end_matches("_output_0")),
            });
        }
        self.get(id).into()
    }
}
