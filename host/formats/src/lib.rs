//! The files that users hand to Tenon: models, tensors and TOML.

mod bundle;
pub mod disk;
mod foreign;
mod interface;
mod metadata;
mod model;
mod npy;
mod npz;
pub mod onnx;
mod outline;
mod spelling;
mod tensor_file;
mod toml;

pub use bundle::{Bundle, Packed, Recipe, name_constants, write_bundle};
pub use disk::{Access, FileError, in_file, write_atomically};
pub use interface::{Interface, initializer_to_input, replace_initializer};
pub use metadata::{Metadata, Notes};
pub use model::{Format, Model, open_model, open_model_with, write_text};
pub use npz::{NamedTensors, read_npz, write_npz};
pub use outline::{Axis, Outline, Port};
pub use spelling::suggest;
pub use tensor_file::{Ports, TensorSource};
pub use toml::{TomlFault, parse_toml, read_toml};
