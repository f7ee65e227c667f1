//! The adapter that makes a backend in C or C++ one of the SDK's. Isolation and the extensions then
//! need to know nothing of C.

mod adapter;
mod device;
mod host;
mod library;
mod raw;
mod view;

pub(crate) use adapter::create;
pub(crate) use library::Table;
