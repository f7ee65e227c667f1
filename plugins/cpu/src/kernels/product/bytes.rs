//! Chooses, for each panel of an 8-bit product, the fastest way that keeps its sums exact.

use tenon_plugin_api::Result;

use super::block::{Block, Turn};
use super::{Product, offsets, seven_bits, shorts};
use crate::kernels::Memory;
use crate::kernels::dot::{Bytes, Dot, FewBytes, Shorts, SmallBytes};
use crate::kernels::epilogue::Integers;
use crate::kernels::pack_bytes::Summary;
use crate::simd::Simd;

/// The fewest words in all panels for which a row is worth [splitting](seven_bits).
const WORTH_SPLITTING: usize = 16;

/// A block's rows of u8, and the other forms of them that its panels have needed so far.
pub struct ByteRows<'a> {
    product: &'a Product,
    block: &'a Block<'a>,
    panels: usize,
    zero_point: i32,
    scale: f32,
    sums: Vec<i32>,
    /// Whether the rows suit [`seven_bits`] and have not been tried yet.
    may_split: bool,
    split: Option<seven_bits::Rows>,
    widened: Option<shorts::Rows>,
}

impl<'a> ByteRows<'a> {
    pub fn new(
        product: &'a Product,
        block: &'a Block<'a>,
        panels: usize,
        (zero_point, scale): (i32, f32),
    ) -> Self {
        let is_matrix = block.groups == 1 && product.is_contiguous;
        let may_split = is_matrix && product.panels.depth * panels >= WORTH_SPLITTING;
        let (sums, split, widened) = (Vec::new(), None, None);
        Self { product, block, panels, zero_point, scale, sums, may_split, split, widened }
    }

    /// # Safety
    /// The turn must be of the block and of one of the product's panels.
    pub unsafe fn multiply<S: Simd>(&mut self, simd: S, turn: Turn, memory: &Memory) -> Result<()> {
        let Self { product, block, zero_point, scale, .. } = *self;
        let (rows, summary) =
            (block.sources, Summary::of::<S>(turn.block.packed, product.panels, turn.panel));
        let lowered =
            |lowering| Some(Integers { totals: summary.totals, zero_point, scale, lowering });
        // SAFETY: the caller's promise.
        unsafe {
            if summary.zero_points.is_some() && (self.sums.is_empty() || block.groups > 1) {
                self.sums = offsets::sum_rows(simd, turn.block.left, rows, &product.passes);
            }
            let offsets = summary.zero_points.map(|points| (points, &self.sums[..]));
            let mut turn = Turn { integers: lowered(0), offsets, ..turn };
            if let Some(vnni) = simd.vnni() {
                turn.integers = lowered(S::LOWERING);
                product.passes::<_, Bytes>(vnni, turn, memory);
                return Ok(());
            }
            let has_few_rows = rows.len() <= FewBytes::MOST_ROWS;
            if const { S::FAVOURS_SMALL_BYTES } {
                let mut is_small = summary.is_small();
                if !is_small && !has_few_rows && std::mem::take(&mut self.may_split) {
                    let sizes = [product.panels.depth, self.panels];
                    self.split =
                        seven_bits::Rows::new(simd, (block.left, rows), sizes, zero_point as u8)?;
                }
                if let Some(split) = self.split.as_ref().filter(|_| !is_small) {
                    let panel =
                        (block.packed.add(turn.panel.offset), turn.panel.vectors * S::LANES);
                    turn.resumes = split.start_sums(simd, panel, (turn.sums, rows.len()));
                    (turn.block.left, turn.integers) = (split.left, lowered(split.lowering.into()));
                    is_small = true;
                }
                if is_small {
                    product.passes::<S, SmallBytes>(simd, turn, memory);
                    return Ok(());
                }
            }
            if has_few_rows {
                product.passes::<S, FewBytes>(simd, turn, memory);
                return Ok(());
            }
            let widened = match &mut self.widened {
                Some(widened) => widened,
                absent => {
                    let [last_group, ..] = product.batch.at(block.groups - 1);
                    absent.insert(shorts::Rows::new(
                        simd,
                        (block.left, last_group),
                        rows,
                        &product.passes,
                    )?)
                }
            };
            let group = turn.block.left.addr() - block.left.addr();
            turn.block.left = widened.left.wrapping_add(Shorts::WIDENING * group);
            product.passes::<S, Shorts>(simd, turn, memory);
        }
        Ok(())
    }
}
