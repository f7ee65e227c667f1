//! What a plugin's author does: start, build, check, pack and install it, and run it isolated.

mod check;
mod isolation;
mod packs;
mod scaffolds;
mod shipping;
mod vendor;

const RELU: &str = "tenon 1 graph(x: f32[4]) opset 17 { y = Relu(x); return y }";
