//! The axes that a model's inputs leave free, for the tools that see only one example of them.

use std::ops::RangeInclusive;

use tenon_ir::{Dim, Graph, Symbols, Tensor};
use tenon_passes::freedom::{Freedom, InputAxis, Ranges};
use tenon_runtime::Result;

/// A size of 1 is no use as a hint, since operators fall away at it. These are tried in its place.
/// Large ones come first, so that an axis that the model shortens stays above 1.
const STAND_INS: [usize; 4] = [256, 64, 16, 2];

/// Some of a model's free axes.
#[derive(Clone)]
pub struct FreeAxes<'a> {
    model: &'a Graph,
    example: &'a [Tensor],
    pub axes: Vec<InputAxis>,
    /// An axis that has one takes its end as the hint.
    pub ranges: Ranges,
}

impl<'a> FreeAxes<'a> {
    /// All that the model declares, unless the example has them empty.
    pub fn new(model: &'a Graph, example: &'a [Tensor]) -> Self {
        let mut axes = Vec::new();
        for (input, &value) in model.inputs.iter().enumerate() {
            let dims = model[value].ty.dims().unwrap_or_default().into_iter().enumerate();
            let free = dims.filter(|(_, dim)| matches!(dim, Dim::Free(_)));
            axes.extend(free.map(|(axis, _)| InputAxis { input, axis }));
        }
        let mut all = Self { model, example, axes: Vec::new(), ranges: Ranges::new() };
        axes.retain(|&axis| all.size(axis) > 0);
        all.axes = axes;
        all
    }

    /// An axis's size in the example.
    pub fn size(&self, InputAxis { input, axis }: InputAxis) -> usize {
        self.example[input].shape()[axis]
    }

    /// What an axis is called.
    pub fn label(&self, InputAxis { input, axis }: InputAxis) -> String {
        Freedom::label(self.model, self.model.inputs[input], axis)
    }

    /// The range that the user has given to an axis.
    pub fn range(&self, axis: InputAxis) -> Option<&RangeInclusive<usize>> {
        self.ranges.get(&self.label(axis))
    }

    /// Gives up the axes that are most likely to be in the way: those whose hints had to be made
    /// up, or else all but the batch axes, or else all. Those with a range go last.
    pub fn narrow(&mut self) {
        let rank = |&it: &InputAxis| {
            (self.range(it).is_none(), it.axis > 0, it.axis > 0 && self.size(it) == 1)
        };
        let worst = self.axes.iter().map(rank).max();
        self.axes = self.axes.iter().copied().filter(|axis| Some(rank(axis)) != worst).collect();
    }

    /// The first success of `lower`, which is given inputs that hold hints, and the axes as symbols.
    pub fn lower<T>(
        &self,
        new_symbols: fn() -> Symbols,
        lower: impl Fn(&[Tensor], &Freedom) -> Result<T>,
    ) -> Result<T> {
        let attempt = |stand_in| {
            let inputs = self.hints(stand_in)?;
            lower(&inputs, &Freedom::of_axes(new_symbols(), self.model, &inputs, &self.axes))
        };
        let has_choice = self.axes.iter().any(|&axis| self.size(axis) == 1 && !self.is_batch(axis));
        let others = if has_choice { &STAND_INS[1..] } else { &[] };
        others.iter().fold(attempt(STAND_INS[0]), |result, &next| result.or_else(|_| attempt(next)))
    }

    /// The example, with 2 for each free batch of 1, and `stand_in` for any other free size of 1.
    fn hints(&self, stand_in: usize) -> Result<Vec<Tensor>> {
        let mut shapes: Vec<_> = self.example.iter().map(|it| it.shape().to_vec()).collect();
        for &free in self.axes.iter().filter(|&&axis| self.size(axis) == 1) {
            shapes[free.input][free.axis] = if self.is_batch(free) { 2 } else { stand_in };
        }
        for &free in &self.axes {
            if let Some(range) = self.range(free) {
                shapes[free.input][free.axis] = *range.end();
            }
        }
        let resized = |(tensor, shape): (&Tensor, Vec<usize>)| match tensor.shape() == shape {
            true => Ok(tensor.clone()),
            false => Ok(Tensor::zeros(tensor.ty().with_shape(shape))?),
        };
        self.example.iter().zip(shapes).map(resized).collect()
    }

    /// Whether it has the label of a first axis.
    fn is_batch(&self, axis: InputAxis) -> bool {
        self.axes.iter().any(|&first| first.axis == 0 && self.label(first) == self.label(axis))
    }
}
