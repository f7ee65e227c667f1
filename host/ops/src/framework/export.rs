//! A core operator as an ONNX node.

use tenon_ir::{Attrs, Tensor};
use tenon_plugin_api::Result;

/// The ONNX node that stands for a node in normal form.
#[derive(Clone, Debug)]
pub struct Export {
    /// The ONNX operator.
    pub op: &'static str,
    /// Its attributes.
    pub attrs: Attrs,
    /// The constants to insert among the operands, in turn, each at its position. `None` is an
    /// operand that is left out.
    pub constants: Vec<(usize, Option<Tensor>)>,
    /// Says that ONNX has no such node, so that the decomposition must be written instead.
    pub(crate) decomposed: bool,
    operands: usize,
}

impl Export {
    /// The opset that the node is written in.
    pub const OPSET: u32 = 21;

    pub(super) fn new(op: &'static str, attrs: Attrs, operands: usize) -> Self {
        Self { op, attrs, constants: Vec::new(), decomposed: false, operands }
    }

    /// Inserts a constant operand, leaving out any that are missing before it.
    pub(crate) fn insert(&mut self, position: usize, tensor: Tensor) {
        self.constants.extend((self.operands..position).map(|skipped| (skipped, None)));
        self.constants.push((position, Some(tensor)));
        self.operands = self.operands.max(position) + 1;
    }

    /// Turns an attribute that is a list of integers into an operand.
    pub(crate) fn move_to_operand(&mut self, attribute: &str, position: usize) -> Result<()> {
        let values: Vec<i64> = self.attrs.require(attribute)?;
        self.attrs.remove(attribute);
        self.insert(position, Tensor::new([values.len()], &values)?);
        Ok(())
    }
}
