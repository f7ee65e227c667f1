//! Lets a step overwrite an operand that nothing reads afterwards, which keeps the cache warm.

use rustc_hash::FxHashMap;
use tenon_kit::chain::{BufferId, Buffers};

use crate::program::{Algorithm, Eltwise, PostOp, Primitive, Real, Step};
use crate::tensor::Tensor;

/// The index of the last step that reads each buffer.
pub struct LastReads(FxHashMap<BufferId, usize>);

impl LastReads {
    pub fn new(steps: &[Step]) -> Self {
        let reads = steps
            .iter()
            .enumerate()
            .flat_map(|(time, step)| step.reads().map(move |tensor| (tensor.buffer, time)));
        Self(reads.collect())
    }

    /// Makes the step with index `time` work in place, if it can.
    pub fn work_in_place(&self, buffers: &mut Buffers, step: &mut Step, time: usize) {
        let mut overwrite = |step: &Step, operand: &Tensor| {
            let buffer = operand.buffer;
            self.0[&buffer] == time
                && operand.desc == step.result.desc
                && step.reads().filter(|tensor| tensor.buffer == buffer).count() == 1
                && buffers.overwrite(buffer, step.result.buffer)
        };
        match (&step.primitive, step.post_ops.first()) {
            (Primitive::Eltwise(_) | Primitive::Binary(_) | Primitive::Softmax(_), _) => {
                overwrite(step, &step.sources[0]);
            }
            (
                Primitive::Convolution(_) | Primitive::Linear,
                Some(PostOp::Binary(Algorithm::ADD, residual)),
            ) if overwrite(step, residual) => step.post_ops[0] = PostOp::Sum(Real(1.)),
            _ => {}
        }
        let residual = step.post_ops.iter().enumerate().find_map(|(index, op)| match op {
            PostOp::Residual(factor, operand) => Some((index, *factor, operand.clone())),
            _ => None,
        });
        let Some((index, Real(factor), operand)) = residual else { return };
        if step.primitive.packs_weights() && overwrite(step, &operand) {
            step.post_ops[index] = PostOp::Sum(Real(factor));
        } else {
            // A binary post-op has no factor, so the other term is divided by it for a moment.
            let [divide, multiply] =
                [factor.recip(), factor].map(Eltwise::scale).map(PostOp::Eltwise);
            step.post_ops
                .splice(index..=index, [divide, PostOp::Binary(Algorithm::ADD, operand), multiply]);
        }
    }
}
