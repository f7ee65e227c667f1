//! Tests across the host and its plugins. They are one program, because linking is slow.

mod bad_files;
mod bundled_plugins;
mod conformance;
mod cpu;
mod discovery;
mod dnnl_case;
mod dnnl_emit;
mod dnnl_operators;
mod dnnl_random;
mod dnnl_session;
mod every_backend;
mod faulty_plugin;
mod model_commands;
mod operator_table;
mod partition;
mod passes;
mod plugin_command;
mod python;
mod runtime;
mod setup_command;
mod tensorrt_planning;
mod tensorrt_read_back;
mod tensorrt_running;
mod tensorrt_simulator;
mod verify;
mod zoo;
