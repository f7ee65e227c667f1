//! The text form of a graph, which [`parse`] reads and `Display` writes.
//!
//! ```
//! let graph = tenon_ir::text::parse(
//!     "tenon 1
//!      graph(x: f32[batch, 2]) opset 17 {
//!        limit: f32[] = 6             # a constant
//!        y = Clip(x, _, limit)        # `_` leaves an operand out
//!        z = Softmax(y, axis=-1) from head/softmax
//!        return z as scores
//!      }",
//! )?;
//! assert_eq!(graph.nodes()[1].name(), "head/softmax");
//! # Ok::<(), tenon_ir::text::ParseError>(())
//! ```
//!
//! `docs/formats.md` has the whole grammar.

mod literal;
mod parser;
mod printer;
mod scanner;
#[cfg(test)]
mod tests;

pub use parser::{parse, parse_tensor};
pub use printer::abridged;
pub use scanner::ParseError;

use crate::{Node, Tensor};

/// The version of the text form, which its first line states.
pub const VERSION: u32 = 1;

/// Whether `bytes` start as a text graph does, of whatever version.
pub fn is_text(bytes: &[u8]) -> bool {
    let start = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    parser::version_keyword(&mut scanner::Scanner::new(start))
}

/// A tensor as [`parse_tensor`] reads it. An attribute that is a tensor is held as such a text.
pub fn tensor_text(tensor: &Tensor) -> String {
    let elements = std::fmt::from_fn(|f| literal::write_tensor(f, tensor, false));
    format!("{} = {elements}", tensor.ty())
}

/// How many of a body's `inputs` are captures when no `|` marks them.
fn implied_captures(op: &str, inputs: usize) -> usize {
    if op == Node::COMPOSITE || op == Node::REGION { inputs } else { 0 }
}
