//! The extension `tenon.in-place`, by which an executable updates a tensor where it lies.

use abi_stable::StableAbi;

use super::{ExtensionTable, Handle, Outcome, RVec, RunArgs};

/// An executable's extension. Its functions take the executable's `this`.
#[repr(C)]
#[derive(StableAbi)]
pub struct InPlace {
    /// The inputs whose memory an output can take over. No input or output is in two of them.
    pub updates: unsafe extern "C" fn(&Handle) -> Outcome<RVec<Update>>,
    /// Does what the executable's `run` does, but the input of any update may have a null `data`. Its
    /// output then holds the input's elements when the run starts.
    pub run: unsafe extern "C" fn(&Handle, &RunArgs<'_>) -> Outcome<()>,
}

impl ExtensionTable for InPlace {
    const NAME: &'static str = "tenon.in-place";
}

/// An input and an output of a region, by index. They have one type, shape and layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Update {
    /// The input.
    pub input: usize,
    /// The output.
    pub output: usize,
}
