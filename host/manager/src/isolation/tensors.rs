//! The memory that a child computes in, and the watch on what it writes there.

use std::fs::File;

use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{Result, ensure};
use tenon_transport::{Block, SharedBlocks};

use crate::error::CallError;

/// How much is watched before and after each block.
const MARGIN: usize = 16 << 10;
/// What watched memory starts as, by turns. Each is a huge number in every float type, so using it
/// shows, and two runs that use it differ.
const GARBAGE: [u8; 2] = [0x7b, 0xf9];
/// Watched memory is all written, so a mad claim to scratch memory must not be met.
const MAX_WATCHED_BYTES: usize = 1 << 30;

/// Where a run's memory is.
#[derive(Clone, Deserialize, Serialize)]
pub struct Places {
    path: String,
    /// The inputs and then the outputs.
    tensors: Vec<Block>,
    pub scratch_bytes: usize,
    /// Scratch memory is shared only to be watched.
    scratch: Option<Block>,
}

/// The host's side.
pub struct SharedTensors {
    memory: SharedBlocks,
    places: Places,
    garbage: [u8; 2],
}

impl SharedTensors {
    /// Room for inputs and then outputs of these sizes in bytes.
    pub fn new(
        sizes: impl Iterator<Item = usize>,
        scratch_bytes: usize,
        watch: bool,
    ) -> Result<Self> {
        ensure!(
            !watch || scratch_bytes <= MAX_WATCHED_BYTES,
            "it wants {scratch_bytes} bytes of scratch memory"
        );
        let margin = if watch { MARGIN } else { 0 };
        let memory = SharedBlocks::new(sizes.chain(watch.then_some(scratch_bytes)), margin)?;
        let mut tensors = memory.blocks().to_vec();
        let scratch = tensors.pop_if(|_| watch);
        let places = Places { path: memory.path(), tensors, scratch_bytes, scratch };
        Ok(Self { memory, places, garbage: GARBAGE })
    }

    pub fn places(&self) -> Places {
        self.places.clone()
    }

    /// Whether it was made for tensors and scratch memory of these sizes.
    pub fn has_sizes(&self, sizes: &[usize], scratch_bytes: usize) -> bool {
        self.places.tensors.iter().map(|block| &block.len).eq(sizes)
            && self.places.scratch_bytes == scratch_bytes
    }

    /// Copies the inputs in, has the child do `work`, and copies the outputs out.
    pub fn run<T>(
        &mut self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        work: impl FnOnce() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        self.copy_in(inputs)?;
        let result = work()?;
        self.copy_out(inputs, outputs)?;
        Ok(result)
    }

    fn copy_in(&mut self, inputs: &[&[u8]]) -> Result<()> {
        if self.places.scratch.is_some() {
            self.garbage.reverse();
            self.memory.fill(self.garbage[0])?;
        }
        for (index, input) in inputs.iter().enumerate() {
            self.memory.write(index, input)?;
        }
        Ok(())
    }

    fn copy_out(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        if let Some(scratch) = self.places.scratch {
            self.inspect(inputs, scratch)?;
        }
        for (index, output) in outputs.iter_mut().enumerate() {
            self.memory.read(inputs.len() + index, output)?;
        }
        Ok(())
    }

    /// Fails if anything but the outputs and the scratch memory has changed.
    fn inspect(&self, inputs: &[&[u8]], scratch: Block) -> Result<()> {
        let memory = self.memory.snapshot()?;
        let (tensors, clean) = (&self.places.tensors, [self.garbage[0]; MARGIN]);
        for (index, &Block { start, len }) in tensors.iter().chain([&scratch]).enumerate() {
            let name = match index.checked_sub(inputs.len()) {
                None => format!("input {index}"),
                Some(output) if index < tensors.len() => format!("output {output}"),
                Some(_) => "its scratch memory".into(),
            };
            let (before, rest) = memory[start - MARGIN..].split_at(MARGIN);
            let (block, after) = rest[..len + MARGIN].split_at(len);
            ensure!(before == clean, "it wrote out of bounds, before the start of {name}");
            ensure!(after == clean, "it wrote out of bounds, past the {len} bytes of {name}");
            ensure!(inputs.get(index).is_none_or(|&input| input == block), "it wrote to {name}");
        }
        Ok(())
    }
}

/// The child's side.
pub struct MappedTensors {
    map: MmapRaw,
    places: Places,
    own_scratch: Buffer,
}

impl MappedTensors {
    pub fn open(places: Places) -> Result<Self> {
        let map = MmapRaw::map_raw(&File::options().read(true).write(true).open(&places.path)?)?;
        let own_scratch = Buffer::zeroed(places.scratch.map_or(places.scratch_bytes, |_| 0))?;
        Ok(Self { map, places, own_scratch })
    }

    /// The address of each input and then of each output.
    pub fn tensors(&self) -> impl Iterator<Item = *mut u8> {
        self.places.tensors.iter().map(|block| self.map.as_mut_ptr().wrapping_add(block.start))
    }

    pub fn scratch(&mut self) -> *mut u8 {
        match self.places.scratch {
            Some(block) => self.map.as_mut_ptr().wrapping_add(block.start),
            None => self.own_scratch.as_mut_ptr(),
        }
    }
}
