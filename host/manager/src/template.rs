//! Calls into the table of a region that is compiled for many sizes.
#![allow(unsafe_code)]

use tenon_plugin_api::abi::sizes;
use tenon_plugin_api::sizes::Symbols;

use crate::{Backend, Executable, Result};

/// A region that a backend has compiled, but for the values of its symbols.
pub struct Template {
    table: sizes::Template,
    symbols: Symbols,
    /// Declared last, so that the backend outlives what it made.
    backend: Backend,
}

impl Template {
    pub(crate) fn new(backend: Backend, table: sizes::Template, symbols: Symbols) -> Self {
        Self { table, symbols, backend }
    }

    /// The symbols, with the guards that the backend has added to them.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// Makes it runnable at values of the symbols that pass the guards.
    pub fn bind(&self, symbols: &[i64]) -> Result<Executable> {
        // SAFETY: the function and `this` are from one table.
        let table = unsafe { (self.table.bind)(&self.table.this, symbols.into()) };
        Ok(Executable::new(self.backend.clone(), self.backend.answer("bind", table)?))
    }
}
