//! What a plan says of one quantised edge.

use serde::{Deserialize, Serialize};
use tenon_ir::{DType, Tensor, TensorType};
use tenon_plugin_api::{Result, ensure, f16};

use crate::config::Form;
use crate::model::{Edge, Model};

/// The `nbits` of an edge that stays in float.
pub const FLOAT: i32 = -1;
/// The `nbits` of an edge whose consumer computes in f16.
pub const HALF: i32 = 16;

/// How one edge is stored: real = (stored − zero point) × scale.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Encoding {
    pub nbits: i32,
    #[serde(default)]
    pub signed: bool,
    /// The axis along which the scales lie, if there is one for each channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub axis: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scale: Vec<f32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zero_point: Vec<i32>,
    /// Whether a layer's weights are rounded so that each filter's errors cancel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub balanced: bool,
    /// Whether a product's input gets its scale and zero point in each run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dynamic: bool,
    /// Whether a product's input goes to `MatMulInteger`, as a dynamic one always does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub integer: bool,
    /// What each channel of a product's input is divided by, and its weights are multiplied by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub smoothing: Vec<f32>,
    /// How many of a filter's weights share a scale, if they are in blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_size: Option<usize>,
    /// The name of the blocks in the `.npz` file beside the plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<Form>,
}

impl Encoding {
    pub fn float() -> Self {
        Self { nbits: FLOAT, ..Self::default() }
    }

    pub fn has_blocks(&self) -> bool {
        self.array.is_some() || self.block_size.is_some()
    }

    /// Whether real = stored × scale, with a scale for the whole or for each channel.
    pub fn is_symmetric(&self) -> bool {
        self.signed && !self.has_blocks() && self.zero_point.iter().all(|&it| it == 0)
    }

    /// The least and the greatest stored number.
    pub fn bounds(&self) -> (i32, i32) {
        let half = 1 << (self.nbits - 1);
        if self.signed { (-half, half - 1) } else { (0, 2 * half - 1) }
    }

    pub fn validate(&self, model: &Model, edge: Edge) -> Result<()> {
        let (value, shape) = (edge.value, model.shape(edge.value));
        let product = edge.consumer.and_then(|id| model.product(id));
        let is_input = product.is_some_and(|layer| model.input(layer) == edge)
            && model.graph.constant(value).is_none();
        ensure!(
            self.smoothing.is_empty() || is_input && shape.last() == Some(&self.smoothing.len()),
            "`smoothing` needs the input of a matrix product, and a factor for each of its channels"
        );
        ensure!(
            self.smoothing.iter().all(|it| it.is_normal() && *it > 0.),
            "a factor of `smoothing` is not positive and finite"
        );
        if self.nbits == FLOAT {
            return Ok(());
        }
        ensure!(model.is_f32(value), "only f32 is quantised");
        ensure!(
            (2..=8).contains(&self.nbits),
            "`nbits` is from 2 to 8, or -1, and not {}",
            self.nbits
        );
        ensure!(
            !self.dynamic && !self.integer || is_input && self.nbits == 8,
            "`dynamic` and `integer` are for the input of a matrix product, in 8 bits"
        );
        if self.dynamic {
            return Ok(());
        }
        if self.has_blocks() {
            let is_table = edge.consumer.and_then(|id| model.table(id)) == Some(edge);
            let is_matrix = is_table || product.is_some_and(|layer| layer.weights == edge);
            ensure!(is_matrix, "blocks are for the weights of a matrix product or a lookup");
            return Ok(());
        }
        let is_constant = model.graph.constant(value).is_some();
        ensure!(
            self.axis.is_none_or(|axis| is_constant && axis < shape.len()),
            "`axis` must be an axis of weights"
        );
        let (count, scales, zeros) =
            (self.axis.map_or(1, |axis| shape[axis]), self.scale.len(), self.zero_point.len());
        ensure!(
            scales == count && zeros == count,
            "it needs {count} scales and zero points, not {scales} and {zeros}"
        );
        ensure!(
            self.scale.iter().all(|it| it.is_finite() && *it > 0.),
            "a scale is not positive and finite"
        );
        let (low, high) = self.bounds();
        ensure!(
            self.zero_point.iter().all(|it| (low..=high).contains(it)),
            "a zero point is outside {low} to {high}"
        );
        Ok(())
    }

    pub fn stored(
        &self,
        shape: &[usize],
        numbers: impl IntoIterator<Item = i32>,
    ) -> Result<Tensor> {
        let bytes: Vec<_> = numbers.into_iter().map(|number| number as u8).collect();
        Tensor::from_bytes(
            TensorType::new(if self.signed { DType::I8 } else { DType::U8 }, shape),
            &bytes,
        )
    }
}

/// The next scale that f16 holds, so that it takes two bytes, unless that is much larger.
pub fn short_scale(scale: f32) -> f32 {
    let nearest = f16::from_f32(scale);
    let above = f16::from_bits(nearest.to_bits() + u16::from(nearest.to_f32() < scale)).to_f32();
    if above <= 1.05 * scale { above } else { scale }
}
