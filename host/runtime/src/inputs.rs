//! Checks named tensors against a model's inputs.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Tensor};
use tenon_passes::is_declared_scalar;

use crate::{Error, Result};

/// The tensors in the order of the graph's inputs. Each input must be given once, with a type
/// that the model admits. A tensor that the model does not take is an error, since ignoring it
/// would hide a misspelt name. A scalar may be given with axes of size 1.
pub fn order_inputs(graph: &Graph, given: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Tensor>> {
    let mismatch = |problem| {
        let inputs =
            graph.inputs.iter().map(|&id| format!("`{}`: {}", graph[id].name, graph[id].ty));
        let wanted = inputs.reduce(|list, next| list + ", " + &next);
        Error::Inputs { problem, wanted: wanted.unwrap_or("no input".into()) }
    };
    let mut by_name = FxHashMap::default();
    for (name, tensor) in given {
        if by_name.insert(name.as_ref(), tensor).is_some() {
            return Err(mismatch(format!("input `{}` is given twice", name.as_ref())));
        }
    }
    let found: Vec<_> = graph.inputs.iter().map(|&id| by_name.remove(&*graph[id].name)).collect();
    if let Some(unknown) = by_name.keys().min() {
        return Err(mismatch(format!("there is no input `{unknown}`")));
    }
    let check = |(&id, tensor): (_, Option<&Tensor>)| {
        let tenon_ir::Value { name, ty, .. } = &graph[id];
        let tensor = tensor.ok_or_else(|| mismatch(format!("input `{name}` is missing")))?;
        if is_declared_scalar(ty)
            && tensor.ty().elements() == 1
            && ty.dtype() == Some(tensor.dtype())
        {
            // As in ONNX Runtime, the tensor keeps its axes. Only the normal form cannot follow.
            return Ok(if graph.opset.is_some() { tensor.clone() } else { tensor.reshaped([])? });
        }
        if !ty.admits(tensor.ty()) {
            let (name, wanted, given) = (name.to_string(), ty.clone(), tensor.ty().clone());
            return Err(Error::InputType { name, wanted, given });
        }
        Ok(tensor.clone())
    };
    graph.inputs.iter().zip(found).map(check).collect()
}
