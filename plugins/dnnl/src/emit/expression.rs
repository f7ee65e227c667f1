//! The parts of a program that name no tensor, as C++ expressions.

use tenon_kit::source::Language::Cpp;

use crate::program::{Algorithm, Eltwise, Primitive, Window};
use crate::tensor::Desc;

pub fn desc(desc: &Desc) -> String {
    let shape = Cpp.literal(&desc.shape);
    if *desc == Desc::plain(&desc.shape) {
        format!("plain({shape})")
    } else if *desc == Desc::channels_last(&desc.shape) {
        format!("channels_last({shape})")
    } else {
        format!("strided({shape}, {})", Cpp.literal(&desc.strides))
    }
}

/// The arguments that a primitive's function takes between its sources and its post-ops.
pub fn parameters(primitive: &Primitive) -> Vec<String> {
    match primitive {
        Primitive::Reorder | Primitive::MatMul | Primitive::Linear | Primitive::Concat => vec![],
        Primitive::Convolution(sliding) | Primitive::Deconvolution(sliding) => {
            vec![window(sliding)]
        }
        Primitive::Pooling { algorithm: kind, kernel, window: sliding } => {
            vec![algorithm(*kind), Cpp.literal(kernel), window(sliding)]
        }
        Primitive::Eltwise(eltwise) => vec![function(eltwise)],
        Primitive::Binary(kind) | Primitive::Softmax(kind) | Primitive::Reduction(kind) => {
            vec![algorithm(*kind)]
        }
        Primitive::GroupNormalization { groups, epsilon } => {
            vec![Cpp.literal(groups), Cpp.literal(&epsilon.0)]
        }
        Primitive::BatchNormalization { epsilon }
        | Primitive::LayerNormalization { epsilon, .. } => {
            vec![Cpp.literal(&epsilon.0)]
        }
    }
}

pub fn algorithm(algorithm: Algorithm) -> String {
    format!("algorithm::{}", algorithm.name)
}

/// An algorithm, and its `alpha` and `beta` unless they are the default of zero.
pub fn function(function: &Eltwise) -> String {
    let name = algorithm(function.algorithm);
    if *function == Eltwise::of(function.algorithm) {
        return name;
    }
    format!("{name}, {}, {}", Cpp.literal(&function.alpha.0), Cpp.literal(&function.beta.0))
}

/// Only what differs from a dense window with no padding is spelled out.
fn window(window: &Window) -> String {
    let Window { strides, dilations, pads_before, pads_after } = window;
    let mut text = format!("Window({})", strides.len());
    if strides.iter().any(|&stride| stride != 1) {
        text += &format!(".stride({})", Cpp.literal(strides));
    }
    if dilations.iter().any(|&gap| gap != 0) {
        text += &format!(".gaps({})", Cpp.literal(dilations));
    }
    if pads_before.iter().chain(pads_after).any(|&pad| pad != 0) {
        text += &format!(".pad({}, {})", Cpp.literal(pads_before), Cpp.literal(pads_after));
    }
    text
}
