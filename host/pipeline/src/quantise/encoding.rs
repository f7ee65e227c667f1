//! What a plan says of one quantised edge.

use serde::{Deserialize, Serialize};

/// The `nbits` of an edge that stays in float.
pub const FLOAT: i32 = -1;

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
    #[serde(default)]
    pub scale: Vec<f32>,
    #[serde(default)]
    pub zero_point: Vec<i32>,
    /// Whether a layer's weights are rounded so that each filter's errors cancel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub balanced: bool,
}
