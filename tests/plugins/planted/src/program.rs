//! A compiled region: its kernels in order, and the buffers that they share.

use std::collections::HashMap;

use tenon_plugin_api::sdk::{Executable, Host, Region, Run, ValueId};
use tenon_plugin_api::{DType, Result};

use crate::bug::Bug;

/// Writes every element of one result, over whatever its buffer holds.
pub type Kernel = Box<dyn Fn(&Values, &mut [f32]) -> Result<()> + Send + Sync>;

/// What kernels are made with. It has no host in `check`, where nothing is packed.
pub struct Builder<'a> {
    pub bug: Bug,
    pub host: Option<&'a Host>,
    pub constants: HashMap<ValueId, Vec<f32>>,
}

impl<'a> Builder<'a> {
    pub fn new(bug: Bug, host: Option<&'a Host>) -> Self {
        Self { bug, host, constants: HashMap::new() }
    }
}

#[derive(Default)]
pub struct Program {
    inputs: Vec<(ValueId, DType)>,
    outputs: Vec<ValueId>,
    constants: HashMap<ValueId, Vec<f32>>,
    indices: HashMap<ValueId, Vec<i64>>,
    /// For each value, the buffer that holds it.
    slots: Vec<usize>,
    /// Each kernel, with the buffer and the length of its result.
    steps: Vec<(Kernel, usize, usize)>,
}

impl Program {
    pub fn new(mut builder: Builder, region: Region) -> Result<Self> {
        let mut program = Self {
            inputs: region.inputs().map(|value| (value.id(), value.dtype())).collect(),
            outputs: region.outputs().map(|value| value.id()).collect(),
            slots: (0..region.values().len()).collect(),
            ..Self::default()
        };
        for value in region.values().filter(|value| value.is_constant()) {
            match value.dtype() {
                DType::I64 => _ = program.indices.insert(value.id(), value.to_vec()?),
                _ => _ = builder.constants.insert(value.id(), value.to_vec()?),
            }
        }
        let mut last_reader = HashMap::new();
        for (step, group) in region.groups().enumerate() {
            last_reader.extend(group.inputs().map(|value| (value.id(), step)));
        }
        if builder.bug != Bug::OutputRecycled {
            last_reader.retain(|id, _| !program.outputs.contains(id));
        }
        let (mut live, mut free) = (Vec::new(), Vec::new());
        for (step, group) in region.groups().enumerate() {
            let result = group.root().output(0);
            let slot = free.pop().unwrap_or(result.id());
            program.slots[result.id()] = slot;
            program.steps.push((crate::lower(&mut builder, group)?, slot, result.elements()));
            live.push(result.id());
            let dead = live.extract_if(.., |id| last_reader.get(id) == Some(&step));
            free.extend(dead.map(|id| program.slots[id]));
        }
        Ok(Self { constants: builder.constants, ..program })
    }
}

pub struct Buffers {
    floats: Vec<Vec<f32>>,
    indices: HashMap<ValueId, Vec<i64>>,
}

/// What a kernel reads its operands from.
pub struct Values<'a>(&'a Program, &'a Buffers);

impl Values<'_> {
    pub fn floats(&self, id: ValueId) -> &[f32] {
        self.0.constants.get(&id).unwrap_or(&self.1.floats[self.0.slots[id]])
    }

    pub fn indices(&self, id: ValueId) -> &[i64] {
        &self.1.indices[&id]
    }
}

impl Executable for Program {
    type Context = Buffers;

    fn context(&self) -> Result<Buffers> {
        Ok(Buffers { floats: vec![Vec::new(); self.slots.len()], indices: self.indices.clone() })
    }

    fn run(&self, buffers: &mut Buffers, run: Run) -> Result<()> {
        for (&(id, dtype), input) in self.inputs.iter().zip(run.inputs) {
            match dtype {
                DType::I64 => input.as_slice()?.clone_into(buffers.indices.entry(id).or_default()),
                _ => input.as_slice()?.clone_into(&mut buffers.floats[id]),
            }
        }
        for (kernel, slot, len) in &self.steps {
            let mut result = std::mem::take(&mut buffers.floats[*slot]);
            result.resize(*len, 0.0);
            kernel(&Values(self, buffers), &mut result)?;
            buffers.floats[*slot] = result;
        }
        for (&id, mut output) in self.outputs.iter().zip(run.outputs) {
            output.as_mut_slice()?.copy_from_slice(&buffers.floats[self.slots[id]]);
        }
        Ok(())
    }
}
