//! Decodes a node's attributes.

use tenon_ir::{Attr, Tensor};
use tenon_plugin_api::{Result, bail, error};

use super::external::ExternalData;
use super::proto::Attribute;
use super::tensors;

/// Whether an attribute says nothing about the result: an empty optional has no type in Tenon, and
/// `consumed_inputs` was a hint about memory.
pub(super) fn is_ignored(op: &str, name: &str) -> bool {
    name == "consumed_inputs" || (op, name) == ("Optional", "type")
}

/// The first versions of the format did not say which field holds the value.
fn kind(attribute: &Attribute) -> i32 {
    let filled = [
        (attribute.float.is_some(), Attribute::FLOAT),
        (attribute.int.is_some(), Attribute::INT),
        (attribute.text.is_some(), Attribute::TEXT),
        (!attribute.floats.is_empty(), Attribute::FLOATS),
        (!attribute.ints.is_empty(), Attribute::INTS),
        (!attribute.texts.is_empty(), Attribute::TEXTS),
    ];
    let found = filled.into_iter().find(|&(is_filled, _)| is_filled && attribute.kind == 0);
    found.map_or(attribute.kind, |(_, kind)| kind)
}

/// An attribute that holds numbers or texts.
pub(super) fn plain(name: &str, attribute: &Attribute) -> Result<Attr> {
    let text = |bytes: &Vec<u8>| {
        String::from_utf8(bytes.clone()).map_err(|_| error!("attribute `{name}` is not UTF-8"))
    };
    Ok(match kind(attribute) {
        Attribute::FLOAT => Attr::Float(attribute.float.unwrap_or_default()),
        Attribute::INT => Attr::Int(attribute.int.unwrap_or_default()),
        Attribute::TEXT => Attr::Text(attribute.text.as_ref().map_or(Ok(String::new()), text)?),
        Attribute::FLOATS => Attr::Floats(attribute.floats.clone()),
        Attribute::INTS => Attr::Ints(attribute.ints.clone()),
        Attribute::TEXTS => Attr::Texts(attribute.texts.iter().map(text).collect::<Result<_>>()?),
        kind => bail!("attribute `{name}`, of ONNX's attribute type {kind}, is not understood"),
    })
}

/// The tensor that a `Constant` node's one attribute stands for.
pub(super) fn constant(
    name: &str,
    attribute: &Attribute,
    external: &mut ExternalData,
) -> Result<Tensor> {
    match (name, &attribute.tensor, &attribute.sparse_tensor) {
        ("value", Some(tensor), _) => return tensors::dense(tensor, external),
        ("sparse_value", _, Some(tensor)) => return tensors::sparse(tensor, external),
        _ => {}
    }
    match (name, plain(name, attribute)?) {
        ("value_float", Attr::Float(value)) => Ok(Tensor::scalar(value)),
        ("value_int", Attr::Int(value)) => Ok(Tensor::scalar(value)),
        ("value_floats", Attr::Floats(values)) => Tensor::new([values.len()], &values),
        ("value_ints", Attr::Ints(values)) => Tensor::new([values.len()], &values),
        ("value_string" | "value_strings", _) => bail!("element type string is not supported"),
        _ => bail!("attribute `{name}` is not understood"),
    }
}
