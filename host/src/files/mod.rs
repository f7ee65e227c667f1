//! The files that users hand to Tenon: models, tensors in NumPy's `.npz`, and TOML.

mod disk;
mod model;
mod npy;
mod npz;
mod spelling;
mod toml;

pub use disk::{FileError, write_atomically};
pub(crate) use disk::{in_file, lock_folder, map_file};
pub use model::{open_model, open_model_with};
pub use npz::{read_npz, write_npz};
pub(crate) use spelling::suggest;
pub(crate) use toml::{TomlFault, parse_toml, read_toml};
