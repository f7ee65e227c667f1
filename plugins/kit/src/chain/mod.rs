//! The kernel chain: an [`Executable`](tenon_plugin_api::sdk::Executable) made of a list of kernels.
//!
//! A backend declares its [`Buffers`], lists the [`Step`]s that read and write them, and says how
//! to run one kernel by implementing [`Kernels`]. The [`Chain`] plans the temporaries inside the
//! host's scratch memory, hands each kernel its operands, and reports to the profiler.
//!
//! A view (a reshape, say) needs no step: it is the same [`Slot`] read under another shape.

mod buffers;
mod plan;
mod run;

pub use buffers::{BufferId, Buffers, Home, Slot};
pub use plan::Step;
pub use run::{Chain, Kernels, Operands};
