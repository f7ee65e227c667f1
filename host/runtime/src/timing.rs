//! What a profiled run records.

use std::time::Duration;

use tenon_ir::Origin;

/// Stands for the operator of a region whose backend does not time its kernels.
pub(crate) const WHOLE_REGION: &str = "whole region";

/// The time that one kernel took in one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The backend that ran it.
    pub backend: String,
    /// What the backend calls it.
    pub kernel: String,
    /// The model's node that it works for.
    pub node: String,
    /// That node's operator, or the product's if the kernel has one fused into it.
    pub op: String,
    /// Whether it computes, as opposed to only changing a layout or copying.
    pub computes: bool,
    /// How long it took.
    pub time: Duration,
    /// The multiplications and additions of the products that it computes, done directly.
    pub operations: u64,
    /// Whether those are on 8-bit integers.
    pub is_integer: bool,
}

impl Timing {
    pub(crate) fn of_node(backend: &str, origin: &Origin, time: Duration) -> Self {
        let (kernel, node) = (origin.op.to_string(), origin.name().into());
        Self {
            backend: backend.into(),
            op: origin.op.to_string(),
            kernel,
            node,
            computes: true,
            time,
            operations: 0,
            is_integer: false,
        }
    }
}
