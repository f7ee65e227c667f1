//! Normalisations.

mod channel;
pub(crate) mod layer;
mod local;
pub(crate) mod moments;
pub(crate) mod softmax;
