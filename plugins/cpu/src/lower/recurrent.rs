//! RNN, GRU and LSTM: one product for the inputs of all steps, and then the loop over time.

use tenon_plugin_api::ops::{self, Direction};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Layout, Result, ensure, register};

use super::Builder;
use crate::kernels::recurrent::{Cell, Recurrent};

/// The attributes that the three layers share.
struct Layer<'a> {
    direction: Direction,
    activations: &'a [String],
    clip: f32,
}

fn lower(builder: &mut Builder, cell: Cell, layer: Layer, node: Node) -> Result<()> {
    let usual: &[&str] = match cell {
        Cell::Plain => &["Tanh"],
        Cell::Gated { .. } => &["Sigmoid", "Tanh"],
        Cell::Memory => &["Sigmoid", "Tanh", "Tanh"],
    };
    ensure!(
        layer.activations.chunks(usual.len()).all(|own| own == usual),
        "only {usual:?} are supported"
    );
    ensure!(layer.clip == f32::INFINITY, "clipping is not supported");
    let operands = builder.begin(node)?;
    ensure!(operands[0].dtype == DType::F32, "{} is not supported", operands[0].dtype);
    let directions: &[bool] = match layer.direction {
        Direction::Forward => &[false],
        Direction::Reverse => &[true],
        Direction::Bidirectional => &[false, true],
    };
    let (x, hidden, gates) = (&operands[0], operands[2].shape[2], directions.len() * cell.gates());
    let (steps, batch) = (x.shape[0], x.shape[1]);
    let weights = builder.reshape(&operands[1], &[gates * hidden, x.shape[2]]).permuted(&[1, 0]);
    let from_inputs = builder.matmul(x, &weights, &[steps, batch, gates * hidden])?;
    let weights = builder.reshape(&operands[2], &[gates, hidden, hidden]).permuted(&[0, 2, 1]);
    let (packed, panels) = builder.pack(&weights, 1)?;
    let mut reads = vec![from_inputs, packed];
    reads.extend(operands[3..].iter().map(|operand| builder.dense(operand, &Layout::plain())));
    let results: Vec<_> = node
        .outputs()
        .map(|value| builder.allocate(DType::F32, value.shape(), &Layout::plain()))
        .collect();
    builder.push(Recurrent { cell, directions, steps, batch, panels }, &reads, &results);
    node.outputs().zip(results).for_each(|(value, tensor)| builder.define(value, tensor));
    Ok(())
}

macro_rules! layer {
    ($op:ident) => {
        Layer { direction: $op.direction, activations: &$op.activations, clip: $op.clip }
    };
}

register!(
    Builder,
    OpRule::new(|builder, op: &ops::RNN, node| lower(builder, Cell::Plain, layer!(op), node)),
    OpRule::new(|builder, op: &ops::GRU, node| {
        lower(
            builder,
            Cell::Gated { linear_before_reset: op.linear_before_reset },
            layer!(op),
            node,
        )
    }),
    OpRule::new(|builder, op: &ops::LSTM, node| {
        ensure!(
            !op.input_forget && node.optional_input(7).is_none(),
            "coupled gates and peepholes are not supported"
        );
        lower(builder, Cell::Memory, layer!(op), node)
    }),
);
