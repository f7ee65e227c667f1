//! Calls into a compiled region's table.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, OnceLock};

use tenon_formats::Packed;
use tenon_plugin_api::abi::{
    self, Blob, ExtensionTable, Handle, InPlace, KernelTime, Profile, RunArgs, Save, Update,
};

use crate::{Backend, Result};

/// A region that a backend has compiled. It is immutable, so runs may overlap.
pub struct Executable {
    table: abi::Executable,
    in_place: OnceLock<Option<&'static InPlace>>,
    /// Its saved form, if a bundle is being written.
    pub(crate) saved: Option<Arc<Packed>>,
    /// Declared last, so that the backend outlives what it made.
    backend: Backend,
}

impl Executable {
    pub(crate) fn new(backend: Backend, table: abi::Executable) -> Self {
        Self { table, in_place: OnceLock::new(), saved: None, backend }
    }

    /// The backend that compiled it.
    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// How much scratch memory each run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.table.scratch_bytes
    }

    /// Makes the state for [`RunArgs::context`], to be used by one run at a time.
    pub fn create_context(&self) -> Result<Handle> {
        // SAFETY: the function and `this` are from one table.
        let context = unsafe { (self.table.create_context)(&self.table.this) };
        self.backend.answer("create_context", context)
    }

    /// Computes the region's outputs.
    ///
    /// # Safety
    /// `args` must keep the promises that [`RunArgs`] documents, with tensors of the types, shapes
    /// and layouts that the region had. The scratch pointer is never null, even for no bytes.
    pub unsafe fn run(&self, args: &RunArgs) -> Result<()> {
        // SAFETY: the function and `this` are from one table, and the caller vouches for `args`.
        self.backend.answer("run", unsafe { (self.table.run)(&self.table.this, args) })
    }

    /// Does what [`run`](Self::run) does, and lists the kernels that the backend timed, if any.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn profile(&self, args: &RunArgs) -> Result<Vec<KernelTime>> {
        let Some(profile) = self.extension::<Profile>()? else {
            // SAFETY: the caller vouches for `args`.
            return unsafe { self.run(args) }.map(|()| Vec::new());
        };
        // SAFETY: the extension belongs to this executable, and the caller vouches for `args`.
        let times = unsafe { (profile.run)(&self.table.this, args) };
        Ok(self.backend.answer("run", times)?.into_vec())
    }

    /// The inputs whose memory the backend says that an output can take over.
    pub fn updates(&self) -> Result<Vec<Update>> {
        let Some(in_place) = self.in_place()? else { return Ok(Vec::new()) };
        // SAFETY: the extension belongs to this executable.
        let updates = unsafe { (in_place.updates)(&self.table.this) };
        Ok(self.backend.answer("updates", updates)?.into_vec())
    }

    /// Does what [`run`](Self::run) does, where some of the [`updates`](Self::updates) are made.
    ///
    /// # Safety
    /// As for [`run`](Self::run), but for the inputs that [`InPlace::run`] lets be null.
    pub unsafe fn run_in_place(&self, args: &RunArgs) -> Result<()> {
        let in_place = self.in_place()?.expect("an executable with updates has the extension");
        // SAFETY: the extension belongs to this executable, and the caller vouches for `args`.
        self.backend.answer("run", unsafe { (in_place.run)(&self.table.this, args) })
    }

    /// The bytes from which its backend loads it again.
    pub(crate) fn save(&self) -> Result<Blob> {
        let missing = || self.backend.failure("extension", format!("it has no `{}`", Save::NAME));
        let table = self.extension::<Save>()?.ok_or_else(missing)?;
        // SAFETY: the extension belongs to this executable.
        self.backend.answer("save", unsafe { (table.save)(&self.table.this) })
    }

    /// Checking a table's layout takes long, so it is looked up once.
    fn in_place(&self) -> Result<Option<&'static InPlace>> {
        if let Some(&known) = self.in_place.get() {
            return Ok(known);
        }
        let found = self.extension()?;
        Ok(*self.in_place.get_or_init(|| found))
    }

    fn extension<T: ExtensionTable>(&self) -> Result<Option<&'static T>> {
        // SAFETY: the function and `this` are from one table.
        let found = unsafe { (self.table.extension)(&self.table.this, T::NAME.into()) };
        let table = found.into_option().map(abi::Extension::table).transpose();
        table.map_err(|error| self.backend.failure("extension", error.to_string()))
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Executable").field(&self.backend.name()).finish()
    }
}
