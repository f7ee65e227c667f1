//! The list of kernels that a region becomes, and the tensors between them.

use std::any::Any;

use bytemuck::cast_slice;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_kit::chain::{self, BufferId, Buffers, Chain, Home, Kernels, Operands, Slot};
use tenon_plugin_api::sdk::{Blob, Group, KernelKind, Key, Node, Region, Value, ValueId};
use tenon_plugin_api::{DType, Element, Layout, Result, ensure};

use super::joining::Seating;
use crate::kernels::copy::Copy;
use crate::kernels::{Call, Kernel, Machine, Memory};
use crate::tensor::Tensor;

/// A kernel and its operands.
pub struct Step {
    pub kernel: Box<dyn Kernel>,
    pub reads: Vec<Tensor>,
    pub writes: Vec<Tensor>,
    node: String,
}

impl Step {
    /// The kernel, if it is a `K`.
    pub fn kernel<K: Kernel>(&self) -> Option<&K> {
        (&*self.kernel as &dyn Any).downcast_ref()
    }
}

/// What rules write into.
pub struct Builder {
    pub machine: Machine,
    /// Whether the result will be thrown away, so that no weights need packing.
    rehearsing: bool,
    buffers: Buffers,
    /// What names the contents of each constant: the host's key, or else the bytes themselves.
    keys: FxHashMap<BufferId, SmallVec<Key>>,
    tensors: FxHashMap<ValueId, Tensor>,
    uses: FxHashMap<ValueId, usize>,
    outputs: Vec<ValueId>,
    /// A step that was fused into a later one leaves a gap.
    steps: Vec<Option<Step>>,
    /// For each buffer that one step writes and only one operand will read, that step.
    private: FxHashMap<BufferId, usize>,
    node: String,
    pub(super) seating: Seating,
    /// Inputs, each with the buffer that could take its place.
    updates: Vec<(BufferId, BufferId)>,
    /// The last matrix that was rounded in blocks, their size, and the result.
    pub last_rounded: Option<(Tensor, usize, Tensor)>,
}

impl Builder {
    pub fn new(machine: Machine, region: Region) -> Self {
        let mut builder = Self::with_inputs(machine, region.inputs());
        builder.outputs = region.outputs().map(Value::id).collect();
        builder.seating = Seating::of(region);
        let count = region.values().len();
        builder.tensors.reserve(count);
        builder.uses.reserve(count);
        let operands = region.groups().flat_map(Group::nodes).flat_map(Node::inputs);
        for value in operands.chain(region.outputs()) {
            *builder.uses.entry(value.id()).or_default() += 1;
        }
        builder
    }

    /// A builder for trying one group.
    pub fn rehearsal(machine: Machine, group: Group) -> Result<Self> {
        let mut values = group.inputs().chain(group.root().outputs());
        ensure!(values.all(|value| value.elements() > 0), "empty tensors are not supported");
        let inputs = group.inputs().filter(|input| !input.is_constant());
        Ok(Self { rehearsing: true, ..Self::with_inputs(machine, inputs) })
    }

