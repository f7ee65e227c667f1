//! The operands of a product. See [`Pack::new`] for the axes of one that is packed.

use bytemuck::cast_slice;
use tenon_plugin_api::Result;

use super::Builder;
use crate::kernels::halves::PackHalves;
use crate::kernels::pack::{Format, Pack, Panels};
use crate::kernels::pack_bytes::PackBytes;
use crate::kernels::product::Left;
use crate::simd::Half;
use crate::tensor::Tensor;

/// Packed matrices and their format.
pub type Packed = (Tensor, Panels);

/// Names all that packed matrices depend on, besides the source's buffer.
fn format(panels: Panels, source: &Tensor, batch_rank: usize) -> Vec<u8> {
    let counts = [batch_rank, source.dtype.size(), source.rank()];
    let (panels, shape, strides) = (panels.fingerprint(), &source.shape, &source.strides);
    [cast_slice::<_, u8>(&panels), cast_slice(&counts), cast_slice(shape), cast_slice(strides)]
        .concat()
}

impl Builder {
    /// Packs floats, which keep their width.
    pub fn pack(&mut self, source: &Tensor, batch_rank: usize) -> Result<Packed> {
        self.pack_as(
            source,
            batch_rank,
            Half::of(source.dtype).map_or(Format::Floats, Format::Halves),
        )
    }

    /// Packs floats in a format of f32, or of their own type.
    pub fn pack_as(
        &mut self,
        source: &Tensor,
        batch_rank: usize,
        wanted: Format,
    ) -> Result<Packed> {
        let sources = std::slice::from_ref(source);
        if let Some(half) = Half::of(source.dtype) {
            let pack = PackHalves::new(&self.machine, source, batch_rank, wanted);
            let (panels, words) = (pack.panels(), pack.words());
            let format = [format(panels, source, batch_rank), vec![half as u8]].concat();
            return Ok((self.derive(pack, &format, sources, words)?, panels));
        }
        let pack = Pack::new(&self.machine, source, batch_rank);
        let (panels, words) = (pack.panels, pack.words());
        Ok((self.derive(pack, &format(panels, source, batch_rank), sources, words)?, panels))
    }

    /// Packs u8 or i8 that have these zero points, or floats if there are none.
    pub fn pack_with(
        &mut self,
        source: &Tensor,
        batch_rank: usize,
        zero_points: &[i32],
    ) -> Result<Packed> {
        if zero_points.is_empty() {
            return self.pack(source, batch_rank);
        }
        let pack = PackBytes::new(&self.machine, source, batch_rank, zero_points);
        let (panels, words) = (pack.panels, pack.words());
        let format = [format(panels, source, batch_rank), pack.variant()].concat();
        Ok((self.derive(pack, &format, std::slice::from_ref(source), words)?, panels))
    }
}

/// The left operand of a product, and what it and the weights stand for.
#[derive(Clone)]
pub struct Factor {
    pub x: Tensor,
    pub kind: Left,
    /// The scalar that stands for zero in it.
    pub zero: Tensor,
    /// The further inputs that its kind asks for.
    pub parameters: Vec<Tensor>,
    /// The weights' zero points: one for all the columns, or one for each. Floats have none.
    pub zero_points: Vec<i32>,
}

impl Factor {
    pub fn floats(builder: &mut Builder, x: &Tensor) -> Self {
        let zero = builder.scalar(0f32);
        Self {
            x: x.clone(),
            kind: Left::Floats,
            zero,
            parameters: Vec::new(),
            zero_points: Vec::new(),
        }
    }
}
