//! Recurrent layers.

mod activation;
mod kernel;
mod layers;
