//! Recurrent layers with ONNX's default activations, as a loop over time.
//!
//! `nn.LSTM` and its kin order their gates differently, and have no peepholes or lengths.

use tenon_kit::python::rules::{plain, require_elements};
use tenon_kit::python::{Script, list, literal};
use tenon_plugin_api::ops::{Direction, GRU, LSTM, RNN};
use tenon_plugin_api::{Result, ensure, register};

use super::{FLOATS, optional};

register!(
    Script,
    plain(FLOATS, |op: &RNN, _| format!(
        "rnn($0, $1, $2, $3, $4, $5, {})",
        reversals(op.direction)
    ))
    .check(require_elements)
    .check(|op, _| require_defaults(&op.activations, &["Tanh"], op.clip)),
    plain(FLOATS, |op: &GRU, _| {
        let (reverse, linear) = (reversals(op.direction), literal(&op.linear_before_reset));
        format!("gru($0, $1, $2, $3, $4, $5, {reverse}, linear_before_reset={linear})")
    })
    .check(require_elements)
    .check(|op, _| require_defaults(&op.activations, &["Sigmoid", "Tanh"], op.clip)),
    plain(FLOATS, |op: &LSTM, node| {
        let (peepholes, reverse) = (optional(node, 7), reversals(op.direction));
        format!("lstm($0, $1, $2, $3, $4, $5, $6{peepholes}, {reverse})")
    })
    .check(require_elements)
    .check(|op, _| {
        ensure!(!op.input_forget, "`input_forget` is not supported");
        require_defaults(&op.activations, &["Sigmoid", "Tanh", "Tanh"], op.clip)
    }),
);

fn require_defaults(activations: &[String], defaults: &[&str], clip: f32) -> Result<()> {
    let are_defaults = activations.chunks(defaults.len()).all(|own| own == defaults);
    ensure!(are_defaults, "the activations are {activations:?}, not {defaults:?}");
    ensure!(clip == f32::INFINITY, "`clip` is not supported");
    Ok(())
}

/// The argument that says whether each direction runs backwards.
fn reversals(direction: Direction) -> String {
    let flags: &[_] = match direction {
        Direction::Forward => &["False"],
        Direction::Reverse => &["True"],
        Direction::Bidirectional => &["False", "True"],
    };
    format!("reverse={}", list(flags))
}
