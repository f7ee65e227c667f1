//! What the rules write into: a growing program, and the tensor that holds each value.

use rustc_hash::FxHashMap;
use tenon_kit::chain::Home;
use tenon_plugin_api::sdk::{Blob, Node, Value, ValueId};
use tenon_plugin_api::{Layout, Result};

use crate::program::{Constant, PostOp, Primitive, Program, Step};
use crate::tensor::{Desc, Tensor};

/// Builds a [`Program`]. A value inside a region has whatever layout its primitive gave it; only
/// the inputs and outputs have the layouts that the host assigned.
pub struct Builder {
    /// Whether NaN and infinity may be mishandled.
    pub finite_math: bool,
    /// Whether the processor sums products of bytes without saturating.
    pub exact_integers: bool,
    /// Whether convolutions and linear layers multiply in bf16.
    pub bf16: bool,
    program: Program,
    tensors: FxHashMap<ValueId, Tensor>,
    /// The copies made so far, so that two users of one layout share one.
    copies: FxHashMap<(Tensor, Layout), Tensor>,
    node: String,
}

impl Builder {
    pub fn new(finite_math: bool) -> Self {
        let (program, tensors, copies, node) = Default::default();
        Self { finite_math, exact_integers: true, bf16: false, program, tensors, copies, node }
    }

    /// Names the model's node that the next steps work for.
    pub fn work_for(&mut self, node: &str) {
        self.node = node.into();
    }

    /// Declares the next input.
    pub fn input(&mut self, value: Value) {
        let home = Home::Input(self.program.inputs.len());
        let tensor =
            self.allocate(Desc::new(value.shape(), value.layout()).of(value.dtype()), home);
        self.program.inputs.push(tensor.clone());
        self.set(value, tensor);
    }

    /// Declares the next output. Its primitive writes it directly where the layouts agree.
    pub fn output(&mut self, value: Value) -> Result<()> {
        let tensor = self.get(value)?;
        let mut tensor = self.arrange(&tensor, value.layout());
        if !self.program.buffers.is_temporary(tensor.slot.buffer) {
            tensor = self.copy(&tensor, value.layout());
        }
        self.program.buffers.rehome(tensor.slot.buffer, Home::Output(self.program.outputs.len()));
        self.program.outputs.push(tensor);
        Ok(())
    }

    pub fn finish(self) -> Program {
        self.program
    }

    /// The tensor that holds a value.
    pub fn get(&mut self, value: Value) -> Result<Tensor> {
        if let Some(tensor) = self.tensors.get(&value.id()) {
            return Ok(tensor.clone());
        }
        let slot = self.program.buffers.constant(value.data()?.clone());
        let tensor =
            Tensor { slot, desc: Desc::new(value.shape(), value.layout()).of(value.dtype()) };
        let constant = Constant { tensor: tensor.clone(), key: value.key()?.into() };
        self.program.constants.insert(slot.buffer, constant);
        self.set(value, tensor.clone());
        Ok(tensor)
    }

    /// A constant vector that the model does not have. Its bytes are its key.
    pub fn numbers(&mut self, numbers: &[f32]) -> Tensor {
        let bytes: Vec<u8> = bytemuck::cast_slice(numbers).into();
        let key = [b"numbers, not a model's constant", &bytes[..]].concat();
        let slot = self.program.buffers.constant(Blob::new(bytes));
        let tensor = Tensor { slot, desc: Desc::plain(&[numbers.len()]) };
        self.program.constants.insert(slot.buffer, Constant { tensor: tensor.clone(), key });
        tensor
    }

    /// The tensors of all of a node's operands.
    pub fn operands(&mut self, node: Node) -> Result<Vec<Tensor>> {
        node.inputs().map(|value| self.get(value)).collect()
    }

    /// Says which tensor holds a value.
    pub fn set(&mut self, value: Value, tensor: Tensor) {
        debug_assert_eq!(value.shape(), tensor.shape());
        self.program.names.entry(tensor.slot.buffer).or_insert_with(|| value.name().into());
        self.tensors.insert(value.id(), tensor);
    }

    pub fn is_constant(&self, tensor: &Tensor) -> bool {
        self.program.constants.contains_key(&tensor.slot.buffer)
    }

    /// Calls a primitive.
    pub fn call(&mut self, primitive: Primitive, sources: Vec<Tensor>, result: Desc) -> Tensor {
        self.call_with(primitive, sources, Vec::new(), result)
    }

    /// Calls a primitive with post-ops.
    pub fn call_with(
        &mut self,
        primitive: Primitive,
        sources: Vec<Tensor>,
        post_ops: Vec<PostOp>,
        result: Desc,
    ) -> Tensor {
        let result = self.allocate(result, Home::Scratch);
        let node = self.node.clone();
        self.program.steps.push(Step {
            node,
            primitive,
            sources,
            post_ops,
            result: result.clone(),
        });
        result
    }

    /// A new dense tensor with the same elements.
    pub fn copy(&mut self, tensor: &Tensor, layout: &Layout) -> Tensor {
        self.call(
            Primitive::Reorder,
            vec![tensor.clone()],
            Desc::new(tensor.shape(), layout).of(tensor.desc.dtype),
        )
    }

    /// The tensor in a layout: a view if its elements lie that way, or else a copy.
    pub fn arrange(&mut self, tensor: &Tensor, layout: &Layout) -> Tensor {
        if tensor.desc.has_layout(layout) {
            return tensor.view(Desc::new(tensor.shape(), layout));
        }
        let key = (tensor.clone(), layout.clone());
        if let Some(copy) = self.copies.get(&key) {
            return copy.clone();
        }
        let copy = self.copy(tensor, layout);
        self.copies.insert(key, copy.clone());
        copy
    }

    /// The tensor with its channels innermost. That is the format which oneDNN itself chooses for
    /// inference, and unlike its blocked formats it has strides, so it can be viewed.
    pub fn channels_last(&mut self, tensor: &Tensor) -> Tensor {
        self.arrange(tensor, &Layout::channels_last(tensor.rank()))
    }

    /// The elements in row-major order, in a plain tensor of another shape.
    pub fn flatten(&mut self, tensor: &Tensor, shape: &[usize]) -> Tensor {
        self.arrange(tensor, &Layout::plain()).view(Desc::plain(shape))
    }

    /// The tensor under another shape: a view if there is one, or else a copy.
    pub fn reshape(&mut self, tensor: &Tensor, shape: &[usize]) -> Tensor {
        tensor.reshaped(shape).unwrap_or_else(|| self.flatten(tensor, shape))
    }

    fn allocate(&mut self, desc: Desc, home: Home) -> Tensor {
        Tensor { slot: self.program.buffers.add(desc.bytes(), home), desc }
    }
}
