//! The blocks of memory that a chain works on, and where each of them lives.

use tenon_plugin_api::sdk::Blob;

/// Tells the buffers of one chain apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(usize);

/// A buffer from some byte to its end: one operand of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The buffer.
    pub buffer: BufferId,
    /// The first byte.
    pub offset: usize,
}

/// Where a buffer's bytes are during a run.
#[derive(Clone)]
pub enum Home {
    /// In the region's input with this index.
    Input(usize),
    /// In the region's output with this index.
    Output(usize),
    /// In memory that all runs share.
    Constant(Blob),
    /// In the scratch memory, from the first step that uses it to the last.
    Scratch,
}

#[derive(Clone)]
struct Buffer {
    bytes: usize,
    home: Home,
    /// The buffer whose memory this one uses: itself, unless it overwrites another.
    owner: BufferId,
}

/// Every buffer of a chain.
#[derive(Clone, Default)]
pub struct Buffers(Vec<Buffer>);

impl Buffers {
    /// Adds a buffer, and returns the whole of it.
    pub fn add(&mut self, bytes: usize, home: Home) -> Slot {
        let buffer = BufferId(self.0.len());
        self.0.push(Buffer { bytes, home, owner: buffer });
        Slot { buffer, offset: 0 }
    }

    /// Adds a buffer that holds a constant.
    pub fn constant(&mut self, data: Blob) -> Slot {
        self.add(data.len(), Home::Constant(data))
    }

    /// The size of a buffer.
    pub fn bytes(&self, buffer: BufferId) -> usize {
        self.0[buffer.0].bytes
    }

    /// Changes the size of a buffer that is no constant.
    pub fn resize(&mut self, buffer: BufferId, bytes: usize) {
        self.0[buffer.0].bytes = bytes;
    }

    /// Where a buffer lives.
    pub fn home(&self, buffer: BufferId) -> &Home {
        &self.0[self.owner(buffer).0].home
    }

    /// Whether a buffer lives in the scratch memory.
    pub fn is_temporary(&self, buffer: BufferId) -> bool {
        matches!(self.home(buffer), Home::Scratch)
    }

    /// Moves a buffer. Moving a temporary to an output lets its kernel write the output directly.
    pub fn rehome(&mut self, buffer: BufferId, home: Home) {
        let owner = self.owner(buffer);
        self.0[owner.0].home = home;
    }

    /// Gives `result` the memory of `operand`, for a kernel that works in place, and says whether
    /// it could: both must be temporaries of one size. No later step may read `operand`.
    pub fn overwrite(&mut self, operand: BufferId, result: BufferId) -> bool {
        let possible = self.is_temporary(operand)
            && self.is_temporary(result)
            && self.bytes(operand) == self.bytes(result);
        if possible {
            self.0[result.0].owner = self.owner(operand);
        }
        possible
    }

    /// Whether two buffers are the same bytes.
    pub fn share_memory(&self, a: BufferId, b: BufferId) -> bool {
        match (self.home(a), self.home(b)) {
            (Home::Output(a), Home::Output(b)) => a == b,
            _ => self.owner(a) == self.owner(b),
        }
    }

    pub(super) fn owner(&self, buffer: BufferId) -> BufferId {
        self.0[buffer.0].owner
    }
}
