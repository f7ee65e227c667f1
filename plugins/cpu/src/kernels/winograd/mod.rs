//! 3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//!
//! The weights are transformed as they are used. Stored transformed they would be four times as
//! large, and fetching that from memory costs more than the arithmetic.

mod few_patches;
mod float_transforms;
mod floats;
mod gains;
mod integer_transforms;
mod integers;
mod patch;
mod points;
mod tiling;

pub use floats::Winograd;
pub use gains::Gains;
pub use integers::IntegerWinograd;
pub use tiling::Tiling;
