//! One instance of a backend in C, the calls into it, and the objects that it makes.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use tenon_plugin_api::abi::{self, Blob, Level};
use tenon_plugin_api::kernel::raw::MAX_MESSAGE;
use tenon_plugin_api::sdk::{self, Profiler};
use tenon_plugin_api::sizes::Symbols;
use tenon_plugin_api::{Result, error};

use super::host::{Answer, Frame, Lent};
use super::raw;
use crate::c::{open_library, outcome, read_table};

/// A library's `TenonBackend`.
pub struct Table(raw::Backend);

impl Table {
    /// That of a library, if it exports one.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        // SAFETY: the header gives this symbol this type.
        let Ok(entry) = (unsafe { open_library(path)?.get::<raw::EntryPoint>(raw::SYMBOL) }) else {
            return Ok(None);
        };
        // SAFETY: all its other fields are optional functions.
        let table = unsafe { read_table(entry(), raw::ABI, size_of::<[u32; 2]>()) };
        Ok(Some(Self(table.map_err(|why| error!("{}: {why}", path.display()))?)))
    }
}

/// Calls the function with this name, if the table has it, and gives its [`Answer`].
macro_rules! call {
    ($instance:expr, $function:ident($($argument:expr),*) $(, $field:ident: $value:expr)?) => {{
        let instance: &$crate::c_backend::library::Instance = &$instance;
        let extras = $crate::c_backend::library::Extras { $($field: $value,)? ..Default::default() };
        instance.call(extras, |call| {
            // SAFETY: the arguments are as `tenon_backend.h` describes them, and outlive the call.
            instance.table.$function.map_or(0, |function| unsafe { function(call $(, $argument)*) })
        })
    }};
}
pub(super) use call;

/// What only some calls have.
#[derive(Default)]
pub struct Extras<'a> {
    pub profiler: Profiler<'a>,
    pub symbols: Option<&'a Symbols>,
}

/// A backend that has been created.
pub struct Instance {
    pub table: raw::Backend,
    lent: Lent,
    object: raw::Object,
    is_created: bool,
}

// SAFETY: the header lets any thread call a backend, and several at once.
unsafe impl Send for Instance {}
// SAFETY: as above.
unsafe impl Sync for Instance {}

impl Instance {
    pub fn new(Table(table): Table, config: &abi::Config, host: sdk::Host) -> Result<Self> {
        let (lent, mut object) = (Lent::new(config, host)?, raw::Object::default());
        let mut instance = Self { table, lent, object, is_created: false };
        // SAFETY: the call is whole, and `create` may write to it.
        instance.call(Extras::default(), |call| unsafe {
            let status = instance.table.create.map_or(0, |create| create(call));
            object = (*call).backend;
            status
        })?;
        (instance.object, instance.is_created) = (object, true);
        Ok(instance)
    }

    pub fn call(
        &self,
        extras: Extras,
        function: impl FnOnce(*mut raw::Call) -> i32,
    ) -> Result<Answer> {
        let Extras { profiler, symbols } = extras;
        let frame = Frame { lent: &self.lent, profiler, symbols, answer: RefCell::default() };
        let mut call = raw::Call {
            size: size_of::<raw::Call>(),
            host: &raw const self.lent.table,
            backend: self.object,
            frame: (&raw const frame).cast(),
            message: [0; MAX_MESSAGE],
        };
        let status = function(&raw mut call);
        let mut answer = frame.answer.into_inner();
        answer.failure.take().map_or(Ok(()), Err)?;
        outcome(status, &call.message)?;
        Ok(answer)
    }

    /// Logs the failure of a call that has nobody to report to.
    pub fn warn<T>(&self, function: &str, outcome: Result<T>) -> Option<T> {
        let log = |error: &_| self.lent.host.log(Level::WARNING, &format!("`{function}`: {error}"));
        outcome.inspect_err(log).ok()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.is_created {
            self.warn("destroy", call!(self, destroy()));
        }
    }
}

/// An executable, a context or a template, which is released when this is dropped.
pub struct Object {
    pub instance: Arc<Instance>,
    pub pointer: raw::Object,
    pub release: raw::Release,
    /// The memory that it has asked to keep.
    pub _kept: Vec<Blob>,
    /// What it was made from.
    pub _parent: Option<Arc<Object>>,
}

// SAFETY: the header lets any thread use an object. The host gives a context to one run at a time.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the function is the one for this kind of object, which nothing uses any more.
        let release =
            |call| self.release.map_or(0, |release| unsafe { release(call, self.pointer) });
        self.instance.warn("release", self.instance.call(Extras::default(), release));
    }
}
