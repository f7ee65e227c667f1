//! Turns a partitioned graph into steps, and gives every tensor its place in memory.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{DType, Graph, Layout, Node, Origin, Table, Tensor, TensorType, ValueId};
use tenon_manager::{DeviceTable, Executable, Instance, Services};
use tenon_ops::{AnyOp, decode, permute};
use tenon_plugin_api::abi::{self, Direction, Update};
use tenon_plugin_api::kernel::Spec;
use tenon_plugin_api::memory::{Lifetime, MemoryPlan};
use tenon_plugin_api::ops::{Reorder, Reshape, Transpose};
use tenon_plugin_api::{Operator, error};

use crate::Result;

/// The steps of a run, and the memory that they work in.
pub struct Schedule {
    pub steps: Vec<Step>,
    /// Where each block of memory is. Several operands may share one.
    pub blocks: Vec<Place>,
    /// The memory that each block is in.
    pub homes: Vec<Home>,
    /// Whether any step reads each block.
    pub is_read: Vec<bool>,
    pub outputs: Vec<Operand>,
    /// The types of the tensors that each run makes for its caller.
    pub results: Vec<(TensorType, Home)>,
    pub arena_bytes: usize,
    /// The devices that its regions work on, each with the size of its arena.
    pub devices: Vec<(DeviceTable, usize)>,
}

/// The index of a device, or none for main memory.
pub type Home = Option<usize>;

pub enum Place {
    /// The run's input with this index, which is brought to the block's home unless it lies there.
    Input(usize),
    Constant(Tensor),
    /// At this offset in the run's arena for the block's home.
    Arena(usize),
    /// The run's result with this index.
    Result(usize),
}

/// A block of memory, seen as a tensor.
pub struct Operand {
    pub block: usize,
    pub ty: TensorType,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
}

pub struct Step {
    pub action: Action,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The node, or the region, which has the name of its first node.
    pub origin: Origin,
}

pub enum Action {
    /// One of the host's plain kernels.
    Kernel(Box<dyn AnyOp>),
    /// A custom operator's kernel, and what it is told of its inputs and then its outputs. The
    /// step's last output is its scratch memory.
    Custom(Instance, Vec<Spec>),
    /// A backend's region.
    Region {
        executable: Arc<Executable>,
        /// The block of its scratch memory, which is always in main memory.
        scratch: usize,
        home: Home,
    },
    /// A copy between main memory and the device with this index.
    Transfer(usize, Direction),
}

impl Schedule {
    /// Schedules a graph of regions, given each one's executable. A region that has none is the
    /// host's, and becomes one step for each of its nodes. Custom kernels compute on the `services`.
    pub fn new(
        graph: &Graph,
        executables: Vec<Option<Arc<Executable>>>,
        services: Option<Arc<Services>>,
    ) -> Result<Self> {
        let mut scheduler = Scheduler { services, ..Scheduler::default() };
        let mut blocks = Table::default();
        for (index, &input) in graph.inputs.iter().enumerate() {
            blocks[input] = Some(scheduler.add_block(Place::Input(index), None, 0));
        }
        for (region, executable) in graph.nodes().iter().zip(executables) {
            let body = &region.bodies[0].graph;
            let mut inner = Table::default();
            scheduler.home = scheduler.home_of(executable.as_deref())?;
            for (&outer, &input) in region.inputs.iter().zip(&body.inputs) {
                let operand = scheduler.read(graph, &mut blocks, outer)?;
                inner[input] = Some(scheduler.bring(operand, scheduler.home, &region.origin));
            }
            match executable {
                Some(executable) => {
                    scheduler.add_region(body, &mut inner, executable, &region.origin)?
                }
                None => {
                    body.nodes().iter().try_for_each(|n| scheduler.add_node(body, &mut inner, n))?
                }
            }
            region.outputs.iter().zip(&body.outputs).for_each(|(&a, &b)| blocks[a] = inner[b]);
        }
        let outputs =
            graph.outputs.iter().map(|&output| scheduler.read(graph, &mut blocks, output));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(scheduler.finish(outputs))
    }
}

