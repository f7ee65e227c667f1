//! RNN, GRU and LSTM: one product for the inputs of all steps, and then the loop over time.

use tenon_plugin_api::ops::{self, Direction};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Layout, Result, ensure, register};

use super::Builder;
use crate::kernels::gates::Activation;
use crate::kernels::pack::Format;
use crate::kernels::recurrent::{Cell, Recurrent};

/// The attributes that the three layers share.
struct Layer<'a> {
    direction: Direction,
    activations: &'a [String],
    parameters: [&'a [f32]; 2],
    clip: f32,
}

fn lower(builder: &mut Builder, cell: Cell, layer: Layer, node: Node) -> Result<()> {
    let activations =
        Activation::list(layer.activations, layer.parameters[0], layer.parameters[1])?;
    let mut operands = builder.begin(node)?;
    for (index, operand) in operands.iter_mut().enumerate() {
        // Packing reads constant weights as they are stored.
        if !([1, 2].contains(&index) && builder.is_constant(operand)) {
            *operand = builder.widen(operand);
        }
    }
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
    let (packed, panels) = builder.pack_as(&weights, 1, Format::Floats)?;
    let mut reads = vec![from_inputs, packed];
    reads.extend(operands[3..].iter().map(|operand| builder.dense(operand, &Layout::plain())));
    let results: Vec<_> = node
        .outputs()
        .map(|value| builder.allocate(DType::F32, value.shape(), &Layout::plain()))
        .collect();
    builder.push(
        Recurrent { cell, directions, activations, clip: layer.clip, steps, batch, panels },
        &reads,
        &results,
    );
    node.outputs().zip(results).for_each(|(value, tensor)| builder.define(value, tensor));
    Ok(())
}

macro_rules! layer {
    ($op:ident) => {
        Layer {
            direction: $op.direction,
            activations: &$op.activations,
            parameters: [&$op.activation_alpha, &$op.activation_beta],
            clip: $op.clip,
        }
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
        let has_peepholes = node.optional_input(7).is_some();
        lower(
            builder,
            Cell::Memory { input_forget: op.input_forget, has_peepholes },
            layer!(op),
            node,
        )
    }),
);
