//! Normalisations.

mod channel;
mod layer;
mod local;
pub(crate) mod moments;
pub(crate) mod softmax;
