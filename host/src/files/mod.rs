//! The files that users hand to Tenon: models, tensors in NumPy's `.npz`, and TOML.

mod bundle;
mod disk;
mod model;
mod npy;
mod npz;
mod spelling;
mod toml;

pub(crate) use bundle::{Packed, Recipe, is_bundle, name_constants, write_bundle};
pub use disk::{FileError, write_atomically};
pub(crate) use disk::{in_file, lock_folder, map_file, release_mapped_pages};
pub use model::{Model, open_model, open_model_with};
pub use npz::{read_npz, write_npz};
pub(crate) use spelling::suggest;
pub(crate) use toml::{TomlFault, parse_toml, read_toml};
