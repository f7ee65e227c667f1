//! Operators that move elements to places which are fixed when a graph is specialised.

pub(crate) mod concat;
mod expand;
mod pack;
pub mod pad;
pub(crate) mod reshape;
mod slice;
mod transpose;
