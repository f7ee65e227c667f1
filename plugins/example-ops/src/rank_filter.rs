//! `RankFilter`: the median, or any other rank, of a window around each pixel. It sorts in scratch
//! memory, works in any layout, and has no decomposition.

use tenon_plugin_api::kernel::{Call, Kernel, Spec};
use tenon_plugin_api::{Attrs, Result, bail, ensure, error};

const MAX_WINDOW: i32 = 255;

pub struct RankFilter {
    /// Where each pixel of the footprint lies from the centre, as rows and columns.
    offsets: Vec<[isize; 2]>,
    rank: usize,
    borders: [Border; 2],
    fill: f32,
}

/// What lies outside the image along one axis.
#[derive(Clone, Copy)]
enum Border {
    Constant,
    Nearest,
    Wrap,
}

impl Border {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "constant" => Self::Constant,
            "nearest" => Self::Nearest,
            "wrap" => Self::Wrap,
            _ => bail!("a border is `constant`, `nearest` or `wrap`, not `{name}`"),
        })
    }

    /// The index that stands for `index + offset` on an axis of this size.
    fn place(self, index: usize, offset: isize, size: usize) -> Option<usize> {
        let (place, size) = (index as isize + offset, size as isize);
        match self {
            Self::Constant => (0..size).contains(&place).then_some(place as usize),
            Self::Nearest => Some(place.clamp(0, size - 1) as usize),
            Self::Wrap => Some(place.rem_euclid(size) as usize),
        }
    }
}

impl Kernel for RankFilter {
    fn new(attrs: &Attrs) -> Result<Self> {
        let offsets = footprint(&attrs.require::<Vec<_>>("window")?, attrs.require("footprint")?)?;
        let rank = match attrs.require::<i32>("rank")? {
            -1 => offsets.len() / 2,
            rank => rank.try_into().map_err(|_| error!("`rank` is {rank}, below -1"))?,
        };
        ensure!(rank < offsets.len(), "there is no rank {rank} among {} pixels", offsets.len());
        let [rows, columns] = &attrs.require::<Vec<String>>("borders")?[..] else {
            bail!("`borders` must have two items");
        };
        let borders = [Border::named(rows)?, Border::named(columns)?];
        Ok(Self { offsets, rank, borders, fill: attrs.require("fill")? })
    }

    fn infer_outputs(&self, inputs: &[Spec], _: &mut [Spec]) -> Result<()> {
        ensure!(inputs[0].shape.len() == 4, "`x` must be NCHW, but is {:?}", inputs[0].shape);
        Ok(())
    }

    fn scratch_bytes(&self, _: &[Spec], _: &[Spec]) -> Result<usize> {
        Ok(self.offsets.len() * size_of::<f32>())
    }

    fn infer_layouts(&self, inputs: &mut [Spec], outputs: &mut [Spec]) -> Result<()> {
        outputs[0].layout = inputs[0].layout.clone();
        Ok(())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (shape, strides) = (&call.inputs[0].shape, call.inputs[0].strides());
        let (x, y) = (call.inputs[0].as_slice::<f32>()?, call.outputs[0].as_mut_slice::<f32>()?);
        let window: &mut [f32] = bytemuck::cast_slice_mut(call.scratch);
        for (at, y) in y.iter_mut().enumerate() {
            let [row, column] = [2, 3].map(|axis| at / strides[axis] % shape[axis]);
            let plane = at - row * strides[2] - column * strides[3];
            for (pixel, &[down, right]) in window.iter_mut().zip(&self.offsets) {
                let row = self.borders[0].place(row, down, shape[2]);
                let place = row.zip(self.borders[1].place(column, right, shape[3]));
                *pixel =
                    place.map_or(self.fill, |(i, j)| x[plane + i * strides[2] + j * strides[3]]);
            }
            *y = *window.select_nth_unstable_by(self.rank, f32::total_cmp).1;
        }
        Ok(())
    }
}

/// The offsets of the pixels that `mask` keeps of a window. An empty mask keeps all.
fn footprint(window: &[i32], mask: Vec<bool>) -> Result<Vec<[isize; 2]>> {
    let &[rows @ 1..=MAX_WINDOW, columns @ 1..=MAX_WINDOW] = window else {
        bail!("`window` must be two sizes from 1 to {MAX_WINDOW}, not {window:?}");
    };
    let (rows, columns) = (rows as isize, columns as isize);
    let (pixels, flags) = (rows * columns, mask.len() as isize);
    ensure!(flags == 0 || flags == pixels, "`footprint` has {flags} items, not {pixels}");
    let kept = (0..pixels).filter(|&at| mask.get(at as usize).is_none_or(|&kept| kept));
    Ok(kept.map(|at| [at / columns - rows / 2, at % columns - columns / 2]).collect())
}
