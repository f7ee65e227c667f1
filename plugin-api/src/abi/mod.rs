//! The binary interface between the host and a plugin.
//!
//! Every type here is frozen: `abi_stable` compares layouts at load, and one more field would make
//! a newer host reject older plugins. The interface grows through [extensions](Extension), and
//! through new values in open sets of names and integer constants.
#![allow(unsafe_code)]

mod advice;
mod device;
mod extension;
mod graph;
mod handle;
mod in_place;
mod saving;
pub mod sizes;
mod tables;
mod tensor;

pub use abi_stable::std_types::{ROption, RResult, RSlice, RStr, RString, RVec};
pub use advice::{Cost, Rewrite};
pub use device::{Device, Direction, Transfer};
pub use extension::{Extension, ExtensionTable, KernelKind, KernelTime, Profile};
pub use graph::{Attribute, Constant, Graph, Group, Key, Node, Symbol, Value};
pub use graph::{Operand, Pattern, PatternNode, ValueLayout};
pub use handle::{Blob, Handle};
pub use in_place::{InPlace, Update};
pub use saving::{Fingerprint, Load, Save};
pub use tables::{Backend, Config, Executable, File, Host, Plugin, PluginRef, Project, RunArgs};
pub use tables::{BuiltIn, CreateBackend, Fill, Level, Task};
pub use tensor::{DLDataType, DLDevice, DLTensor};

/// What a call gives back: its result, or a message for the user.
pub type Outcome<T> = RResult<T, RString>;

/// Turns what crossed the ABI into an ordinary result.
pub fn result<T>(outcome: Outcome<T>) -> crate::Result<T> {
    outcome.into_result().map_err(crate::Error::new)
}

/// Runs the body of a function that the other side calls. A panic must not reach the boundary,
/// where it would end the process, so it becomes an error.
pub fn guard<T>(body: impl FnOnce() -> crate::Result<T>) -> Outcome<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)) {
        Ok(result) => result.map_err(|error| error.message().into()).into(),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref::<&str>().copied());
            RResult::RErr(format!("panicked: {}", message.unwrap_or("no message")).into())
        }
    }
}
