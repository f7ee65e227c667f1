//! An author's project: a folder with a `plugin.toml`, the source, and once built the library.

mod build;
mod msc;
mod scaffold;
mod vendor;

pub use build::build_plugin;
pub use scaffold::{Language, Scaffold};
