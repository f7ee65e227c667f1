//! The parts of a program that name no tensor, as C++ expressions.

use tenon_kit::source::Language::Cpp;
use tenon_plugin_api::sizes::{Notation, Size};
use tenon_plugin_api::{DType, Result, bail};

use crate::program::{Algorithm, Eltwise, Loop, Primitive, Step, Window};
use crate::tensor::Desc;

/// Writes what may hold a free size.
pub struct Writer {
    /// The variable of each symbol.
    pub symbols: Vec<String>,
}

impl Writer {
    pub fn notation(&self) -> Notation<'_> {
        Notation { names: &self.symbols, floor_div: Some("floor_div") }
    }

    pub fn size(&self, size: &Size) -> String {
        size.written(self.notation())
    }

    fn sizes(&self, sizes: &[Size]) -> String {
        format!("{{{}}}", Vec::from_iter(sizes.iter().map(|size| self.size(size))).join(", "))
    }

    pub fn desc(&self, desc: &Desc) -> Result<String> {
        let shape = self.sizes(&desc.shape);
        let of = match desc.dtype {
            DType::F32 => String::new(),
            dtype => format!("<{}>", type_name(dtype)?),
        };
        Ok(if desc.strides == Desc::plain(&desc.shape).strides {
            format!("plain{of}({shape})")
        } else if desc.strides == Desc::channels_last(&desc.shape).strides {
            format!("channels_last{of}({shape})")
        } else {
            format!("strided{of}({shape}, {})", self.sizes(&desc.strides))
        })
    }

    /// The arguments that a step's function takes between its sources and its post-ops.
    pub fn parameters(&self, step: &Step) -> Vec<String> {
        match &step.primitive {
            Primitive::Reorder
            | Primitive::MatMul
            | Primitive::Linear
            | Primitive::Concat
            | Primitive::Loop(Loop::GatherNd) => vec![],
            Primitive::Convolution(sliding) | Primitive::Deconvolution(sliding) => {
                vec![self.window(sliding)]
            }
            Primitive::Pooling { algorithm: kind, kernel, window } => {
                vec![algorithm(*kind), self.sizes(kernel), self.window(window)]
            }
            Primitive::Eltwise(eltwise) => vec![function(eltwise)],
            Primitive::Binary(kind) | Primitive::Softmax(kind) | Primitive::Reduction(kind) => {
                vec![algorithm(*kind)]
            }
            Primitive::GroupNormalization { groups, epsilon } => {
                vec![Cpp.literal(groups), Cpp.literal(&epsilon.0)]
            }
            Primitive::BatchNormalization { epsilon }
            | Primitive::LayerNormalization { epsilon, .. } => vec![Cpp.literal(&epsilon.0)],
            Primitive::Loop(Loop::Each(formula)) => {
                let operands = &["auto a", "auto b", "auto c"][..step.sources.len()];
                vec![format!("[]({}) {{ return {formula}; }}", operands.join(", "))]
            }
            Primitive::Loop(Loop::Sizes(sizes)) => vec![self.sizes(sizes)],
            Primitive::Loop(Loop::Gather { axis }) => vec![Cpp.literal(axis)],
            Primitive::Loop(Loop::CumulativeSum { axis, exclusive, reverse }) => {
                vec![Cpp.literal(axis), Cpp.literal(exclusive), Cpp.literal(reverse)]
            }
        }
    }

    /// Only what differs from a dense window with no padding is spelled out.
    fn window(&self, window: &Window) -> String {
        let Window { strides, dilations, pads_before, pads_after } = window;
        let dense = Window::dense(strides.len());
        let mut text = format!("Window({})", strides.len());
        if *strides != dense.strides {
            text += &format!(".stride({})", Cpp.literal(strides));
        }
        if *dilations != dense.dilations {
            text += &format!(".gaps({})", Cpp.literal(dilations));
        }
        if *pads_before != dense.pads_before || *pads_after != dense.pads_after {
            text += &format!(".pad({}, {})", Cpp.literal(pads_before), self.sizes(pads_after));
        }
        text
    }
}

/// The function that does a step, with the types that it needs to be told.
pub fn callee(step: &Step) -> Result<String> {
    let (name, result) = (step.primitive.name(), step.result.desc.dtype);
    let mut operands = step.reads().map(|tensor| tensor.desc.dtype);
    let types = match step.primitive {
        Primitive::Loop(Loop::Each(_)) => [result].into_iter().chain(operands).collect(),
        Primitive::Loop(Loop::CumulativeSum { .. }) => vec![result],
        Primitive::Loop(_) => return Ok(name.into()),
        Primitive::Reorder | Primitive::Concat if operands.all(|it| it == result) => {
            return Ok(name.into());
        }
        _ if result == DType::F32 && step.reads().all(|it| it.desc.dtype == result) => {
            return Ok(name.into());
        }
        _ => bail!("emitted code has no quantised operators, and `{}` is one", step.node),
    };
    let types = types.into_iter().map(type_name).collect::<Result<Vec<_>>>()?;
    Ok(format!("{name}<{}>", types.join(", ")))
}

fn type_name(dtype: DType) -> Result<&'static str> {
    Ok(match dtype {
        DType::F32 => "float",
        DType::I64 => "int64_t",
        DType::I32 => "int32_t",
        DType::I8 => "int8_t",
        DType::U8 => "uint8_t",
        DType::BOOL => "bool",
        _ => bail!("emitted code has no tensors of {dtype}"),
    })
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
