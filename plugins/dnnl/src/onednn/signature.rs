//! Makes oneDNN's primitive descriptor for a step.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Arc, PoisonError};

use tenon_plugin_api::{DType, Result};

use super::api::{self, Dims, FORWARD_INFERENCE as INFER, Object, Raw, dims};
use super::{Engine, Format};
use crate::program::{Algorithm, Parameter, PostOp, Primitive, Step, Window};
use crate::tensor::{Desc, numbers, sizes};

/// The number of rows for which a linear layer's weights are laid out. oneDNN would choose another
/// format for a single row, and the weights must serve every sequence length.
const TYPICAL_ROWS: usize = 128;

/// All that a kernel depends on. Steps with equal signatures share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Signature {
    pub primitive: Primitive,
    pub sources: Vec<Desc>,
    pub post_ops: Vec<PostOp<Desc>>,
    pub result: Desc,
}

impl Signature {
    pub fn of(step: &Step) -> Self {
        Self {
            primitive: step.primitive.clone(),
            sources: step.sources.iter().map(|source| source.desc.clone()).collect(),
            post_ops: step.post_ops.iter().map(PostOp::described).collect(),
            result: step.result.desc.clone(),
        }
    }

    /// oneDNN's number for each tensor that the step reads.
    pub(super) fn arguments(&self) -> Vec<c_int> {
        use api::{ARG_MEAN, ARG_SCALE, ARG_SHIFT, ARG_SRC, ARG_SRC_1, ARG_VARIANCE};
        let source = |index: usize| match self.primitive {
            Primitive::Concat => api::ARG_MULTIPLE_SRC + index as c_int,
            Primitive::Binary(_) => [ARG_SRC, ARG_SRC_1][index],
            Primitive::BatchNormalization { .. }
            | Primitive::GroupNormalization { .. }
            | Primitive::LayerNormalization { .. } => {
                [ARG_SRC, ARG_SCALE, ARG_SHIFT, ARG_MEAN, ARG_VARIANCE][index]
            }
            _ => [ARG_SRC, api::ARG_WEIGHTS, api::ARG_BIAS][index],
        };
        let mut nth = 0;
        let operands = self.post_ops.iter().filter_map(|post_op| {
            if let PostOp::Parameter(parameter, _) = post_op {
                return Some(argument(*parameter));
            }
            nth += 1;
            let number = (nth * api::ARG_ATTR_MULTIPLE_POST_OP_BASE) | ARG_SRC_1;
            matches!(post_op, PostOp::Binary(..)).then_some(number)
        });
        (0..self.sources.len()).map(source).chain(operands).collect()
    }

    /// The parameter that has this number among the arguments.
    pub(super) fn parameter(&self, number: c_int) -> Option<&Desc> {
        self.post_ops.iter().find_map(|post_op| match post_op {
            PostOp::Parameter(parameter, desc) if argument(*parameter) == number => Some(desc),
            _ => None,
        })
    }

    pub(super) fn descriptor(&self, engine: &Engine) -> Result<Object> {
        let format = |(position, desc): (usize, &Desc)| match &self.primitive {
            Primitive::Linear if position == 1 && desc.dtype == DType::F32 => {
                linear_weights(engine, desc)
            }
            other if position == 1 && other.packs_weights() => {
                Format::any(engine, desc).map(Arc::new)
            }
            _ => Format::strided(engine, desc).map(Arc::new),
        };
        let sources = self.sources.iter().enumerate().map(format).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = sources.iter().map(Arc::as_ref).collect();
        let result = Format::strided(engine, &self.result)?;
        describe(engine, &self.primitive, &sources, &self.post_ops, &result)
    }
}

/// The format that oneDNN chooses for a linear layer's weights of this shape.
fn linear_weights(engine: &Engine, weights: &Desc) -> Result<Arc<Format>> {
    let shape = numbers(&weights.shape);
    let mut known = engine.linear_formats.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(format) = known.get(&shape) {
        return Ok(format.clone());
    }
    let rows = |columns: i64| Format::strided(engine, &Desc::plain(&sizes![TYPICAL_ROWS, columns]));
    let sources = [&rows(shape[0])?, &Format::any(engine, weights)?];
    let typical = describe(engine, &Primitive::Linear, &sources, &[], &rows(shape[1])?)?;
    let format = Arc::new(Format::of_argument(engine, &typical, api::ARG_WEIGHTS)?);
    known.insert(shape, format.clone());
    Ok(format)
}

