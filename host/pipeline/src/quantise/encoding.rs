//! What a plan says of one quantised edge.

use serde::{Deserialize, Serialize};
use tenon_plugin_api::f16;

use crate::config::Form;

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
}

/// The next scale that f16 holds, so that it takes two bytes, unless that is much larger.
pub fn short_scale(scale: f32) -> f32 {
    let nearest = f16::from_f32(scale);
    let above = f16::from_bits(nearest.to_bits() + u16::from(nearest.to_f32() < scale)).to_f32();
    if above <= 1.05 * scale { above } else { scale }
}
