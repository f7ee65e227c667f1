//! Fuses the elementwise operators that follow a convolution or a matrix product into it.

use tenon_plugin_api::sdk::{Chain, Group, Node, OpRule, Operand, PatternRule, Value};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Operator, Result, bail, ensure, error, ops};

use super::{Builder, activation};
use crate::program::{Algorithm, PostOp, Primitive};
use crate::tensor::{Desc, Tensor, is_one};

/// Begins the call of a node's primitive.
type Begin = fn(&mut Builder, Node) -> Result<Head>;

/// The rule for an operator with nothing fused into it.
pub fn alone<O: Operator>(begin: Begin) -> OpRule<Builder, O> {
    OpRule::new(move |out, _, node| {
        begin(out, node)?.finish(out, node.output(0));
        Ok(())
    })
}

/// The rule for one of `heads` and then any of: a bias, a scale, a residual sum, an activation.
pub fn fused(name: &str, heads: &[&str], begin: Begin) -> PatternRule<Builder> {
    let chain = Chain::new(name, heads)
        .maybe(&[ops::Add::NAME], &[Operand::CONSTANT])
        .maybe(&[ops::Mul::NAME, ops::Div::NAME], &[Operand::CONSTANT])
        .maybe(&[ops::Add::NAME], &[Operand::ANY])
        .maybe(activation::NAMES, &[]);
    PatternRule::new(chain.patterns(), move |out, group| {
        let mut head = begin(out, group.first())?;
        for (previous, node) in group.nodes().zip(group.nodes().skip(1)) {
            head.fuse(out, group, node, previous.output(0))?;
        }
        head.finish(out, group.root().output(0));
        Ok(())
    })
}

/// A call of a primitive that has data, weights and an optional bias, and that can still grow.
pub struct Head {
    pub primitive: Primitive,
    pub sources: Vec<Tensor>,
    pub post_ops: Vec<PostOp>,
    /// The result as the primitive sees it, which may be with its leading axes merged.
    pub result: Desc,
}

impl Head {
    fn is_convolution(&self) -> bool {
        matches!(self.primitive, Primitive::Convolution(_) | Primitive::Deconvolution(_))
    }

    /// Combines the result, whose shape in the model is `shape`, with an operand.
    pub fn combine(
        &mut self,
        out: &mut Builder,
        algorithm: Algorithm,
        operand: &Tensor,
        shape: &[Size],
    ) -> Result<()> {
        let rank = self.result.rank();
        let channel = if self.is_convolution() { 1 } else { rank - 1 };
        let channels = self.result.shape[channel].clone();
        let operand = operand.with_rank(shape.len());
        let elements = operand.desc.elements();
        let model_channel = if self.is_convolution() { 1 } else { shape.len() - 1 };
        let per_channel = elements == channels && operand.shape()[model_channel] == channels;
        let mut seen = vec![Size::from(1); rank];
        if per_channel {
            seen[channel] = channels.clone();
        } else if operand.shape() == shape {
            seen.clone_from(&self.result.shape);
        } else if !is_one(&elements) {
            bail!("oneDNN is slow to fuse a broadcast of {:?} to {shape:?}", operand.shape());
        }
        let is_first = self.sources.len() == 2 && self.post_ops.is_empty();
        if algorithm == Algorithm::ADD && per_channel && is_first {
            let bias_shape = if self.is_convolution() { vec![channels] } else { seen };
            self.sources.push(out.flatten(&operand, &bias_shape));
        } else {
            let operand = out.reshape(&operand, &seen);
            let operand = out.arrange(&operand, &self.result.layout());
            self.post_ops.push(PostOp::Binary(algorithm, operand));
        }
        Ok(())
    }

    /// Whether each element of the data is multiplied often enough to pay for converting it.
    fn repays_bf16(&self) -> bool {
        let (data, weights) = (&self.sources[0].desc, &self.sources[1].desc);
        let is_dense = matches!(self.primitive, Primitive::Convolution(_) | Primitive::Linear);
        is_dense && data.dtype == DType::F32 && weights.elements().at_least(&data.shape[1] * 32)
    }

    /// Calls the primitive, whose result is `value`.
    fn finish(mut self, out: &mut Builder, value: Value) {
        if out.settings.bf16 && self.repays_bf16() {
            for source in &mut self.sources[..2] {
                let narrow = Desc::new(source.shape(), &source.desc.layout()).of(DType::BF16);
                *source = out.call(Primitive::Reorder, vec![source.clone()], narrow);
            }
        }
        let y = out.call_with(self.primitive, self.sources, self.post_ops, self.result);
        let y = if y.shape() == value.sizes() { y } else { out.reshape(&y, &value.sizes()) };
        out.set(value, y);
    }

    /// Takes in a node that reads `value`, the result so far.
    fn fuse(&mut self, out: &mut Builder, group: Group, node: Node, value: Value) -> Result<()> {
        let algorithm = match node.op() {
            ops::Add::NAME => node.decode::<ops::Add>().map(|_| Algorithm::ADD)?,
            ops::Mul::NAME => node.decode::<ops::Mul>().map(|_| Algorithm::MUL)?,
            ops::Div::NAME => node.decode::<ops::Div>().map(|_| Algorithm::DIV)?,
            op => {
                let post_ops = activation::post_ops(out, node)?;
                let reason =
                    || error!("a fused {op} mishandles NaN or infinity, which needs `finite_math`");
                self.post_ops.extend(post_ops.ok_or_else(reason)?);
                return Ok(());
            }
        };
        let other = node.input(usize::from(node.input(0) == value));
        ensure!(!group.computes(other), "both operands of {} are inside the pattern", node.op());
        let (before, after) = (&value.sizes(), &node.output(0).sizes());
        ensure!(
            before == after,
            "{} broadcasts the result from {before:?} to {after:?}",
            node.op()
        );
        let other = out.get(other)?;
        self.combine(out, algorithm, &other, after)
    }
}
