//! Calls into the table of a region that is compiled for many sizes.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use tenon_formats::Packed;
use tenon_plugin_api::abi::{Blob, sizes};
use tenon_plugin_api::sizes::Symbols;

use crate::saved::Entry;
use crate::{Backend, Executable, Result};

/// A region that a backend has compiled, but for the values of its symbols.
pub struct Template {
    table: sizes::Template,
    symbols: Symbols,
    /// Where what it compiles is kept, if anywhere.
    entry: Option<Entry>,
    /// Its saved form, if a bundle is being written.
    saved: Mutex<Option<Arc<Packed>>>,
    /// Declared last, so that the backend outlives what it made.
    backend: Backend,
}

impl Template {
    pub(crate) fn new(backend: Backend, table: sizes::Template, symbols: Symbols) -> Self {
        Self { table, symbols, entry: None, saved: Mutex::default(), backend }
    }

    /// Restores what `entry` holds, and keeps there what is compiled from now on.
    pub(crate) fn kept_in(self, entry: Entry) -> Self {
        let restored = entry.load(|bytes| self.restore(bytes));
        let saved = Mutex::new(restored.and_then(|((), bytes)| entry.hold(bytes)));
        Self { entry: Some(entry), saved, ..self }
    }

    /// The symbols, with the guards that the backend has added to them.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// Makes it runnable at values of the symbols that pass the guards.
    pub fn bind(&self, symbols: &[i64]) -> Result<Executable> {
        // SAFETY: the function and `this` are from one table.
        let table = unsafe { (self.table.bind)(&self.table.this, symbols.into()) };
        let executable = Executable::new(self.backend.clone(), self.backend.answer("bind", table)?);
        if let Some(entry) = &self.entry {
            // Under the lock, so that an earlier state cannot replace a later one.
            let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
            if let Ok(Some(bytes)) = self.save().inspect_err(|error| tracing::warn!("{error}")) {
                entry.write(&bytes);
                *saved = entry.hold(bytes);
            }
        }
        Ok(executable)
    }

    /// All that it has compiled, if that has changed since it was last saved or restored.
    pub(crate) fn save(&self) -> Result<Option<Blob>> {
        // SAFETY: the function and `this` are from one table.
        let saved = unsafe { (self.table.save)(&self.table.this) };
        Ok(self.backend.answer("save", saved)?.into_option())
    }

    pub(crate) fn restore(&self, saved: &Blob) -> Result<()> {
        // SAFETY: the function and `this` are from one table.
        self.backend.answer("load", unsafe { (self.table.restore)(&self.table.this, saved) })
    }
}
