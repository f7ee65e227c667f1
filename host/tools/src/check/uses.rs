//! The shapes, types and attributes that a custom operator is offered.

use std::ops::RangeInclusive;

use tenon_ir::{Attr, Attrs, DType, TensorType};
use tenon_manager::OperatorSpec;
use tenon_plugin_api::kernel::{AttrType, Declaration, Port, Scalar};

/// Shapes for the first input. Their sizes differ, so that an axis taken for another shows.
const SHAPES: [&[usize]; 9] = [
    &[2, 4, 5, 6],
    &[1, 3, 7, 2],
    &[2, 6, 4],
    &[4, 4],
    &[3, 18],
    &[34],
    &[],
    &[1, 2, 3, 4, 2],
    &[0, 4],
];

/// Types for the inputs: several guesses at the others for each shape of the first.
pub fn guesses(Declaration { inputs, .. }: &Declaration) -> Vec<Vec<Vec<usize>>> {
    let mut guesses = Vec::new();
    for first in SHAPES {
        let (channels, columns) = (first.get(1).unwrap_or(&1), first.last().unwrap_or(&1));
        let others: [&[usize]; 6] =
            [first, &[*channels], &[*columns], &[], &[*columns, 5], &[5, *channels, 3, 3]];
        for other in others {
            for count in counts(inputs) {
                let mut guess = vec![other.to_vec(); count];
                guess[0] = first.into();
                if !guesses.contains(&guess) {
                    guesses.push(guess);
                }
            }
        }
    }
    guesses
}

/// How many operands a node may have: with and without the last optional ones, and more for a
/// variadic one.
fn counts(inputs: &[Port]) -> RangeInclusive<usize> {
    let least = inputs.iter().rposition(|port| !port.traits.optional).map_or(1, |last| last + 1);
    least..=inputs.len() + if inputs[inputs.len() - 1].traits.variadic { 2 } else { 0 }
}

/// The inputs' types under these shapes, with each element type that the manifest allows.
pub fn typings(
    Declaration { inputs, .. }: &Declaration,
    shapes: &[Vec<usize>],
) -> Vec<Vec<TensorType>> {
    let count = inputs.iter().map(|port| port.dtypes.len()).max().unwrap_or(0);
    let pick = |dtypes: &[DType], turn: usize| dtypes[turn % dtypes.len()];
    let typing = |turn| {
        let ports = (0..).map(|position| Port::at(inputs, position)).zip(shapes);
        ports.map(|(port, shape)| TensorType::new(pick(&port.dtypes, turn), &**shape)).collect()
    };
    (0..count).map(typing).collect()
}

/// The defaults, and the defaults with one attribute changed. One with no default is guessed.
pub fn settings(spec: &OperatorSpec) -> Vec<Attrs> {
    let declared = &spec.declaration.attributes;
    let mut base = spec.examples.first().map(|it| it.attributes.clone()).unwrap_or_default();
    for (name, ty) in declared {
        let is_set = |attrs: &Attrs| attrs.iter().any(|(it, _)| it == name);
        if is_set(&spec.defaults) {
            base.remove(name);
        } else if !is_set(&base) {
            base.insert(name, values(*ty).remove(0));
        }
    }
    let changed = declared
        .iter()
        .flat_map(|(name, ty)| values(*ty).into_iter().map(|value| base.clone().with(name, value)));
    [base.clone()].into_iter().chain(changed).collect()
}

fn values(AttrType { scalar, is_list }: AttrType) -> Vec<Attr> {
    match (scalar, is_list) {
        (Scalar::Bool, false) => vec![Attr::Int(1), Attr::Int(0)],
        (Scalar::Bool, true) => vec![Attr::Ints(vec![1, 0])],
        (Scalar::Int32 | Scalar::Int64, false) => [1, 0, 2].map(Attr::Int).into(),
        (Scalar::Int32 | Scalar::Int64, true) => vec![Attr::Ints(vec![1, 3]), Attr::Ints(vec![1])],
        (Scalar::Float, false) => vec![Attr::Float(0.75)],
        (Scalar::Float, true) => vec![Attr::Floats(vec![0.75, -1.5]), Attr::Floats(vec![0.75])],
        (Scalar::String, false) => vec![Attr::Text(String::new())],
        (Scalar::Tensor, _) => vec![Attr::Text("f32[2] = [0.75, -1.5]".into())],
        (Scalar::String, true) => vec![Attr::Texts(Vec::new())],
    }
}
