//! Reading and writing the user's files: no other program changes a result, and nothing is lost.

mod folders;
mod metadata;
mod open_models;
mod writing;
