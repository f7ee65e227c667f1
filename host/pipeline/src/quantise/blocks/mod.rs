//! A matrix of small integers, with a scale and a zero point for each block of a filter's weights.

mod algebra;
mod feedback;
mod grid;

use tenon_formats::NamedTensors;
use tenon_ir::{DType, Tensor, TensorType};
use tenon_manager::Services;
use tenon_plugin_api::{Result, ensure, error};

pub use self::feedback::{Feedback, Moments};
use self::grid::Grid;
use crate::parallel::in_parallel;

/// The sizes that ONNX Runtime's kernels take.
pub const BLOCK_SIZES: [usize; 5] = [16, 32, 64, 128, 256];

/// How many filters a thread rounds at a time.
const FILTERS_AT_ONCE: usize = 96;

/// Each tensor has a row for each filter.
pub struct Blocks {
    /// The width of a stored field: 4 or 8.
    pub bits: usize,
    /// The fields, as u8. The first of two is in the low bits.
    pub stored: Tensor,
    pub scales: Tensor,
    /// One u8 for each block.
    pub zero_points: Tensor,
}

const PARTS: [&str; 3] = ["stored", "scale", "zero_point"];

fn field_bits(nbits: i32) -> usize {
    if nbits <= 4 { 4 } else { 8 }
}

impl Blocks {
    /// Rounds filters that lie one after another.
    pub fn round(
        filters: &[f32],
        feedback: &Feedback,
        nbits: i32,
        block_size: usize,
        services: &Services,
    ) -> Result<Self> {
        let (depth, bits) = (feedback.importance.len(), field_bits(nbits));
        let is_short = Grid::suits_f16(filters);
        let parts = in_parallel(services, filters.chunks(FILTERS_AT_ONCE * depth), |filters| {
            let blocks =
                filters.chunks(block_size).zip(feedback.importance.chunks(block_size).cycle());
            let grids: Vec<_> = blocks
                .map(|(block, importance)| Grid::fit(block, importance, nbits, is_short))
                .collect();
            (pack(&feedback.round(filters, &grids, block_size), bits), grids)
        });
        let (stored, grids): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let (grids, rows) = (grids.concat(), filters.len() / depth);
        let shape = [rows, depth / block_size];
        Ok(Self {
            bits,
            stored: Tensor::new([rows, depth * bits / 8], &stored.concat())?,
            scales: Tensor::new(shape, &Vec::from_iter(grids.iter().map(|it| it.scale)))?,
            zero_points: Tensor::new(shape, &Vec::from_iter(grids.iter().map(|it| it.zero as u8)))?,
        })
    }

    pub fn into_arrays(self, name: &str) -> impl Iterator<Item = (String, Tensor)> {
        let names = PARTS.map(|part| format!("{name}/{part}"));
        names.into_iter().zip([self.stored, self.scales, self.zero_points])
    }

    /// Reads what [`into_arrays`](Self::into_arrays) gave for a matrix of this many filters and depth.
    pub fn from_arrays(
        arrays: &NamedTensors,
        name: &str,
        [rows, depth]: [usize; 2],
        nbits: i32,
        block_size: usize,
    ) -> Result<Self> {
        ensure!(
            BLOCK_SIZES.contains(&block_size) && depth.is_multiple_of(block_size),
            "`block_size` must be one of {BLOCK_SIZES:?} that divides {depth}, and not {block_size}"
        );
        let read = |part: &str, dtype, width| {
            let (name, wanted) = (format!("{name}/{part}"), TensorType::new(dtype, [rows, width]));
            let found = arrays.iter().find(|(own, _)| *own == name);
            let (_, tensor) =
                found.ok_or_else(|| error!("the `.npz` beside the plan has no `{name}`"))?;
            ensure!(*tensor.ty() == wanted, "the array `{name}` is {}, not {wanted}", tensor.ty());
            Ok::<_, tenon_plugin_api::Error>(tensor.clone())
        };
        let (bits, count) = (field_bits(nbits), depth / block_size);
        let blocks = Self {
            bits,
            stored: read(PARTS[0], DType::U8, depth * bits / 8)?,
            scales: read(PARTS[1], DType::F32, count)?,
            zero_points: read(PARTS[2], DType::U8, count)?,
        };
        ensure!(
            blocks.scales.to_vec::<f32>()?.iter().all(|it| it.is_finite()),
            "a scale is not finite"
        );
        let fits = blocks.zero_points.bytes().iter().all(|&it| usize::from(it) >> bits == 0);
        ensure!(fits, "a zero point has more than {bits} bits");
        Ok(blocks)
    }

    /// A byte for each field.
    pub fn fields(&self) -> Vec<u8> {
        match self.bits {
            4 => self.stored.bytes().iter().flat_map(|byte| [byte & 15, byte >> 4]).collect(),
            _ => self.stored.bytes().to_vec(),
        }
    }
}

/// Fields of 4 or 8 bits in bytes. An odd one out shares its byte with a zero.
pub fn pack(fields: &[u8], bits: usize) -> Vec<u8> {
    match bits {
        4 => fields.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4).collect(),
        _ => fields.to_vec(),
    }
}
