//! Reading and writing the user's files: no other program changes a result, and nothing is lost.

mod bad_files;
mod bundles;
mod folders;
mod fuzzing;
mod large;
mod metadata;
mod open_models;
mod writing;
