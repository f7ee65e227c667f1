//! The extension `tenon.sizes`, by which a backend handles a region once for all its sizes.
//!
//! The region's [`Graph`] holds the numbers of one run, which are only *hints*, and [`FreeSizes`]
//! says which of them stand for expressions. The backend answers with the [`Symbols`], to which it
//! has added a guard for all that it has assumed of them.

use abi_stable::StableAbi;
use serde::{Deserialize, Serialize};

use super::{Blob, Executable, ExtensionTable, Graph, Handle, Outcome, Project};
use super::{ROption, RSlice, RString, RVec};

/// A backend's extension. Its functions take the backend's `this`.
#[repr(C)]
#[derive(StableAbi)]
pub struct Sizes {
    /// Does the part of `compile` that is the same at all sizes.
    pub template: unsafe extern "C" fn(&Handle, &Graph, &FreeSizes) -> Outcome<Template>,
    /// Writes a region as source code that takes all sizes.
    pub emit: unsafe extern "C" fn(&Handle, &Graph, &FreeSizes) -> Outcome<GuardedProject>,
}

impl ExtensionTable for Sizes {
    const NAME: &'static str = "tenon.sizes";
}

/// A region that is compiled, but for the values of its symbols.
#[repr(C)]
#[derive(StableAbi)]
pub struct Template {
    /// The plugin's own object.
    pub this: Handle,
    /// The sizes that it holds for. At those, the host does not call `check` or `infer_layout` again.
    pub symbols: Symbols,
    /// Makes it runnable, given a value for each symbol. The values pass the guards.
    pub bind: unsafe extern "C" fn(&Handle, RSlice<'_, i64>) -> Outcome<Executable>,
    /// All that it has compiled, if that has changed since the last call or `restore`. The host asks
    /// after each `bind`, if the backend has a fingerprint.
    pub save: unsafe extern "C" fn(&Handle) -> Outcome<ROption<Blob>>,
    /// Takes what was saved of the same region with the same guards, but perhaps with other hints.
    pub restore: unsafe extern "C" fn(&Handle, &Blob) -> Outcome<()>,
}

/// A source project, and the sizes that it takes.
#[repr(C)]
#[derive(StableAbi)]
pub struct GuardedProject {
    /// The project. Its code refuses sizes that do not pass the guards.
    pub project: Project,
    /// The sizes that it takes.
    pub symbols: Symbols,
}

/// The places in a graph whose numbers depend on symbols.
#[repr(C)]
#[derive(Clone, StableAbi, Deserialize, Serialize)]
pub struct FreeSizes {
    /// The symbols, with the host's guards. Those hold every free axis to 1 or more.
    pub symbols: Symbols,
    /// The distinct sizes, which the places refer to by index.
    pub sizes: RVec<Expression>,
    /// In order of value.
    pub axes: RVec<FreeAxis>,
    /// In order of node.
    pub attributes: RVec<FreeAttribute>,
}

/// An axis whose size is free.
#[repr(C)]
#[derive(Clone, Copy, StableAbi, Deserialize, Serialize)]
pub struct FreeAxis {
    /// The value's index.
    pub value: usize,
    /// The axis.
    pub axis: usize,
    /// The index of its size.
    pub size: usize,
}

/// An attribute that is a list of integers, some of which are free.
#[repr(C)]
#[derive(Clone, StableAbi, Deserialize, Serialize)]
pub struct FreeAttribute {
    /// The node's index.
    pub node: usize,
    /// The attribute's name.
    pub name: RString,
    /// The index of each item's size.
    pub sizes: RVec<usize>,
}

/// The free numbers of a model, and what is assumed of them.
#[repr(C)]
#[derive(Clone, StableAbi, Deserialize, Serialize)]
pub struct Symbols {
    /// A distinct label for each. It may be any text.
    pub names: RVec<RString>,
    /// The value of each in the numbers of the graph.
    pub hints: RVec<i64>,
    /// The conditions that their values meet.
    pub guards: RVec<Guard>,
}

/// The values that an expression may have.
#[repr(C)]
#[derive(Clone, StableAbi, Deserialize, Serialize)]
pub struct Guard {
    /// The expression.
    pub subject: Expression,
    /// Its lowest value, or `i64::MIN`.
    pub least: i64,
    /// Its highest value, or `i64::MAX`.
    pub most: i64,
    /// The values between those that it may not have.
    pub excluded: RVec<i64>,
}

/// A whole number that depends on symbols, as a program for a stack that it leaves one number on.
pub type Expression = RVec<Instruction>;

/// One step of an [`Expression`].
#[repr(C)]
#[derive(Clone, Copy, StableAbi, Deserialize, Serialize)]
pub struct Instruction {
    /// One of the constants of this type.
    pub kind: u32,
    /// What the kind says, or else 0.
    pub operand: i64,
}

impl Instruction {
    /// Pushes the operand.
    pub const NUMBER: u32 = 0;
    /// Pushes the symbol whose index is the operand.
    pub const SYMBOL: u32 = 1;
    /// Replaces the last two numbers by their sum.
    pub const ADD: u32 = 2;
    /// Replaces the last two numbers by their product.
    pub const MULTIPLY: u32 = 3;
    /// Divides the last number by the operand, which is positive, and rounds down.
    pub const DIVIDE: u32 = 4;
}
