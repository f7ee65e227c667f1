//! The kernels: each is one parallel loop over memory that [`lower`](crate::lower) has laid out.
//!
//! A kernel is made from the [`Tensor`](crate::tensor::Tensor)s that it will run on, and keeps
//! their geometry. That, and tasks that write separate elements, is what makes its pointer
//! arithmetic sound. Operands may be unaligned, as constants in a mapped file are.
#![allow(unsafe_code)]

pub mod attention;
pub mod blocks;
pub mod cache;
pub mod copy;
pub mod depthwise;
mod dot;
pub mod epilogue;
pub mod function;
pub mod gates;
pub mod gather;
mod grid;
pub mod halves;
mod launch;
mod lone_row;
mod machine;
pub mod moments;
pub mod normalize;
pub mod pack;
pub mod pack_bytes;
mod partials;
mod pixels;
pub mod pointwise;
pub mod pool;
pub mod product;
pub mod quantize;
pub mod ranking;
pub mod recurrent;
pub mod reduce;
pub mod regions;
pub mod resize;
pub mod rotary;
pub mod scatter;
mod tile;
mod total;
pub mod winograd;
mod workspace;

pub use launch::{Call, Kernel, Memory};
pub use machine::Machine;
