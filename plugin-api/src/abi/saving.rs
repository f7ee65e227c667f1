//! The extensions `tenon.save` and `tenon.load`, by which a slow compile is done once.

use abi_stable::StableAbi;

use super::{Blob, Executable, ExtensionTable, Graph, Handle, Outcome, RString};

/// An executable's extension. Its function takes the executable's `this`.
#[repr(C)]
#[derive(StableAbi)]
pub struct Save {
    /// The bytes from which [`Load::load`] makes the same executable.
    pub save: unsafe extern "C" fn(&Handle) -> Outcome<Blob>,
}

impl ExtensionTable for Save {
    const NAME: &'static str = "tenon.save";
}

/// A backend's extension. Its functions take the backend's `this`.
#[repr(C)]
#[derive(StableAbi)]
pub struct Load {
    /// What its saved executables depend on, besides the region and the plugin's version and options.
    pub fingerprint: unsafe extern "C" fn(&Handle) -> Outcome<Fingerprint>,
    /// Makes a region runnable from what was saved of it, under the same fingerprint.
    pub load: unsafe extern "C" fn(&Handle, &Graph, &Blob) -> Outcome<Executable>,
}

impl ExtensionTable for Load {
    const NAME: &'static str = "tenon.load";
}

/// Tells one backend's saved executables from those that it cannot load.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct Fingerprint {
    /// Any text, such as the versions of a compiler and of a device.
    pub text: RString,
    /// Whether whoever wrote the bytes could make `load` or `run` do harm. A bundle's are then used only
    /// if the user trusts the bundle.
    pub is_code: bool,
}
