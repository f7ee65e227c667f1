//! The files that users hand to Tenon: models, tensors in NumPy's `.npz`, and TOML.

mod bundle;
pub mod disk;
mod foreign;
mod metadata;
mod model;
mod npy;
mod npz;
pub mod onnx;
mod spelling;
mod toml;

pub use bundle::{Bundle, Packed, Recipe, name_constants, write_bundle};
pub use disk::{Access, FileError, in_file, write_atomically};
pub use metadata::{Metadata, Notes};
pub use model::{Format, Model, open_model, open_model_with, write_text};
pub use npz::{NamedTensors, read_npz, write_npz};
pub use spelling::suggest;
pub use toml::{TomlFault, parse_toml, read_toml};
