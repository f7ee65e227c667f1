//! What the rules write into: a growing program, and the tensor that holds each value.

use rustc_hash::FxHashMap;
use tenon_kit::chain::Home;
use tenon_plugin_api::sdk::{Node, Value, ValueId};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result};

use crate::program::{Constant, PostOp, Primitive, Program, Step};
use crate::tensor::{Desc, ELEMENT_BYTES, Tensor, sizes};

/// What a program is for.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether NaN and infinity may be mishandled.
    pub finite_math: bool,
    /// Whether the processor sums products of bytes without saturating. If not, quantised products
    /// are computed in f32.
    pub exact_integers: bool,
    /// Whether convolutions and linear layers multiply in bf16.
    pub bf16: bool,
    /// Whether it will be written as C++, which has loops, and cannot be lowered again.
    pub emits: bool,
}

/// Builds a [`Program`]. A value inside a region has whatever layout its primitive gave it; only
/// the inputs and outputs have the layouts that the host assigned.
pub struct Builder {
    pub settings: Settings,
    program: Program,
    tensors: FxHashMap<ValueId, Tensor>,
    /// The copies made so far, so that two users of one layout share one.
    copies: FxHashMap<(Tensor, Layout), Tensor>,
    node: String,
}

impl Builder {
    pub fn new(settings: Settings) -> Self {
        let (program, tensors, copies, node) = Default::default();
        Self { settings, program, tensors, copies, node }
    }

    /// Names the model's node that the next steps work for.
    pub fn work_for(&mut self, node: &str) {
        self.node = node.into();
    }

    /// Declares the next input.
    pub fn input(&mut self, value: Value) {
        let home = Home::Input(self.program.inputs.len());
        let tensor =
            self.allocate(Desc::new(&value.sizes(), value.layout()).of(value.dtype()), home);
        self.program.inputs.push(tensor.clone());
        self.set(value, tensor);
    }

    /// Declares the next output. Its primitive writes it directly where the layouts agree.
    pub fn output(&mut self, value: Value) -> Result<()> {
        let tensor = self.get(value)?;
        let mut tensor = self.arrange(&tensor, value.layout());
        if !self.program.buffers.is_temporary(tensor.buffer) {
            tensor = self.copy(&tensor, value.layout());
        }
        self.program.buffers.rehome(tensor.buffer, Home::Output(self.program.outputs.len()));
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
        let buffer = self.program.buffers.constant(value.data()?.clone()).buffer;
        let tensor =
            Tensor::new(buffer, Desc::new(&value.sizes(), value.layout()).of(value.dtype()));
        let constant = Constant { tensor: tensor.clone(), key: value.key()?.into() };
        self.program.constants.insert(buffer, constant);
        self.set(value, tensor.clone());
        Ok(tensor)
    }

    /// A constant vector that the model does not have.
    pub fn numbers(&mut self, numbers: &[f32]) -> Tensor {
        let buffer = self.program.buffers.add(size_of_val(numbers), Home::Scratch).buffer;
        let (constant, data) = Constant::of_numbers(buffer, numbers);
        self.program.buffers.rehome(buffer, Home::Constant(data));
        self.program.constants.entry(buffer).or_insert(constant).tensor.clone()
    }

    /// A size as a vector of one float.
    pub fn number(&mut self, size: &Size) -> Tensor {
        if let Some(number) = size.fixed() {
            return self.numbers(&[number as f32]);
        }
        let buffer = self.program.buffers.add(ELEMENT_BYTES, Home::Scratch).buffer;
        self.program.free_numbers.insert(buffer, size.clone());
        Tensor::new(buffer, Desc::plain(&sizes![1]))
    }

    /// Whether a size is at most `limit`, where there is a way for larger ones too. Emitted code
    /// takes that way for a free size, so that it needs no guard.
    pub fn is_short(&self, size: &Size, limit: usize) -> bool {
        (size.fixed().is_some() || !self.settings.emits) && size.at_most(limit)
    }

    /// The tensors of all of a node's operands.
    pub fn operands(&mut self, node: Node) -> Result<Vec<Tensor>> {
        node.inputs().map(|value| self.get(value)).collect()
    }

    /// Says which tensor holds a value.
    pub fn set(&mut self, value: Value, tensor: Tensor) {
        debug_assert!(
            value.sizes().iter().map(Size::hint).eq(tensor.shape().iter().map(Size::hint))
        );
        self.program.names.entry(tensor.buffer).or_insert_with(|| value.name().into());
        self.tensors.insert(value.id(), tensor);
    }

    pub fn is_constant(&self, tensor: &Tensor) -> bool {
        self.program.constants.contains_key(&tensor.buffer)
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
    pub fn flatten(&mut self, tensor: &Tensor, shape: &[Size]) -> Tensor {
        self.arrange(tensor, &Layout::plain()).view(Desc::plain(shape))
    }

    /// The tensor under another shape: a view if there is one, or else a copy.
    pub fn reshape(&mut self, tensor: &Tensor, shape: &[Size]) -> Tensor {
        tensor.reshaped(shape).unwrap_or_else(|| self.flatten(tensor, shape))
    }

    fn allocate(&mut self, desc: Desc, home: Home) -> Tensor {
        Tensor::new(self.program.buffers.add(desc.bytes(), home).buffer, desc)
    }
}