    fn with_inputs<'a>(machine: Machine, inputs: impl Iterator<Item = Value<'a>>) -> Self {
        let mut builder = Self {
            machine,
            rehearsing: false,
            buffers: Buffers::default(),
            keys: FxHashMap::default(),
            tensors: FxHashMap::default(),
            uses: FxHashMap::default(),
            outputs: Vec::new(),
            steps: Vec::new(),
            private: FxHashMap::default(),
            node: String::new(),
            seating: Seating::default(),
            updates: Vec::new(),
            last_rounded: None,
        };
        for (index, input) in inputs.enumerate() {
            builder.declare(input, Home::Input(index));
        }
        builder
    }

    fn declare(&mut self, value: Value, home: Home) -> BufferId {
        let buffer = self.buffers.add(value.byte_size(), home).buffer;
        let tensor = Tensor::dense(buffer, value.dtype(), value.shape(), value.layout());
        self.tensors.insert(value.id(), tensor);
        buffer
    }

    /// Starts on a node, and gives its operands.
    pub fn begin(&mut self, node: Node) -> Result<Vec<Tensor>> {
        node.name().clone_into(&mut self.node);
        for input in node.inputs() {
            if !self.tensors.contains_key(&input.id()) {
                let buffer = self.declare(input, Home::Constant(input.data()?.clone()));
                self.keys.insert(buffer, input.key()?.into());
            }
        }
        Ok(node.inputs().map(|input| self.tensors[&input.id()].clone()).collect())
    }

    /// Says where a node's result lies.
    pub fn define(&mut self, value: Value, tensor: Tensor) {
        let tensor = self.take_seat(value, &tensor).unwrap_or(tensor);
        if self.uses.get(&value.id()) != Some(&1) {
            self.share(&tensor);
        }
        self.tensors.insert(value.id(), tensor);
    }

    /// Says that several kernels read a tensor, so that none may absorb the step that writes it.
    pub fn share(&mut self, tensor: &Tensor) {
        self.private.remove(&tensor.buffer);
    }

    /// Says that later nodes find a copy of a value here.
    pub fn alias(&mut self, value: Value, copy: Tensor) {
        if !value.is_constant() {
            self.tensors.insert(value.id(), copy);
        }
    }

    /// Has the step that writes an image with its channels last write it to a view of another tensor
    /// instead, whose channels are contiguous. It says whether that could be done.
    pub fn redirect(&mut self, image: &Tensor, view: &Tensor) -> bool {
        let layout = Layout::channels_last(image.rank());
        let pixels = layout.order(image.rank());
        let pixels = view.permuted(&pixels[..image.rank() - 1]).walk(&Layout::plain());
        let accept = |step: &mut Step| {
            image.is_dense(&layout)
                && step.reads.iter().all(|read| read.buffer != view.buffer)
                && step.kernel.redirect(&pixels, image.shape[1])
        };
        let Some(mut step) = self.absorb(image, accept) else { return false };
        step.writes[0] = view.clone();
        self.steps.push(Some(step));
        true
    }

    /// The steps so far.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().flatten()
    }

    /// A new temporary.
    pub fn allocate(&mut self, dtype: DType, shape: &[usize], layout: &Layout) -> Tensor {
        let bytes = shape.iter().product::<usize>() * dtype.size();
        Tensor::dense(self.buffers.add(bytes, Home::Scratch).buffer, dtype, shape, layout)
    }

    /// A new constant of rank one.
    pub fn constant<T: Element>(&mut self, elements: &[T]) -> Tensor {
        let bytes = cast_slice::<T, u8>(elements);
        let buffer = self.buffers.constant(Blob::new(bytes.to_vec())).buffer;
        self.keys.insert(buffer, bytes.into());
        Tensor::dense(buffer, T::DTYPE, &[elements.len()], &Layout::plain())
    }

    /// A new constant of rank zero.
    pub fn scalar<T: Element>(&mut self, element: T) -> Tensor {
        self.constant(&[element]).permuted(&[])
    }

    pub fn is_output(&self, value: Value) -> bool {
        self.outputs.contains(&value.id())
    }

    pub fn is_constant(&self, tensor: &Tensor) -> bool {
        matches!(self.buffers.home(tensor.buffer), Home::Constant(_))
    }

    /// The elements of a constant, in row-major order.
    pub fn elements<T: Element>(&self, tensor: &Tensor) -> Option<Vec<T>> {
        let Home::Constant(data) = self.buffers.home(tensor.buffer) else { return None };
        tensor.dtype.is_stored_as::<T>().then_some(())?;
        if tensor.is_dense(&Layout::plain()) {
            let bytes = &data[tensor.offset * size_of::<T>()..][..tensor.bytes()];
            return Some(
                bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(),
            );
        }
        let walk = tensor.walk(&Layout::plain());
        let element = |point| {
            let at = tensor.offset.wrapping_add_signed(walk.at(point)[0]) * size_of::<T>();
            bytemuck::pod_read_unaligned(&data[at..at + size_of::<T>()])
        };
        Some((0..walk.len()).map(element).collect())
    }

    /// Adds a kernel that writes several tensors, or a part of one.
    pub fn push(&mut self, kernel: impl Kernel, reads: &[Tensor], writes: &[Tensor]) {
        let (reads, writes, node) = (reads.into(), writes.into(), self.node.clone());
        self.steps.push(Some(Step { kernel: Box::new(kernel), reads, writes, node }));
    }

    /// Adds a kernel that writes all of `result`, and that a later one may absorb.
    pub fn produce(&mut self, kernel: impl Kernel, reads: &[Tensor], result: Tensor) -> Tensor {
        self.private.insert(result.buffer, self.steps.len());
        self.push(kernel, reads, std::slice::from_ref(&result));
        result
    }

    /// Removes the step that writes exactly `tensor`, if nothing else reads that and `accept`
    /// agrees. It may change the step as it does so.
    pub fn absorb(
        &mut self,
        tensor: &Tensor,
        accept: impl FnOnce(&mut Step) -> bool,
    ) -> Option<Step> {
        let entry = &mut self.steps[*self.private.get(&tensor.buffer)?];
        entry.take_if(|step| step.writes[0] == *tensor && accept(step))
    }

    /// The step that writes a tensor's buffer, if only one operand reads that.
    pub fn sole_writer(&self, tensor: &Tensor) -> Option<&Step> {
        self.steps[*self.private.get(&tensor.buffer)?].as_ref()
    }

    /// Removes the [`sole_writer`](Self::sole_writer), whose result is not needed after all.
    pub fn discard_writer(&mut self, tensor: &Tensor) {
        if let Some(index) = self.private.remove(&tensor.buffer) {
            self.steps[index] = None;
        }
    }

    /// Says that the next kernel, which reads the dense `old` and writes `new`, also works if `new`
    /// holds those elements already.
    pub fn may_update(&mut self, old: &Tensor, new: &Tensor) {
        if old.shape == new.shape && self.buffers.bytes(old.buffer) == old.bytes() {
            self.updates.push((old.buffer, new.buffer));
        }
    }

    /// Puts back a step that was [absorbed](Self::absorb), after all others, and gives its result.
    pub fn restore(&mut self, step: Step) -> Tensor {
        let result = step.writes[0].clone();
        self.private.insert(result.buffer, self.steps.len());
        self.steps.push(Some(step));
        result
    }

    /// Copies tensors into views of `whole`.
    pub fn assemble(&mut self, parts: &[(Tensor, Tensor)], whole: Tensor) -> Tensor {
        let reads: Vec<_> = parts.iter().map(|(from, _)| from.clone()).collect();
        self.produce(Copy::new(&self.machine, parts), &reads, whole)
    }

    /// Like [`assemble`](Self::assemble), where other steps write the rest.
    pub fn fill(&mut self, parts: &[(Tensor, Tensor)], whole: &Tensor) {
        if !parts.is_empty() {
            self.assemble(parts, whole.clone());
            self.share(whole);
        }
    }

    /// The tensor if it is dense in `layout`, or else a copy that is.
    pub fn dense(&mut self, tensor: &Tensor, layout: &Layout) -> Tensor {
        if tensor.is_dense(layout) { tensor.clone() } else { self.copy(tensor, layout) }
    }

    pub fn copy(&mut self, tensor: &Tensor, layout: &Layout) -> Tensor {
        let copy = self.allocate(tensor.dtype, &tensor.shape, layout);
        self.assemble(&[(tensor.clone(), copy.clone())], copy)
    }

    /// The tensor if it is contiguous along `axis`, or else a copy that is.
    pub fn contiguous(&mut self, tensor: &Tensor, axis: usize) -> Tensor {
        if tensor.is_contiguous(axis) {
            return tensor.clone();
        }
        let order: Vec<_> =
            (0..tensor.rank()).filter(|&other| other != axis).chain([axis]).collect();
        self.dense(tensor, &Layout::new(&order))
    }

    /// Runs a kernel that turns `sources` into `words` of 32 bits: in every run, or for constants
    /// once in a session. `format` must name all else that the result depends on.
    pub fn derive(
        &mut self,
        kernel: impl Kernel,
        format: &[u8],
        sources: &[Tensor],
        words: usize,
    ) -> Result<Tensor> {
        let (mut key, mut reads) = (Vec::new(), Vec::<&[u8]>::new());
        for source in sources {
            let own = self.keys.get(&source.buffer).filter(|_| !self.rehearsing);
            let (Some(own), Home::Constant(data)) = (own, self.buffers.home(source.buffer)) else {
                let result = self.allocate(DType::F32, &[words], &Layout::plain());
                return Ok(self.produce(kernel, sources, result));
            };
            key.extend(own.iter().chain(&source.offset.to_le_bytes()));
            reads.push(data);
        }
        key.extend(format);
        let blob = self.machine.host.packed(&key, 4 * words, |packed| {
            let read_offsets = sources.iter().map(|it| it.offset * it.dtype.size()).collect();
            let call = Call { kernel: Box::new(kernel), read_offsets, write_offsets: vec![0] };
            let operands = Operands { reads: &reads, writes: &mut [packed] };
            self.machine.run(&call, &mut Memory::default(), operands)
        })?;
        let buffer = self.buffers.constant(blob).buffer;
        Ok(Tensor::dense(buffer, DType::F32, &[words], &Layout::plain()))
    }

    /// Brings the region's outputs to their places, and plans the memory.
    pub fn finish(mut self, region: Region) -> Result<Chain<Machine>> {
        for (index, output) in region.outputs().enumerate() {
            let computed = self.tensors[&output.id()].clone();
            // Another output may be the same tensor, so its writer must stay.
            self.share(&computed);
            let tensor = self.narrow(&computed, output.dtype());
            let whole = self.buffers.bytes(tensor.buffer) == tensor.bytes();
            if whole && self.buffers.is_temporary(tensor.buffer) && tensor.is_dense(output.layout())
            {
                self.buffers.rehome(tensor.buffer, Home::Output(index));
            } else {
                self.declare(output, Home::Output(index));
                let place = self.tensors[&output.id()].clone();
                output.name().clone_into(&mut self.node);
                self.assemble(&[(tensor, place.clone())], place);
            }
        }
        let steps = self.steps.into_iter().flatten().map(link).collect();
        Chain::updating(self.machine, &self.buffers, steps, &self.updates)
    }
}

/// Kernels are given whole buffers, since a negative stride reaches before a tensor's offset.
fn link(step: Step) -> chain::Step<Call> {
    let slots = |tensors: &[Tensor]| {
        tensors.iter().map(|it| Slot { buffer: it.buffer, offset: 0 }).collect()
    };
    let offsets =
        |tensors: &[Tensor]| tensors.iter().map(|it| it.offset * it.dtype.size()).collect();
    let (read_offsets, write_offsets) = (offsets(&step.reads), offsets(&step.writes));
    chain::Step {
        name: step.kernel.name(),
        kind: if step.kernel::<Copy>().is_some() { KernelKind::COPY } else { KernelKind::COMPUTE },
        reads: slots(&step.reads),
        writes: slots(&step.writes),
        node: step.node,
        kernel: Call { kernel: step.kernel, read_offsets, write_offsets },
    }
}
