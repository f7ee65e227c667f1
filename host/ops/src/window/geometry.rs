//! Which input elements each tap of a sliding window meets.

use std::ops::Range;

use tenon_ir::MAX_RANK;

use crate::framework::prelude::*;
use crate::movement::reshape::insert_axis;

/// The largest kernel size, stride, dilation or pad. Below it, positions cannot overflow.
const MAX_EXTENT: usize = 1 << 31;

/// A window's attributes, as the core operators hold them.
#[derive(Clone, Debug)]
pub struct Window {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads: Vec<usize>,
}

impl Window {
    pub fn new(kernel: &[usize], strides: &[usize], dilations: &[usize], pads: &[usize]) -> Self {
        let [kernel, strides, dilations, pads] = [kernel, strides, dilations, pads].map(Vec::from);
        Self { kernel, strides, dilations, pads }
    }

    /// Fails unless the attributes describe a window over `rank` axes, as all else assumes.
    pub fn check(&self, rank: usize) -> Result<()> {
        for (name, list, len, least) in [
            ("kernel_shape", &self.kernel, rank, 1),
            ("strides", &self.strides, rank, 1),
            ("dilations", &self.dilations, rank, 1),
            ("pads", &self.pads, 2 * rank, 0),
        ] {
            ensure!(list.len() == len, "{name} {list:?} must have {len} items");
            let in_range = list.iter().all(|item| (least..=MAX_EXTENT).contains(item));
            ensure!(in_range, "{name} {list:?} must lie between {least} and {MAX_EXTENT}");
        }
        let too_large = |_| error!("kernel_shape {:?} has too many taps", self.kernel);
        TensorType::new(DType::U8, &*self.kernel).check_limits().map_err(too_large)
    }

    /// The number of taps.
    pub fn taps(&self) -> usize {
        self.kernel.iter().product()
    }

    /// The distance from the first tap to just past the last, along an axis.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// The pads at both ends of an axis together.
    pub fn padding(&self, axis: usize) -> usize {
        self.pads[axis] + self.pads[self.kernel.len() + axis]
    }

    /// Checks the attributes, and counts the whole windows along each axis of `input`.
    pub fn positions(&self, input: &[usize]) -> Result<Vec<usize>> {
        self.check(input.len())?;
        let count = |(axis, &size): (usize, &usize)| {
            let (padded, span) = (size.saturating_add(self.padding(axis)), self.span(axis));
            match padded.checked_sub(span) {
                Some(room) => Ok(room / self.strides[axis] + 1),
                None if size == 0 => Ok(0),
                None => {
                    bail!("padded spatial axis {axis} is {padded}, but the window spans {span}")
                }
            }
        };
        input.iter().enumerate().map(count).collect()
    }

    /// The shape of `[N, C, ...]` once its spatial axes count the whole windows along them.
    pub fn slid_sizes(&self, image: &[Size]) -> Shape {
        let count = |(axis, size): (usize, &Size)| {
            (size + self.padding(axis) - self.span(axis)).div_floor(self.strides[axis]) + 1
        };
        image[..2].iter().cloned().chain(image[2..].iter().enumerate().map(count)).collect()
    }

    /// The window as it slides over `input`, stopping `output` times along each axis.
    pub fn slide(&self, input: &[usize], output: &[usize]) -> Sliding {
        let axis = |i: usize| Axis {
            input: input[i],
            output: output[i],
            kernel: self.kernel[i],
            stride: self.strides[i],
            dilation: self.dilations[i],
            pad: self.pads[i],
        };
        Sliding {
            axes: (0..input.len()).map(axis).collect(),
            inputs: input.iter().product(),
            outputs: output.iter().product(),
            taps: self.taps(),
        }
    }

    /// The same window with a first axis of size one, along which nothing happens.
    pub fn lifted(&self) -> Self {
        let lift = |list: &[usize]| [&[1], list].concat();
        let (starts, ends) = self.pads.split_at(self.kernel.len());
        let pads = [&[0], starts, &[0], ends].concat();
        Self::new(&lift(&self.kernel), &lift(&self.strides), &lift(&self.dilations), &pads)
    }
}

/// The batch size, channels and spatial shape of `[N, C, ...]`.
pub fn image_shape(ty: &TensorType) -> Result<(usize, usize, &[usize])> {
    ensure!(ty.rank() >= 3, "{ty} must have a batch, channels and a spatial axis");
    Ok((ty.shape[0], ty.shape[1], &ty.shape[2..]))
}