/// The descriptor of a primitive over tensors in these formats.
pub(super) fn describe(
    engine: &Engine,
    primitive: &Primitive,
    sources: &[&Format],
    post_ops: &[PostOp<Desc>],
    result: &Format,
) -> Result<Object> {
    engine.announce_threads()?;
    let attributes = attributes(engine, post_ops)?;
    let sources: Vec<Raw> = sources.iter().map(|format| format.raw()).collect();
    let [x, second, third] =
        [0, 1, 2].map(|index| sources.get(index).copied().unwrap_or(null_mut()));
    let (api, cpu, y, attr) = (&engine.api, engine.object.raw, result.raw(), attributes.raw);
    let affine = api::USE_SCALE | if third.is_null() { 0 } else { api::USE_SHIFT };
    let mut raw = null_mut();
    let out = &raw mut raw;
    // SAFETY: every object is alive or, for a missing bias, null. oneDNN checks that the shapes
    // agree, and copies what it keeps.
    let status = unsafe {
        match primitive {
            Primitive::Reorder => (api.reorder_primitive_desc_create)(out, x, cpu, y, cpu, attr),
            Primitive::Convolution(window) | Primitive::Deconvolution(window) => {
                let (create, kind) = match primitive {
                    Primitive::Convolution(_) => {
                        (api.convolution_forward_primitive_desc_create, Algorithm::CONVOLUTION)
                    }
                    _ => {
                        (api.deconvolution_forward_primitive_desc_create, Algorithm::DECONVOLUTION)
                    }
                };
                let [steps, gaps, before, after] = &window_dims(window)?;
                create(
                    out, cpu, INFER, kind.code, x, second, third, y, steps, gaps, before, after,
                    attr,
                )
            }
            Primitive::MatMul | Primitive::Linear => {
                (api.matmul_primitive_desc_create)(out, cpu, x, second, third, y, attr)
            }
            Primitive::Pooling { algorithm, kernel, window } => {
                let create = api.pooling_forward_primitive_desc_create;
                let ([steps, gaps, before, after], taps) =
                    (&window_dims(window)?, &dims(&numbers(kernel))?);
                create(
                    out,
                    cpu,
                    INFER,
                    algorithm.code,
                    x,
                    y,
                    steps,
                    taps,
                    gaps,
                    before,
                    after,
                    attr,
                )
            }
            Primitive::Eltwise(f) => {
                let create = api.eltwise_forward_primitive_desc_create;
                create(out, cpu, INFER, f.algorithm.code, x, y, f.alpha.0, f.beta.0, attr)
            }
            Primitive::Binary(algorithm) => {
                (api.binary_primitive_desc_create)(out, cpu, algorithm.code, x, second, y, attr)
            }
            Primitive::Softmax(algorithm) => {
                let create = api.softmax_forward_primitive_desc_create;
                create(out, cpu, INFER, algorithm.code, x, y, 1, attr)
            }
            Primitive::Reduction(algorithm) => (api.reduction_primitive_desc_create)(
                out,
                cpu,
                algorithm.code,
                x,
                y,
                0.0,
                0.0,
                attr,
            ),
            Primitive::Concat => {
                let count = sources.len() as c_int;
                (api.concat_primitive_desc_create)(out, cpu, y, count, 1, sources.as_ptr(), attr)
            }
            Primitive::BatchNormalization { epsilon } => {
                let create = api.batch_normalization_forward_primitive_desc_create;
                create(out, cpu, INFER, x, y, epsilon.0, affine | api::USE_GLOBAL_STATS, attr)
            }
            Primitive::GroupNormalization { groups, epsilon } => {
                let create = api.group_normalization_forward_primitive_desc_create;
                create(out, cpu, INFER, x, y, *groups as i64, epsilon.0, affine, attr)
            }
            Primitive::LayerNormalization { epsilon, rms } => {
                let create = api.layer_normalization_forward_primitive_desc_create;
                let flags = affine | if *rms { api::RMS_NORM } else { 0 };
                create(out, cpu, INFER, x, y, null_mut(), epsilon.0, flags, attr)
            }
            Primitive::Loop(_) => unreachable!("only emitted code has loops"),
        }
    };
    api.adopt(&format!("plan a {}", primitive.name()), status, raw, api.primitive_desc_destroy)
}

fn argument(parameter: Parameter) -> c_int {
    match parameter {
        Parameter::WeightScales { .. } => api::ARG_ATTR_SCALES | api::ARG_WEIGHTS,
        Parameter::ZeroPoint => api::ARG_ATTR_ZERO_POINTS | api::ARG_SRC,
    }
}

fn window_dims(window: &Window) -> Result<[Dims; 4]> {
    let Window { strides, dilations, pads_before, pads_after } = window;
    Ok([dims(strides)?, dims(dilations)?, dims(pads_before)?, dims(&numbers(pads_after))?])
}

/// The post-ops, and a scratchpad from the caller: oneDNN's own is not safe when runs overlap.
fn attributes(engine: &Engine, post_ops: &[PostOp<Desc>]) -> Result<Object> {
    const WHAT: &str = "set a primitive's attributes";
    let api = &engine.api;
    // SAFETY: every object is alive during the call that is given it, and oneDNN copies what it
    // keeps.
    unsafe {
        let list = api.create(WHAT, api.post_ops_destroy, |out| (api.post_ops_create)(out))?;
        let all =
            api.create(WHAT, api.primitive_attr_destroy, |out| (api.primitive_attr_create)(out))?;
        for post_op in post_ops {
            let status = match post_op {
                PostOp::Sum(factor) => {
                    (api.post_ops_append_sum)(list.raw, factor.0, 0, api::DATA_TYPE_UNDEF)
                }
                PostOp::Parameter(Parameter::WeightScales { mask }, _) => {
                    (api.primitive_attr_set_scales_mask)(all.raw, api::ARG_WEIGHTS, *mask)
                }
                PostOp::Parameter(Parameter::ZeroPoint, _) => {
                    (api.primitive_attr_set_zero_points_mask)(all.raw, api::ARG_SRC, 0)
                }
                PostOp::Residual(..) => unreachable!("`compile` replaces it"),
                PostOp::Eltwise(f) => {
                    (api.post_ops_append_eltwise)(list.raw, f.algorithm.code, f.alpha.0, f.beta.0)
                }
                PostOp::Binary(algorithm, operand) => {
                    let operand = Format::strided(engine, operand)?;
                    (api.post_ops_append_binary)(list.raw, algorithm.code, operand.raw())
                }
            };
            api.check(WHAT, status)?;
        }
        api.check(WHAT, (api.primitive_attr_set_post_ops)(all.raw, list.raw))?;
        api.check(
            WHAT,
            (api.primitive_attr_set_scratchpad_mode)(all.raw, api::SCRATCHPAD_MODE_USER),
        )?;
        Ok(all)
    }
}
