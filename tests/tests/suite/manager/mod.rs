//! Finding and loading plugins, and surviving those that misbehave.

mod bundled_plugins;
mod discovery;
mod faulty_plugin;
