//! The function tables. Each function takes the `this` of its own table first, and may be called
//! from any thread.

use std::ffi::c_void;

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RSliceMut, Tuple2};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

use super::{Blob, DLTensor, Extension, Graph, Group, Handle, Outcome, Pattern, ValueLayout};
use super::{ROption, RSlice, RStr, RString, RVec};

/// Makes an instance of a backend. It must work without the backend's runtime.
pub type CreateBackend = extern "C" fn(config: &Config, host: Host) -> Outcome<Backend>;

/// What a plugin's library exports.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginRef)))]
pub struct Plugin {
    /// See [`CreateBackend`].
    #[sabi(last_prefix_field)]
    pub create_backend: extern "C" fn(config: &Config, host: Host) -> Outcome<Backend>,
}

impl RootModule for PluginRef {
    declare_root_module_statics! {PluginRef}
    const BASE_NAME: &'static str = "tenon_plugin";
    const NAME: &'static str = "tenon_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// A plugin that is linked into the program, and submitted to `inventory`.
pub struct BuiltIn {
    /// The text of its manifest.
    pub manifest: &'static str,
    /// Its entry point.
    pub create_backend: CreateBackend,
}

inventory::collect!(BuiltIn);

/// The settings of one instance of a backend.
#[repr(C)]
#[derive(Clone, Default, StableAbi)]
pub struct Config {
    /// Every option in the manifest, with the user's value or its default, already checked.
    pub options: RVec<Tuple2<RString, RString>>,
    /// Facts from the host, by name. The set is open; see `sdk::Config` for today's.
    pub settings: RVec<Tuple2<RString, RString>>,
}

/// An instance of a backend.
#[repr(C)]
#[derive(StableAbi)]
pub struct Backend {
    /// The plugin's own object.
    pub this: Handle,
    /// Says why `compile` cannot work on this machine, if it cannot.
    pub probe: unsafe extern "C" fn(&Handle) -> Outcome<()>,
    /// The groups of operators that the backend wants whole.
    pub patterns: unsafe extern "C" fn(&Handle) -> Outcome<RVec<Pattern>>,
    /// Gives the reason for declining a group, or nothing to accept it. An error is a failure.
    pub check: unsafe extern "C" fn(&Handle, &Graph, &Group) -> Outcome<ROption<RString>>,
    /// Chooses layouts for a group's inputs and outputs. Those left out are plain.
    pub infer_layout: unsafe extern "C" fn(&Handle, &Graph, &Group) -> Outcome<RVec<ValueLayout>>,
    /// Writes a region as source code.
    pub emit: unsafe extern "C" fn(&Handle, &Graph) -> Outcome<Project>,
    /// Makes a region runnable.
    pub compile: unsafe extern "C" fn(&Handle, &Graph) -> Outcome<Executable>,
    /// Looks up an extension by name.
    pub extension: unsafe extern "C" fn(&Handle, RStr<'_>) -> ROption<Extension>,
}

/// The source project that `emit` gives.
#[repr(C)]
#[derive(Clone, Default, StableAbi)]
pub struct Project {
    /// Its files.
    pub files: RVec<File>,
    /// The commands that build it in its folder, each a program and its arguments.
    pub build: RVec<RVec<RString>>,
}

/// One file of a [`Project`].
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct File {
    /// A path inside the project's folder, with `/` between its parts.
    pub path: RString,
    /// Its bytes.
    pub contents: Blob,
}

/// A compiled region. It is immutable, so runs may overlap.
#[repr(C)]
#[derive(StableAbi)]
pub struct Executable {
    /// The plugin's own object.
    pub this: Handle,
    /// How much scratch memory each run needs.
    pub scratch_bytes: usize,
    /// Makes the state of a run. The host reuses it, for one run at a time.
    pub create_context: unsafe extern "C" fn(&Handle) -> Outcome<Handle>,
    /// Computes the outputs, which are complete when it returns unless a stream is given.
    pub run: unsafe extern "C" fn(&Handle, &RunArgs<'_>) -> Outcome<()>,
    /// Looks up an extension by name.
    pub extension: unsafe extern "C" fn(&Handle, RStr<'_>) -> ROption<Extension>,
}

/// What one run works on. No output overlaps an input, another output or the scratch memory.
#[repr(C)]
#[derive(StableAbi)]
pub struct RunArgs<'a> {
    /// A result of this executable's `create_context`.
    pub context: &'a Handle,
    /// One tensor for each input of the region, which must not be written.
    pub inputs: RSlice<'a, DLTensor>,
    /// One tensor for each output of the region.
    pub outputs: RSlice<'a, DLTensor>,
    /// `scratch_bytes` of memory with any contents, aligned to 64 bytes.
    pub scratch: *mut u8,
    /// The device stream to queue work on, or null.
    pub stream: *mut c_void,
}

/// The services that the host lends to a plugin.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Host {
    /// The host's own object.
    pub this: Handle,
    /// How many threads the pool has, the caller's included.
    pub threads: usize,
    /// Calls the task once with each index below a count, and returns when all calls have.
    pub parallel_for: unsafe extern "C" fn(&Handle, usize, &Task),
    /// Writes a line to the user's log.
    pub log: unsafe extern "C" fn(&Handle, Level, RStr<'_>),
    /// Returns the packed weights with this key and size, calling `Fill` if nobody holds them.
    pub packed: unsafe extern "C" fn(&Handle, RSlice<'_, u8>, usize, &Fill) -> Outcome<Blob>,
    /// Looks up an extension by name.
    pub extension: unsafe extern "C" fn(&Handle, RStr<'_>) -> ROption<Extension>,
}

/// The body of a parallel loop.
#[repr(C)]
#[derive(StableAbi)]
pub struct Task {
    /// The first argument of `call`.
    pub data: *const c_void,
    /// Does the work of one index.
    pub call: unsafe extern "C" fn(*const c_void, usize),
}

/// Writes packed weights into fresh, zeroed memory that is aligned to 64 bytes.
#[repr(C)]
#[derive(StableAbi)]
pub struct Fill {
    /// The first argument of `call`.
    pub data: *mut c_void,
    /// Called at most once.
    pub call: unsafe extern "C" fn(*mut c_void, RSliceMut<'_, u8>) -> Outcome<()>,
}

/// How much a line of the log matters.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Level(u32);

impl Level {
    /// Always shown.
    pub const WARNING: Self = Self(1);
    /// Progress.
    pub const INFO: Self = Self(2);
    /// Shown on request.
    pub const DEBUG: Self = Self(3);
}
