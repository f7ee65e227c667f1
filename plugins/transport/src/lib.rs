//! Runs a child process and calls it, so that its crash or hang is an error and nothing more.
//!
//! The host runs isolated plugins this way, and the Python backends run their workers. Each user
//! brings its own requests and replies. Linux only.
//!
//! A [`ChildProcess`] heads its own process group, and starts with two special descriptors:
//!
//! - Its standard input is a socket, on which it reads a request and writes one reply.
//! - Its standard output is its *lifeline*, which it keeps open and does not use. The kernel kills
//!   the group when the parent's end of that pipe closes, even if the parent itself was killed.
//!
//! A message is a JSON body and any number of blobs. On the socket it is the eight bytes
//! `tenon\0\0\x01`, the number of blobs, and then the body and each blob, each after its length.
//! Numbers are little-endian and have 64 bits. Tensors do not cross the socket: they lie in
//! [`SharedBlocks`].
//!
//! A child that is written in Rust answers with [`serve`].

mod channel;
mod child;
mod crash;
mod memory;
mod serve;

pub use channel::Message;
pub use child::ChildProcess;
pub use crash::Crash;
pub use memory::{Block, SharedBlocks, SharedFile};
pub use serve::serve;
