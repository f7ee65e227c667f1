//! Recognises the kinds of `Resize` on which the frameworks and ONNX agree.

use tenon_plugin_api::ops::{Coordinates, Interpolation, Nearest, Resize};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::sizes::Size;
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
        let (from, to) = (node.input(0).sizes(), node.output(0).sizes());
        let is_image = from.len() == 4 && from[..2] == to[..2] && !node.input(0).is_empty();
        // The frameworks disagree on where one interpolated pixel lies.
        let least = if op.mode == Interpolation::Nearest { 1 } else { 2 };
        let is_image = is_image && to[2..].iter().all(|size| size.at_least(least));
        ensure!(is_image, "{from:?} to {to:?} does not resize an image");
        let is_ratio = |((from, to), &scale): ((&Size, &Size), &f32)| match from == to {
            true => scale == 1.0,
            false => f64::from(scale) * from.pin() as f64 == to.pin() as f64,
        };
        ensure!(
            from.iter().zip(&to).zip(&op.scales).all(is_ratio),
            "the scales are not the sizes' ratios"
        );
        let is_multiple = || (2..4).all(|axis| to[axis].is_multiple_of(&from[axis]));
        match (op.mode, op.coordinate_transformation_mode) {
            _ if op.antialias => bail!("antialiasing is not supported"),
            (Interpolation::Nearest, Asymmetric)
                if op.nearest_mode == Nearest::Floor && is_multiple() =>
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