/// An input of a stage whose memory one of its results can take over.
#[derive(Clone, Copy)]
pub struct Overwrite {
    pub input: usize,
    /// The input's block.
    pub block: usize,
    pub result: usize,
}

impl Schedule {
    /// About how many bytes of inputs are brought to a home.
    pub fn input_bytes(&self, home: Home) -> usize {
        let is_brought = |block: usize| {
            self.homes[block] == home && matches!(self.blocks[block], Place::Input(_))
        };
        let operands =
            self.steps.iter().flat_map(|step| &step.inputs).filter(|it| is_brought(it.block));
        FxHashMap::from_iter(operands.map(|it| (it.block, it.ty.byte_size()))).values().sum()
    }

    /// The updates that regions offer, of the inputs that nothing else reads.
    pub fn overwrites(&self) -> Result<Vec<Overwrite>> {
        let (mut readers, mut overwrites) = (vec![0; self.blocks.len()], Vec::<Overwrite>::new());
        let operands = self.steps.iter().flat_map(|step| &step.inputs).chain(&self.outputs);
        for operand in operands {
            if let Place::Input(input) = self.blocks[operand.block] {
                readers[input] += 1;
            }
        }
        for step in &self.steps {
            let Action::Region { executable, .. } = &step.action else { continue };
            for Update { input: operand, output } in executable.updates()? {
                let pair = step.inputs.get(operand).zip(step.outputs.get(output));
                let Some((old, new)) =
                    pair.filter(|(old, new)| old.ty == new.ty && old.strides == new.strides)
                else {
                    let backend = executable.backend().name();
                    return Err(error!("`{backend}` offers to update input {operand} as output {output}, which is no tensor like it").into());
                };
                if let (&Place::Input(input), &Place::Result(result)) =
                    (&self.blocks[old.block], &self.blocks[new.block])
                    && readers[input] == 1
                    && overwrites.iter().all(|other| other.input != input && other.result != result)
                {
                    overwrites.push(Overwrite { input, block: old.block, result });
                }
            }
        }
        Ok(overwrites)
    }
}

/// The block of each value of one graph.
type Blocks = Table<ValueId, Option<usize>>;

#[derive(Default)]
struct Scheduler {
    steps: Vec<Step>,
    places: Vec<Place>,
    homes: Vec<Home>,
    lifetimes: Vec<Lifetime>,
    devices: Vec<DeviceTable>,
    /// Where the next step works.
    home: Home,
    /// The copy that a block has in another home.
    copies: FxHashMap<(usize, Home), usize>,
    services: Option<Arc<Services>>,
}

impl Scheduler {
    fn add_block(&mut self, place: Place, home: Home, bytes: usize) -> usize {
        let bytes =
            if home.is_some() { bytes.next_multiple_of(abi::Device::ALIGNMENT) } else { bytes };
        self.places.push(place);
        self.homes.push(home);
        self.lifetimes.push(Lifetime { bytes, first: self.steps.len(), last: self.steps.len() });
        self.places.len() - 1
    }

    /// Backends that give one location share a home.
    fn home_of(&mut self, executable: Option<&Executable>) -> Result<Home> {
        let device = executable.map_or(Ok(None), |it| it.backend().device_table())?;
        Ok(device.map(|device| {
            let known = self.devices.iter().position(|it| it.location() == device.location());
            known.unwrap_or_else(|| {
                self.devices.push(device);
                self.devices.len() - 1
            })
        }))
    }

