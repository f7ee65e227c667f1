//! Extensions: tables that are looked up by name, so that the core tables never change.

use std::ffi::c_void;

use abi_stable::StableAbi;
use abi_stable::abi_stability::check_layout_compatibility;
use abi_stable::type_layout::TypeLayout;

use super::{Handle, Outcome, RString, RVec, RunArgs};
use crate::{Result, error};

/// A frozen table of functions that a backend, an executable or the host may offer.
pub trait ExtensionTable: StableAbi + Sync + 'static {
    /// The name that it is looked up by.
    const NAME: &'static str;
}

/// A table together with its layout, so that the receiver can check what it was given.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Extension {
    layout: &'static TypeLayout,
    table: *const c_void,
}

impl Extension {
    /// Offers a table.
    pub fn new<T: ExtensionTable>(table: &'static T) -> Self {
        Self { layout: T::LAYOUT, table: std::ptr::from_ref(table).cast() }
    }

    /// The table, if it has the layout of a `T`.
    pub fn table<T: ExtensionTable>(self) -> Result<&'static T> {
        check_layout_compatibility(T::LAYOUT, self.layout)
            .into_result()
            .map_err(|_| error!("extension `{}` does not have the expected layout", T::NAME))?;
        // SAFETY: the layout was just checked, and plugins are never unloaded.
        Ok(unsafe { &*self.table.cast() })
    }
}

/// An executable's extension that times its kernels.
#[repr(C)]
#[derive(StableAbi)]
pub struct Profile {
    /// Does what the executable's `run` does, and lists the kernels that it timed.
    pub run: unsafe extern "C" fn(&Handle, &RunArgs<'_>) -> Outcome<RVec<KernelTime>>,
}

impl ExtensionTable for Profile {
    const NAME: &'static str = "tenon.profile";
}

/// The time that one kernel took in one run.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct KernelTime {
    /// What the backend calls the kernel.
    pub kernel: RString,
    /// The model's node that it works for.
    pub node: RString,
    /// Whether it computes or only moves data.
    pub kind: KernelKind,
    /// How long it took.
    pub nanoseconds: u64,
}

/// What a kernel spends its time on.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct KernelKind(u32);

impl KernelKind {
    /// Arithmetic that the model asks for.
    pub const COMPUTE: Self = Self(0);
    /// Copying, or changing a layout.
    pub const COPY: Self = Self(1);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    #[derive(StableAbi)]
    struct Impostor(u32);

    impl ExtensionTable for Impostor {
        const NAME: &'static str = Profile::NAME;
    }

    #[test]
    fn a_table_is_given_out_only_as_its_own_type() {
        let extension = Extension::new(&Impostor(7));
        assert_eq!(extension.table::<Impostor>().unwrap().0, 7);
        assert!(extension.table::<Profile>().is_err());
    }
}
