//! Keeps a model's batch size free in emitted code.
//!
//! The model is specialised at two other batch sizes. If the two regions are the same, but for
//! sizes that are in proportion to the batch, then one program serves every batch size.

use std::sync::Arc;

use tenon_ir::{Attr, Dim, Graph, Name, Origin, Tensor, ValueId};
use tenon_manager::Backend;
use tenon_passes::{Instrument, PassContext};
use tenon_plugin_api::abi::{self, Attribute, Symbol};

use super::whole;

/// Not 1, where operators fall away; and far apart, so that a clamped size shows.
const PROBES: [usize; 2] = [2, 61];

/// Stops a broadcast to the batch size from being folded into a constant of that size.
struct KeepBroadcasts;

impl Instrument for KeepBroadcasts {
    fn allow_rewrite(&self, rewrite: &str, node: &Origin) -> bool {
        rewrite != "fold-constants" || !matches!(&*node.op, "Expand" | "ConstantOfShape")
    }
}

/// A region with the types of `fixed` whose batch axes bear a symbol, if the model has one.
pub fn free_region(
    model: &Graph,
    inputs: &[Tensor],
    backend: &Backend,
    passes: &PassContext,
    fixed: &abi::Graph,
) -> Option<abi::Graph> {
    let batch_of = |(&input, tensor): (&ValueId, &Tensor)| match model[input].ty.dims()?.first()? {
        Dim::Free(name) => Some((name.clone(), tensor.shape()[0])),
        Dim::Size(_) => None,
    };
    let batches: Vec<_> = model.inputs.iter().zip(inputs).map(batch_of).collect();
    let (name, size) = batches.iter().flatten().next()?.clone();
    let mut passes = passes.clone();
    passes.instruments.push(Arc::new(KeepBroadcasts));
    let probe = |batch: usize| {
        let resize = |(tensor, own): (&Tensor, &Option<(Name, usize)>)| match own {
            Some((_, own)) if *own == size => {
                Tensor::zeros(tensor.ty().with_shape([&[batch], &tensor.shape()[1..]].concat()))
                    .ok()
            }
            _ => Some(tensor.clone()),
        };
        let inputs = inputs.iter().zip(&batches).map(resize).collect::<Option<Vec<_>>>()?;
        whole::region(model, &inputs, backend, &passes).ok()
    };
    let batch = Batch { name: if name.is_empty() { "batch" } else { &name }, size };
    let free = probe(PROBES[0]).and_then(|small| batch.generalise(small, &probe(PROBES[1])?));
    let free = free.filter(|free| size > 0 && edge_shapes(free).eq(edge_shapes(fixed)));
    if free.is_none() {
        tracing::warn!("the graph changes with its batch size, which is therefore fixed at {size}");
    }
    free
}

fn edge_shapes(region: &abi::Graph) -> impl Iterator<Item = &[usize]> {
    region.inputs.iter().chain(&region.outputs).map(|&id| &region.values[id as usize].shape[..])
}

/// The free dimension, and the size that it has in the emitted example.
struct Batch<'a> {
    name: &'a str,
    size: usize,
}

impl Batch<'_> {
    /// Rewrites the first probe for this batch size, if the second differs only in that.
    fn generalise(&self, mut region: abi::Graph, large: &abi::Graph) -> Option<abi::Graph> {
        let outline = |it: &abi::Graph| {
            let groups: Vec<_> =
                it.groups.iter().map(|g| (g.pattern.clone(), g.nodes.clone())).collect();
            (it.values.len(), it.nodes.len(), it.inputs.clone(), it.outputs.clone(), groups)
        };
        (outline(&region) == outline(large)).then_some(())?;
        for (value, large) in region.values.iter_mut().zip(&large.values) {
            self.generalise_value(value, large)?;
        }
        for (node, other) in region.nodes.iter_mut().zip(&large.nodes) {
            ((&node.op, &node.inputs, &node.outputs) == (&other.op, &other.inputs, &other.outputs))
                .then_some(())?;
            // A generator can tell that an attribute follows the batch only if it is the result's shape.
            let shape_of = |values: &[abi::Value]| {
                let shape = &values[*other.outputs.first()? as usize].shape;
                Some(Attr::Ints(shape.iter().map(|&size| size as i64).collect()))
            };
            for (attribute, other) in node.attributes.iter_mut().zip(&other.attributes) {
                if attribute.value() != other.value() {
                    let is_shape = matches!(other.name(), "shape" | "sizes");
                    (is_shape && other.value() == shape_of(&large.values)).then_some(())?;
                    *attribute = Attribute::new(other.name(), &shape_of(&region.values)?);
                }
            }
        }
        Some(region)
    }

    fn generalise_value(&self, value: &mut abi::Value, large: &abi::Value) -> Option<()> {
        let key = |it: &abi::Value| it.constant.as_ref().into_option().map(|constant| constant.key);
        let outline = |it: &abi::Value| (it.dtype, it.shape.len(), it.layout.clone(), key(it));
        (outline(value) == outline(large)).then_some(())?;
        for (axis, (size, &large)) in value.shape.iter_mut().zip(&large.shape).enumerate() {
            if *size != large {
                let factor = *size / PROBES[0];
                (PROBES.map(|probe| probe * factor) == [*size, large]).then_some(())?;
                *size = factor * self.size;
                value.symbols.push(Symbol { axis, name: self.name.into(), factor });
            }
        }
        Some(())
    }
}
