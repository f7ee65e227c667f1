//! The values that a run has computed so far, and what a stage assumes of them.

use tenon_ir::{Graph, Size, Symbols, Table, Tensor, TensorType, Type, ValueId};
use tenon_ops::{Item, whole_numbers};

use crate::freedom::{Freedom, Ranges, keep_in_range};

/// A tensor during a run.
#[derive(Clone, Debug)]
pub struct Known {
    /// Its contents.
    pub tensor: Tensor,
    /// Whether a stage should take it as a constant, as it should weights and shapes.
    pub constant: bool,
}

impl Known {
    /// A tensor that changes from run to run.
    pub fn data(tensor: &Tensor) -> Self {
        Self { tensor: tensor.clone(), constant: false }
    }
}

/// The contents of a general graph's values, at one point of a run.
pub struct Scope(Table<ValueId, Item<Known>>);

impl Scope {
    /// The scope before a graph's first node.
    pub fn new(graph: &Graph, inputs: impl IntoIterator<Item = Item<Known>>) -> Self {
        let mut scope = Self(Table::default());
        graph.inputs.iter().zip(inputs).for_each(|(&input, item)| scope.set(input, item));
        scope
    }

    /// What one of `graph`'s values holds.
    pub fn get(&self, graph: &Graph, value: ValueId) -> Item<Known> {
        match graph.constant(value) {
            Some(tensor) => Item::Tensor(Known { tensor: tensor.clone(), constant: true }),
            None => self.0[value].clone(),
        }
    }

    /// What a value holds, if that is one tensor and not a constant of the graph.
    pub(crate) fn tensor(&self, value: ValueId) -> Option<&Known> {
        if let Item::Tensor(known) = &self.0[value] { Some(known) } else { None }
    }

    /// Whether a value holds a sequence.
    pub fn holds_sequence(&self, value: ValueId) -> bool {
        matches!(self.0[value], Item::Sequence(_))
    }

    /// Gives a value its contents.
    pub fn set(&mut self, value: ValueId, item: Item<Known>) {
        self.0[value] = item;
    }
}

/// What a stage assumes of one tensor.
#[derive(Clone)]
pub(crate) enum Expected {
    /// Its type, which may have free axes. It is the stage's next input.
    Input(Type),
    /// Its contents, which are built into the stage.
    Contents(Tensor),
    /// Its type, and its elements as sizes, some of which are free.
    Sizes(TensorType, Vec<Size>),
}

/// Everything that specialising a stage read. The stage is right for any scope that fits this.
pub struct Signature {
    pub(crate) reads: Vec<(ValueId, Item<Expected>)>,
    /// The free numbers, if there are any. Later steps of planning may add to their guards.
    pub symbols: Option<Symbols>,
}

/// What a stage takes from a scope that fits it.
pub struct Arguments {
    /// The stage's inputs.
    pub inputs: Vec<Tensor>,
    /// The value of each symbol.
    pub sizes: Vec<i64>,
}

impl Signature {
    /// The stage's arguments, if the scope fits.
    pub fn arguments(&self, scope: &Scope) -> Option<Arguments> {
        let arguments = self.before_guards(scope)?;
        self.symbols.as_ref().is_none_or(|it| it.admit(&arguments.sizes)).then_some(arguments)
    }

    /// Adds the guards that hold the axes which it reads to their ranges.
    pub fn keep_in_ranges(&self, general: &Graph, ranges: &Ranges) {
        for (value, read) in &self.reads {
            let Item::Tensor(Expected::Input(ty)) = read else { continue };
            for (axis, size) in ty.sizes().unwrap_or_default().iter().enumerate() {
                keep_in_range(size, ranges.get(&Freedom::label(general, *value, axis)));
            }
        }
    }

    /// The guard that keeps the scope from fitting, if nothing else does.
    pub fn broken_guard(&self, scope: &Scope) -> Option<String> {
        self.symbols.as_ref()?.broken_guard(&self.before_guards(scope)?.sizes)
    }

    fn before_guards(&self, scope: &Scope) -> Option<Arguments> {
        let (mut inputs, mut numbers) = (Vec::new(), Vec::new());
        for (value, expected) in &self.reads {
            let held = &scope.0[*value];
            held.is_like(expected).then_some(())?;
            for (expected, Known { tensor, .. }) in expected.tensors().zip(held.tensors()) {
                match expected {
                    Expected::Contents(contents) => (contents == tensor).then_some(())?,
                    Expected::Input(Type::Static(ty)) => {
                        (ty == tensor.ty()).then(|| inputs.push(tensor.clone()))?
                    }
                    Expected::Input(ty) => {
                        let (sizes, shape) = (ty.sizes()?, tensor.shape());
                        (ty.dtype() == Some(tensor.dtype()) && sizes.len() == shape.len())
                            .then_some(())?;
                        numbers
                            .extend(sizes.into_iter().zip(shape.iter().map(|&size| size as i64)));
                        inputs.push(tensor.clone());
                    }
                    Expected::Sizes(ty, sizes) => {
                        (ty == tensor.ty()).then_some(())?;
                        numbers.extend(sizes.iter().cloned().zip(whole_numbers(tensor)?));
                    }
                }
            }
        }
        // A symbol that no longer stands alone anywhere has been pinned.
        let mut sizes = self.symbols.as_ref().map_or_else(Vec::new, Symbols::hints);
        for (size, number) in &numbers {
            size.as_symbol().into_iter().for_each(|symbol| sizes[symbol] = *number);
        }
        numbers
            .iter()
            .all(|(size, number)| size.at(&sizes) == *number)
            .then_some(Arguments { inputs, sizes })
    }
}
