//! Recognises the kinds of `Resize` on which the frameworks and ONNX agree.

use tenon_plugin_api::ops::{Coordinates, Interpolation, Nearest, Resize};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, bail, ensure};

/// A [`Resize`] of the height and width of an NCHW image.
#[derive(Clone, Copy)]
pub enum ImageResize {
    /// Each pixel is repeated a whole number of times.
    Repeated,
    /// Bilinear, between the centres of pixels or else between the corner pixels.
    Bilinear {
        /// Whether the corner pixels meet.
        align_corners: bool,
    },
}

impl ImageResize {
    /// The kind of a node, or the reason for declining it.
    pub fn of(op: &Resize, node: Node) -> Result<Self> {
        use Coordinates::{AlignCorners, Asymmetric, HalfPixel, PytorchHalfPixel};
        let (from, to) = (node.input(0).shape(), &op.sizes[..]);
        let is_image = from.len() == 4 && from[..2] == to[..2] && !from.contains(&0);
        ensure!(is_image && to[2] > 1 && to[3] > 1, "{from:?} to {to:?} does not resize an image");
        let is_ratio =
            |(axis, &scale): (usize, &f32)| f64::from(scale) * from[axis] as f64 == to[axis] as f64;
        ensure!(op.scales.iter().enumerate().all(is_ratio), "the scales are not the sizes' ratios");
        let is_multiple = to[2] % from[2] == 0 && to[3] % from[3] == 0;
        match (op.mode, op.coordinate_transformation_mode) {
            _ if op.antialias => bail!("antialiasing is not supported"),
            (Interpolation::Nearest, Asymmetric)
                if is_multiple && op.nearest_mode == Nearest::Floor =>
            {
                Ok(Self::Repeated)
            }
            (Interpolation::Linear, HalfPixel | PytorchHalfPixel) => {
                Ok(Self::Bilinear { align_corners: false })
            }
            (Interpolation::Linear, AlignCorners) => Ok(Self::Bilinear { align_corners: true }),
            (mode, coordinates) => {
                bail!(
                    "this {} resize in {} coordinates is not supported",
                    mode.as_str(),
                    coordinates.as_str()
                )
            }
        }
    }
}
