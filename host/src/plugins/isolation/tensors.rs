//! The memory that a child computes in.
//!
//! The child maps it. The host only reads and writes it as a file, so that nothing the child does
//! to it can fault in the host, or change bytes that the host has a reference to.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use tenon_plugin_api::memory::{ALIGNMENT, Buffer};
use tenon_plugin_api::{Result, ensure};

/// How much is watched before and after each block.
const MARGIN: usize = 16 << 10;
/// What watched memory starts as, by turns. Each is a huge number in every float type, so using it
/// shows, and two runs that use it differ.
const GARBAGE: [u8; 2] = [0x7b, 0xf9];
/// Watched memory is all written, so a mad claim to scratch memory must not be met.
const MAX_WATCHED_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Block {
    start: usize,
    len: usize,
}

/// Where a run's memory is.
#[derive(Clone, Deserialize, Serialize)]
pub struct Places {
    path: PathBuf,
    /// The inputs and then the outputs.
    tensors: Vec<Block>,
    pub scratch_bytes: usize,
    /// Scratch memory is shared only to be watched.
    scratch: Option<Block>,
}

/// The host's side.
pub struct SharedTensors {
    file: File,
    len: usize,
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
        let mut end = 0usize;
        let mut place = |len| {
            let start = (end + margin).next_multiple_of(ALIGNMENT);
            end = start + len + margin;
            Block { start, len }
        };
        let tensors = sizes.map(&mut place).collect();
        let scratch = watch.then(|| place(scratch_bytes));
        let file = File::from(memfd_create("tenon-tensors", MemfdFlags::CLOEXEC)?);
        file.set_len(end.max(1) as u64)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        let places = Places { path, tensors, scratch_bytes, scratch };
        Ok(Self { file, len: end, places, garbage: GARBAGE })
    }

    pub fn places(&self) -> Places {
        self.places.clone()
    }

    /// Copies the inputs in, has the child do `work`, and copies the outputs out.
    pub fn run<T>(
        &mut self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (input_blocks, output_blocks) = self.places.tensors.split_at(inputs.len());
        if self.places.scratch.is_some() {
            self.garbage.reverse();
            self.file.write_all_at(&vec![self.garbage[0]; self.len], 0)?;
        }
        for (input, block) in inputs.iter().zip(input_blocks) {
            self.file.write_all_at(input, block.start as u64)?;
        }
        let result = work()?;
        if let Some(scratch) = self.places.scratch {
            self.inspect(inputs, scratch)?;
        }
        for (output, block) in outputs.iter_mut().zip(output_blocks) {
            self.file.read_exact_at(output, block.start as u64)?;
        }
        Ok(result)
    }

    /// Fails if anything but the outputs and the scratch memory has changed.
    fn inspect(&self, inputs: &[&[u8]], scratch: Block) -> Result<()> {
        let mut memory = vec![0; self.len];
        self.file.read_exact_at(&mut memory, 0)?;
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
