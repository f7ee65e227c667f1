//! Recurrent layers, with ONNX's operands in ONNX's order and time as the first axis.
//!
//! With `D` directions and `G` gates of size `H`, the operands are `x` `[T, N, I]`, the weights
//! `[D, G*H, I]` and `[D, G*H, H]`, the bias `[D, 2*G*H]`, each sample's i32 length `[N]` and the
//! initial state `[D, N, H]`. The results are every state `[T, D, N, H]`, which is zero past a
//! sample's length, and the last state `[D, N, H]`, which is zero if the length is.
//!
//! `activations` has ONNX's names for every direction in turn. `activation_alpha` and
//! `activation_beta` have one item for each of them that takes that parameter.

operators! {
    /// A layer with one gate.
    RNN {
        /// Which way time runs.
        direction: Direction,
        /// One function for each direction.
        activations: Vec<String>,
        /// The functions' first parameters.
        activation_alpha: Vec<f32>,
        /// The functions' second parameters.
        activation_beta: Vec<f32>,
        /// The bound on each gate's sum, perhaps infinity.
        clip: f32,
    }
    /// A layer with update, reset and hidden gates, in that order.
    GRU {
        /// Which way time runs.
        direction: Direction,
        /// Two functions for each direction.
        activations: Vec<String>,
        /// The functions' first parameters.
        activation_alpha: Vec<f32>,
        /// The functions' second parameters.
        activation_beta: Vec<f32>,
        /// The bound on each gate's sum, perhaps infinity.
        clip: f32,
        /// Whether the reset gate applies after the state's product and bias, not before.
        linear_before_reset: bool,
    }
    /// A layer with input, output, forget and cell gates, in that order. It also takes the initial
    /// cell `[D, N, H]` and optional peepholes `[D, 3*H]`, and also gives the last cell.
    LSTM {
        /// Which way time runs.
        direction: Direction,
        /// Three functions for each direction.
        activations: Vec<String>,
        /// The functions' first parameters.
        activation_alpha: Vec<f32>,
        /// The functions' second parameters.
        activation_beta: Vec<f32>,
        /// The bound on each gate's sum, perhaps infinity.
        clip: f32,
        /// Whether the forget gate is one minus the input gate.
        input_forget: bool,
    }
}

choice! {
    /// Which way a recurrent layer reads its input.
    Direction {
        /// From the first step.
        Forward = "forward",
        /// From each sample's last step.
        Reverse = "reverse",
        /// Forward, and then in reverse with other weights.
        Bidirectional = "bidirectional",
    }
}
