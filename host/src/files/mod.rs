//! The files that users hand to Tenon: models, and tensors in NumPy's `.npz`.

mod disk;
mod model;
mod npy;
mod npz;

pub use disk::{FileError, write_atomically};
pub(crate) use disk::{in_file, map_file};
pub use model::{open_model, open_model_with};
pub use npz::{read_npz, write_npz};
