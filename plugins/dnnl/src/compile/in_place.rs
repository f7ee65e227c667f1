//! Lets a step overwrite an operand that nothing reads afterwards, which keeps the cache warm.

use rustc_hash::FxHashMap;
use tenon_kit::chain::{BufferId, Buffers};

use crate::program::{Algorithm, PostOp, Primitive, Step};
use crate::tensor::Tensor;

/// The index of the last step that reads each buffer.
pub struct LastReads(FxHashMap<BufferId, usize>);

impl LastReads {
    pub fn new(steps: &[Step]) -> Self {
        let reads = steps
            .iter()
            .enumerate()
            .flat_map(|(time, step)| step.reads().map(move |tensor| (tensor.slot.buffer, time)));
        Self(reads.collect())
    }

    /// Makes the step with index `time` work in place, if it can.
    pub fn work_in_place(&self, buffers: &mut Buffers, step: &mut Step, time: usize) {
        let mut overwrite = |step: &Step, operand: &Tensor| {
            let buffer = operand.slot.buffer;
            self.0[&buffer] == time
                && operand.desc == step.result.desc
                && step.reads().filter(|tensor| tensor.slot.buffer == buffer).count() == 1
                && buffers.overwrite(buffer, step.result.slot.buffer)
        };
        match (&step.primitive, step.post_ops.first()) {
            (Primitive::Eltwise(_) | Primitive::Binary(_) | Primitive::Softmax(_), _) => {
                overwrite(step, &step.sources[0]);
            }
            (
                Primitive::Convolution(_) | Primitive::Linear,
                Some(PostOp::Binary(Algorithm::ADD, residual)),
            ) if overwrite(step, residual) => step.post_ops[0] = PostOp::Sum,
            _ => {}
        }
    }
}
