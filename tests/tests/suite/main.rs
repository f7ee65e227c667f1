//! Tests across the host and its plugins. They are one program, because linking is slow.

mod authors;
mod backends;
mod commands;
mod conformance;
mod cpu;
mod custom;
mod dnnl;
mod docs;
mod files;
mod frozen;
mod manager;
mod packages;
mod partition;
mod passes;
mod pipeline;
mod provider;
mod python;
mod quantization;
mod runtime;
mod tensorrt;
mod verify;
