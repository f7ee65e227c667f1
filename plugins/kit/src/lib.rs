//! What Tenon's bundled plugins share.

pub mod source;
pub mod weights;

pub mod chain;
pub mod custom;
pub mod python;
pub mod worker;
