//! The host's services, as safe calls.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::OnceLock;

use abi_stable::std_types::RSliceMut;

use crate::abi::{self, Blob, ExtensionTable, Level, Outcome};
use crate::{Error, Result, error};

/// The services that the host lends: its thread pool, its log and its cache of packed weights.
/// A plugin starts no threads of its own.
#[derive(Clone)]
pub struct Host(pub(super) abi::Host);

impl From<abi::Host> for Host {
    fn from(table: abi::Host) -> Self {
        Self(table)
    }
}

impl Host {
    /// How many threads the pool has, the caller's included.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// Calls `body` once with each index below `count`, and fails if a call panicked.
    ///
    /// The calls may run one after another on the caller's thread, as they do inside another loop
    /// or while other runs keep the pool busy. So one must never wait for another.
    pub fn parallel_for<F: Fn(usize) + Sync>(&self, count: usize, body: F) -> Result<()> {
        unsafe extern "C" fn call<F: Fn(usize)>(data: *const c_void, index: usize) {
            // SAFETY: `data` is the `state` below, which outlives the loop.
            let (body, failure) = unsafe { &*data.cast::<(F, OnceLock<Error>)>() };
            let outcome = abi::guard(|| {
                body(index);
                Ok(())
            });
            if let Err(error) = abi::result(outcome) {
                failure.get_or_init(|| error);
            }
        }
        let state = (body, OnceLock::<Error>::new());
        let task = abi::Task { data: (&raw const state).cast(), call: call::<F> };
        // SAFETY: the function and `this` are from one table.
        unsafe { (self.0.parallel_for)(&self.0.this, count, &task) };
        state.1.into_inner().map_or(Ok(()), Err)
    }

    /// Writes a line to the user's log.
    pub fn log(&self, level: Level, message: &str) {
        // SAFETY: the function and `this` are from one table.
        unsafe { (self.0.log)(&self.0.this, level, message.into()) }
    }

    /// Packed weights of `len` bytes, aligned to 64. `fill` writes them unless a plan of this
    /// session still holds the blob for `key`, which must therefore name all that they depend on:
    /// the constants' [keys](super::Value::key) and the packed format.
    pub fn packed<F>(&self, key: &[u8], len: usize, fill: F) -> Result<Blob>
    where
        F: FnOnce(&mut [u8]) -> Result<()>,
    {
        unsafe extern "C" fn call<F>(data: *mut c_void, bytes: RSliceMut<u8>) -> Outcome<()>
        where
            F: FnOnce(&mut [u8]) -> Result<()>,
        {
            // SAFETY: `data` is the `state` below, which outlives the call.
            let fill = unsafe { &mut *data.cast::<Option<F>>() }.take();
            abi::guard(|| fill.ok_or_else(|| error!("filled twice"))?(bytes.into_mut_slice()))
        }
        let mut state = Some(fill);
        let fill = abi::Fill { data: (&raw mut state).cast(), call: call::<F> };
        // SAFETY: the function and `this` are from one table.
        abi::result(unsafe { (self.0.packed)(&self.0.this, key.into(), len, &fill) })
    }

    /// One of the host's extensions, if it has it.
    pub fn extension<T: ExtensionTable>(&self) -> Result<Option<&'static T>> {
        // SAFETY: the function and `this` are from one table.
        let found = unsafe { (self.0.extension)(&self.0.this, T::NAME.into()) };
        found.into_option().map(abi::Extension::table).transpose()
    }

    /// The table itself, whose `this` an extension's functions take.
    pub fn as_abi(&self) -> &abi::Host {
        &self.0
    }
}
