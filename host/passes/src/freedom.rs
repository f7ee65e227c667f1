//! Chooses which of a stage's numbers to leave free: those that have been seen to change.
//!
//! A model that is run at one shape is therefore planned for exactly that shape, and a size that a
//! model declares free but that never changes stays a number, unless the user gives it a range.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tenon_ir::{DType, Dim, Graph, Size, Symbols, Tensor, Type, ValueId};
use tenon_ops::{Item, may_hold_sizes, whole_numbers};

use crate::signature::{Expected, Known, Scope, Signature};

/// The sizes to prepare for, by the name that a model's inputs give to a dimension.
pub type Ranges = BTreeMap<String, RangeInclusive<usize>>;

/// What a stage is to assume of the values that have changed. It takes all others as they are.
#[derive(Clone, Default)]
pub struct Freedom {
    pub(crate) symbols: Symbols,
    pub(crate) values: BTreeMap<ValueId, Expected>,
}

/// An axis of one of a model's inputs.
#[derive(Clone, Copy, PartialEq)]
pub struct InputAxis {
    /// The input's position.
    pub input: usize,
    /// The axis.
    pub axis: usize,
}

impl Freedom {
    /// Frees some axes of a model's inputs, as `symbols`. Their sizes in `inputs` are 2 or more.
    pub fn of_axes(symbols: Symbols, model: &Graph, inputs: &[Tensor], axes: &[InputAxis]) -> Self {
        let free = |(input, (&value, tensor)): (usize, (&ValueId, &Tensor))| {
            let size =
                |(axis, &size): (usize, &usize)| match axes.contains(&InputAxis { input, axis }) {
                    true => symbols.add(&Self::label(model, value, axis), size as i64),
                    false => size.into(),
                };
            let ty = Type::sized(tensor.dtype(), tensor.shape().iter().enumerate().map(size));
            ty.is_symbolic().then_some((value, Expected::Input(ty)))
        };
        let values = model.inputs.iter().zip(inputs).enumerate().filter_map(free).collect();
        Self { values, symbols }
    }

    /// The symbols, which gather the guards.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// The size of an axis that [`of_axes`](Self::of_axes) was given.
    pub fn size_of(&self, model: &Graph, InputAxis { input, axis }: InputAxis) -> Size {
        let Expected::Input(ty) = &self.values[&model.inputs[input]] else {
            unreachable!("only types were freed")
        };
        ty.sizes().expect("the type is whole").swap_remove(axis)
    }

    /// The model's name for an axis, which is only a label.
    pub fn label(general: &Graph, value: ValueId, axis: usize) -> String {
        match general[value].ty.dims().unwrap_or_default().get(axis) {
            Some(Dim::Free(name)) if !name.is_empty() => name.to_string(),
            _ => format!("{}.shape[{axis}]", general[value].name),
        }
    }

    /// Frees whatever differs between a scope and the earlier plans for the same stage, and each
    /// axis of an input that lies in one of the `ranges`. Such an axis may be 1, and its hint is the
    /// end of its range, so the plan is the same whichever size comes first.
    pub fn since<'a>(
        earlier: impl IntoIterator<Item = &'a Signature>,
        general: &Graph,
        scope: &Scope,
        ranges: &Ranges,
    ) -> Self {
        let mut histories = BTreeMap::<ValueId, Vec<&Expected>>::new();
        for (value, expected) in earlier.into_iter().flat_map(|signature| &signature.reads) {
            if let Item::Tensor(expected) = expected {
                histories.entry(*value).or_default().push(expected);
            }
        }
        let symbols =
            if ranges.is_empty() { Symbols::new() } else { Symbols::allowing_unit_axes() };
        for &input in general.inputs.iter().filter(|_| !ranges.is_empty()) {
            histories.entry(input).or_default();
        }
        let mut axes = BTreeMap::new();
        let free = |(value, history): (ValueId, Vec<&Expected>)| {
            let mut change =
                Change { symbols: &symbols, axes: &mut axes, general, ranges, value, history };
            Some((value, change.expected(scope.tensor(value)?)?))
        };
        Self { values: histories.into_iter().filter_map(free).collect(), symbols }
    }

    /// The same without the symbols that guards have determined, if there are any.
    pub(crate) fn solved(&self) -> Option<Self> {
        let (symbols, rewrite) = self.symbols.solved()?;
        let solve = |expected: &Expected| match expected {
            Expected::Input(ty) => {
                Some(Expected::Input(Type::sized(ty.dtype()?, ty.sizes()?.iter().map(&rewrite))))
            }
            Expected::Sizes(ty, sizes) => {
                Some(Expected::Sizes(ty.clone(), sizes.iter().map(&rewrite).collect()))
            }
            Expected::Contents(_) => Some(expected.clone()),
        };
        let values = self.values.iter().map(|(&value, it)| Some((value, solve(it)?)));
        Some(Self { values: values.collect::<Option<_>>()?, symbols })
    }
}