    /// The block that holds an operand in a home. It is copied there once, through main memory if it comes
    /// from another device.
    fn bring(&mut self, operand: Operand, home: Home, origin: &Origin) -> usize {
        let (original, ty) = (operand.block, &operand.ty.clone());
        if self.homes[original] == home {
            return original;
        }
        if let Some(&copy) = self.copies.get(&(original, home)) {
            return copy;
        }
        let copy = if let Place::Input(index) = self.places[original] {
            self.add_block(Place::Input(index), home, 0)
        } else {
            let (source, action) = match (home, self.homes[original]) {
                (Some(device), _) => (
                    self.bring(operand, None, origin),
                    Action::Transfer(device, Direction::TO_DEVICE),
                ),
                (None, device) => (
                    original,
                    Action::Transfer(device.expect("the homes differ"), Direction::FROM_DEVICE),
                ),
            };
            self.lifetimes[source].last = self.steps.len();
            let copy = self.add_block(Place::Arena(0), home, ty.byte_size());
            let [inputs, outputs] =
                [source, copy].map(|block| vec![Operand::new(block, ty, &Layout::plain())]);
            self.steps.push(Step { action, inputs, outputs, origin: origin.clone() });
            copy
        };
        self.copies.insert((original, home), copy);
        copy
    }

    /// A value that the next step reads.
    fn read(&mut self, graph: &Graph, blocks: &mut Blocks, value: ValueId) -> Result<Operand> {
        if let (None, Some(tensor)) = (blocks[value], graph.constant(value)) {
            let tensor = match &graph[value].layout {
                layout if layout.is_plain() => tensor.aligned()?,
                layout => permute(tensor, &layout.order(tensor.ty().rank()))?,
            };
            blocks[value] = Some(self.add_block(Place::Constant(tensor), None, 0));
        }
        let block = blocks[value].expect("producers come first");
        self.lifetimes[block].last = self.steps.len();
        Ok(Operand::new(block, graph.ty(value), &graph[value].layout))
    }

    /// A value that the next step writes.
    fn write(&mut self, graph: &Graph, blocks: &mut Blocks, value: ValueId) -> Operand {
        let block = self.add_block(Place::Arena(0), self.home, graph.ty(value).byte_size());
        blocks[value] = Some(block);
        Operand::new(block, graph.ty(value), &graph[value].layout)
    }

    fn add_node(&mut self, graph: &Graph, blocks: &mut Blocks, node: &Node) -> Result<()> {
        if node.is::<Reshape>() {
            blocks[node.outputs[0]] = Some(self.read(graph, blocks, node.inputs[0])?.block);
            return Ok(());
        }
        if node.is::<Reorder>() {
            return self.add_reorder(graph, blocks, node);
        }
        if let Some(instance) = Instance::of(node) {
            return self.add_custom(graph, blocks, node, instance);
        }
        let action = Action::Kernel(decode(&node.op, &node.attrs)?);
        self.add_step(graph, blocks, action, [&node.inputs, &node.outputs], &node.origin)
    }

    /// A copy between layouts is a transpose of the tensor as it lies in memory.
    fn add_reorder(&mut self, graph: &Graph, blocks: &mut Blocks, node: &Node) -> Result<()> {
        let [from, to] = [node.inputs[0], node.outputs[0]].map(|value| &graph[value].layout);
        let shape = graph.shape(node.inputs[0]);
        let perm = to.order(shape.len()).into_iter().map(|axis| from.position(axis)).collect();
        let action = Action::Kernel(decode(Transpose::NAME, &Transpose { perm }.to_attrs())?);
        self.add_step(graph, blocks, action, [&node.inputs, &node.outputs], &node.origin)?;
        let step = self.steps.last_mut().expect("it was just added");
        step.inputs[0].ty.shape = from.permute(shape);
        step.outputs[0].ty.shape = to.permute(shape);
        Ok(())
    }

