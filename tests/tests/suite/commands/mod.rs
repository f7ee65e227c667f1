//! The commands, as a user calls them.

mod measuring;
mod models;
mod pages;
mod plugin;
mod setup;
mod summaries;