/// One value, and what earlier plans assumed of it.
struct Change<'a> {
    symbols: &'a Symbols,
    /// The free axes so far. Those with one label, one position and one size share a symbol, as the
    /// caches of a language model do. A run in which they differ gets another plan.
    axes: &'a mut BTreeMap<(String, usize, usize), Size>,
    general: &'a Graph,
    ranges: &'a Ranges,
    value: ValueId,
    history: Vec<&'a Expected>,
}

impl Change<'_> {
    fn expected(&mut self, Known { tensor, constant }: &Known) -> Option<Expected> {
        if let Some(sizes) = self.free_elements(tensor) {
            return Some(Expected::Sizes(tensor.ty().clone(), sizes));
        }
        let ty = self.free_type(tensor);
        let is_same =
            |earlier: &&Expected| matches!(earlier, Expected::Contents(it) if it == tensor);
        let is_new_constant =
            *constant && !self.history.iter().all(is_same) && !may_hold_sizes(&ty);
        (ty.is_symbolic() || is_new_constant).then_some(Expected::Input(ty))
    }

    /// The elements of a small tensor whose contents plans have read, if they are whole and have
    /// changed. Negative ones stay numbers, since they mostly mean something other than a size.
    fn free_elements(&self, tensor: &Tensor) -> Option<Vec<Size>> {
        let may_be_free =
            may_hold_sizes(&tensor.ty().clone().into()) && tensor.dtype() != DType::BOOL;
        let numbers = may_be_free.then(|| whole_numbers(tensor))??;
        let sizes_in = |earlier: &&Expected| match earlier {
            Expected::Contents(it) if it.ty() == tensor.ty() => {
                Some(whole_numbers(it)?.into_iter().map(Size::from).collect())
            }
            Expected::Sizes(ty, sizes) if ty == tensor.ty() => Some(sizes.clone()),
            _ => None,
        };
        let earlier = self.history.iter().map(sizes_in).collect::<Option<Vec<_>>>()?;
        let name = &self.general[self.value].name;
        let size = |(index, &number): (usize, &i64)| match number >= 0
            && differs(&earlier, index, number)
        {
            true if numbers.len() == 1 => self.symbols.add(name, number),
            true => self.symbols.add(&format!("{name}[{index}]"), number),
            false => number.into(),
        };
        let sizes: Vec<_> = numbers.iter().enumerate().map(size).collect();
        sizes.iter().any(|size| size.fixed().is_none()).then_some(sizes)
    }

    fn free_type(&mut self, tensor: &Tensor) -> Type {
        let shape_of = |earlier: &&Expected| match earlier {
            Expected::Input(ty) => ty.sizes(),
            Expected::Contents(it) => Type::from(it.ty().clone()).sizes(),
            Expected::Sizes(ty, _) => Type::from(ty.clone()).sizes(),
        };
        let earlier = self.history.iter().filter_map(shape_of);
        let earlier: Vec<_> = earlier.filter(|shape| shape.len() == tensor.ty().rank()).collect();
        let size = |(axis, &size): (usize, &usize)| {
            let label = Freedom::label(self.general, self.value, axis);
            let hint = match self.ranges.get(&label).filter(|range| range.contains(&size)) {
                Some(range) => *range.end(),
                None if differs(&earlier, axis, size as i64) => size,
                None => return size.into(),
            };
            if hint < 2 {
                return size.into();
            }
            let entry = self.axes.entry((label, axis, size));
            entry.or_insert_with_key(|(label, ..)| self.symbols.add(label, hint as i64)).clone()
        };
        Type::sized(tensor.dtype(), tensor.shape().iter().enumerate().map(size))
    }
}

/// Holds a free axis to its range, if it has one that [its hint](Freedom::since) is the end of.
pub fn keep_in_range(size: &Size, range: Option<&RangeInclusive<usize>>) {
    if let Some(range) = range.filter(|range| size.hint() == *range.end() as i64) {
        size.at_least(*range.start());
        size.at_most(*range.end());
    }
}

/// Whether one of the lists has anything but this number at this index.
fn differs(lists: &[Vec<Size>], index: usize, number: i64) -> bool {
    lists.iter().any(|list| list[index].fixed() != Some(number))
}
