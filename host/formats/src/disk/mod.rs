//! Reading and writing files so that no other program can change a result, and nothing is lost.

mod drafts;
mod error;
mod folder;
mod identity;
mod read;
mod write;

pub use drafts::{DraftFolder, lock_folder};
pub use error::{FileError, in_file};
pub use folder::{OwnedFolder, files_in, hash_file};
pub use identity::{is_same_file, is_standard_output, refuse_input};
pub use read::{Access, map_copy, map_file, open_regular, release_mapped_pages};
pub use write::{Draft, write_atomically};