/// Decomposes an operator over one spatial axis into `lifted`, which works on two.
pub fn decompose_1d(
    b: &mut Builder,
    inputs: &[ValueId],
    lifted: impl Operator,
) -> Result<Option<Vec<ValueId>>> {
    if b.rank(inputs[0]) != 3 {
        return Ok(None);
    }
    let lift = |&x: &ValueId| if b.rank(x) == 3 { insert_axis(b, x, 2) } else { Ok(x) };
    let inputs = inputs.iter().map(lift).collect::<Result<Vec<_>>>()?;
    let y = b.apply(lifted, &inputs)?;
    let mut shape = b.sizes(y);
    shape.remove(2);
    Ok(Some(vec![b.reshape(y, shape)?]))
}

/// A window on one channel of one sample. Indices are row-major within that plane.
pub struct Sliding {
    axes: Vec<Axis>,
    /// The number of input elements.
    pub inputs: usize,
    /// The number of places where the window stops.
    pub outputs: usize,
    /// The number of taps.
    pub taps: usize,
}

/// Neighbouring outputs along the last axis, for which one tap lies inside the input.
#[derive(Clone, Copy)]
pub struct Run {
    pub tap: usize,
    /// The first output, and the input that the tap meets there.
    pub output: usize,
    pub input: usize,
    /// The distance between the inputs.
    pub step: usize,
    pub len: usize,
}

impl Run {
    /// Updates each of the run's outputs, which start at `outputs[0]`, with its input in `plane`.
    #[inline]
    pub fn gather<N: Copy>(&self, plane: &[N], outputs: &mut [N], update: impl Fn(N, N) -> N) {
        let (inputs, outputs) = (&plane[self.input..], outputs[..self.len].iter_mut());
        match self.step {
            1 => outputs.zip(inputs).for_each(|(y, &x)| *y = update(*y, x)),
            step => outputs.zip(inputs.iter().step_by(step)).for_each(|(y, &x)| *y = update(*y, x)),
        }
    }

    /// The transpose of [`gather`](Self::gather): adds each of `terms` to its input in `plane`.
    pub fn scatter<N: Number>(&self, terms: &[N], plane: &mut [N]) {
        let sums = plane[self.input..].iter_mut().step_by(self.step);
        sums.zip(&terms[..self.len]).for_each(|(sum, &term)| *sum = sum.plus(term));
    }
}

struct Axis {
    input: usize,
    output: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
}

impl Axis {
    /// The multiples of `step` that lead into the input, from a padded position among `from`.
    fn reaching(&self, from: [usize; 2], step: usize, within: Range<usize>) -> Range<usize> {
        let start = self.pad.saturating_sub(from[1]).div_ceil(step);
        let end = (self.pad + self.input).saturating_sub(from[0]).div_ceil(step);
        start.max(within.start)..end.min(within.end)
    }

    fn taps(&self, first: usize, last: usize) -> Range<usize> {
        self.reaching([first, last].map(|at| at * self.stride), self.dilation, 0..self.kernel)
    }

    fn input(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.pad
    }
}

impl Sliding {
    /// Whether each output meets the input of the same index, and no other.
    pub fn is_pointwise(&self) -> bool {
        let same = |a: &Axis| (a.kernel, a.stride, a.pad, a.output) == (1, 1, 0, a.input);
        self.axes.iter().all(same)
    }

    /// Visits the runs that cover `outputs`. Each output sees its taps in order.
    pub fn for_each_run(&self, outputs: Range<usize>, visit: &mut dyn FnMut(Run)) {
        let (last, outer) = self.axes.split_last().expect("a window has an axis");
        let (mut at, mut line) = (outputs.start, [0; MAX_RANK]);
        while at < outputs.end {
            let (mut rest, first) = (at / last.output, at % last.output);
            for (place, axis) in line.iter_mut().zip(outer).rev() {
                (rest, *place) = (rest / axis.output, rest % axis.output);
            }
            let end = last.output.min(first + outputs.end - at);
            for_each_line(outer, &line, [0, 0], &mut |[outer_tap, outer_input]| {
                for tap in last.taps(first, end - 1) {
                    let run = last.reaching([tap * last.dilation; 2], last.stride, first..end);
                    if !run.is_empty() {
                        visit(Run {
                            tap: outer_tap * last.kernel + tap,
                            output: at + (run.start - first),
                            input: outer_input * last.input + last.input(run.start, tap),
                            step: last.stride,
                            len: run.len(),
                        });
                    }
                }
            });
            at += end - first;
        }
    }
}

/// Visits the tap and the line of input for each tap along `axes` that lies inside the input.
fn for_each_line(axes: &[Axis], at: &[usize], so_far: [usize; 2], f: &mut dyn FnMut([usize; 2])) {
    let Some((axis, inner)) = axes.split_first() else { return f(so_far) };
    for tap in axis.taps(at[0], at[0]) {
        let next = [so_far[0] * axis.kernel + tap, so_far[1] * axis.input + axis.input(at[0], tap)];
        for_each_line(inner, &at[1..], next, f);
    }
}
