//! Tests across the host and its plugins. They are one program, because linking is slow.

mod bundled_plugins;
mod discovery;
mod faulty_plugin;
mod partition;
mod plugin_command;
mod setup_command;