    fn add_custom(
        &mut self,
        graph: &Graph,
        blocks: &mut Blocks,
        node: &Node,
        instance: &Instance,
    ) -> Result<()> {
        let constants = Vec::from_iter(node.inputs.iter().map(|&input| graph.constant(input)));
        let instance = instance.for_runs(&constants, self.services.clone());
        let instance = instance.map_err(|error| error.context(&node.origin))?;
        let spec = |&value: &ValueId| Instance::spec(graph.ty(value), &graph[value].layout);
        let specs: Vec<_> = node.inputs.iter().chain(&node.outputs).map(spec).collect();
        let (inputs, outputs) = specs.split_at(node.inputs.len());
        let bytes = instance.scratch_bytes(inputs, outputs);
        let bytes = bytes.map_err(|error| error.context(&node.origin))?;
        let block = self.add_block(Place::Arena(0), None, bytes);
        let scratch = Operand::new(block, &TensorType::new(DType::U8, [bytes]), &Layout::plain());
        let action = Action::Custom(instance, specs);
        self.add_step(graph, blocks, action, [&node.inputs, &node.outputs], &node.origin)?;
        self.steps.last_mut().expect("it was just added").outputs.push(scratch);
        Ok(())
    }

    fn add_region(
        &mut self,
        body: &Graph,
        blocks: &mut Blocks,
        executable: Arc<Executable>,
        origin: &Origin,
    ) -> Result<()> {
        let scratch = self.add_block(Place::Arena(0), None, executable.scratch_bytes());
        let action = Action::Region { executable, scratch, home: self.home };
        self.add_step(body, blocks, action, [&body.inputs, &body.outputs], origin)
    }

    fn add_step(
        &mut self,
        graph: &Graph,
        blocks: &mut Blocks,
        action: Action,
        [inputs, outputs]: [&[ValueId]; 2],
        origin: &Origin,
    ) -> Result<()> {
        let inputs = inputs.iter().map(|&v| self.read(graph, blocks, v)).collect::<Result<_>>()?;
        let outputs = outputs.iter().map(|&value| self.write(graph, blocks, value)).collect();
        self.steps.push(Step { action, inputs, outputs, origin: origin.clone() });
        Ok(())
    }

    /// Moves what the caller keeps out of the arena, and lays out the rest.
    fn finish(mut self, mut outputs: Vec<Operand>) -> Schedule {
        let mut results = Vec::new();
        for Operand { block, ty, .. } in &mut outputs {
            // Most callers want it in main memory.
            *block = *self.copies.get(&(*block, None)).unwrap_or(block);
            if let Place::Arena(_) = self.places[*block] {
                self.places[*block] = Place::Result(results.len());
                self.lifetimes[*block].bytes = 0;
                results.push((ty.clone(), self.homes[*block]));
            }
        }
        let (arena_bytes, devices) = (self.lay_out(None), std::mem::take(&mut self.devices));
        let devices = devices.into_iter().zip((0..).map(|it| self.lay_out(Some(it)))).collect();
        let Self { steps, places: blocks, homes, .. } = self;
        let mut is_read = vec![false; blocks.len()];
        steps.iter().flat_map(|step| &step.inputs).for_each(|it| is_read[it.block] = true);
        Schedule { steps, blocks, homes, is_read, outputs, results, arena_bytes, devices }
    }

    /// Gives the blocks of one arena their offsets, and returns its size.
    fn lay_out(&mut self, home: Home) -> usize {
        let blocks =
            Vec::from_iter((0..self.homes.len()).filter(|&block| self.homes[block] == home));
        let memory =
            MemoryPlan::new(&Vec::from_iter(blocks.iter().map(|&block| self.lifetimes[block])));
        for (block, planned) in blocks.into_iter().zip(memory.offsets) {
            if let Place::Arena(offset) = &mut self.places[block] {
                *offset = planned;
            }
        }
        memory.bytes
    }
}

impl Operand {
    fn new(block: usize, ty: &TensorType, layout: &Layout) -> Self {
        let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect();
        let (shape, strides) = (signed(&ty.shape), signed(&layout.strides(&ty.shape)));
        Self { block, ty: ty.clone(), shape, strides }
    }
}
