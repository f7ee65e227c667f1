//! A custom operator's decomposition: a text graph of ONNX's operators, lowered for each node.

use tenon_ir::{Attr, Attrs, DType, Node, Tensor, TensorType, ValueId};
use tenon_ops::{Builder, Item};
use tenon_plugin_api::attrs::AttrValue;
use tenon_plugin_api::kernel::{AttrType, Declaration, Input, Scalar, TensorAttr};
use tenon_plugin_api::{Result, bail, ensure, error};

use crate::Fragment;

/// Its inputs are the operator's, and then any of its attributes as constants. An attribute `"$name"`
/// of a node stands for the operator's attribute `name`.
pub(super) struct Decomposition(Fragment);

impl Decomposition {
    pub fn parse(text: &str, operator: &Declaration) -> Result<Self> {
        let fragment = Fragment::parse(text)?;
        let graph = &fragment.graph;
        let mut names = graph.inputs.iter().map(|&input| &*graph[input].name);
        let ports: Vec<_> = operator.inputs.iter().map(|port| port.name.as_str()).collect();
        let starts_right = ports.iter().all(|&port| names.next() == Some(port));
        ensure!(starts_right, "its inputs must start with `{}`", ports.join("`, `"));
        for name in names {
            let (_, ty) = operator.attributes[position(operator, name)?];
            ensure!(ty.scalar != Scalar::String, "`{name}` is text, which no tensor holds");
        }
        let (given, wanted) = (graph.outputs.len(), operator.outputs.len());
        ensure!(given == wanted, "it returns {given} values, not {wanted}");
        for node in graph.nodes() {
            let mut references = node.attrs.iter().filter_map(|(_, value)| reference(value));
            references.try_for_each(|name| position(operator, name).map(drop))?;
        }
        Ok(Self(fragment))
    }

    /// Appends core operators that compute the operator with these attribute `values`, and whose
    /// results have the types `wanted`.
    pub fn build(
        &self,
        b: &mut Builder,
        operator: &Declaration,
        values: &[Attr],
        operands: &[Option<ValueId>],
        wanted: &[TensorType],
    ) -> Result<Vec<ValueId>> {
        let graph = &self.0.graph;
        let mut items =
            Vec::from_iter(operands.iter().map(|it| it.map_or(Item::None, Item::Tensor)));
        for name in graph.inputs[operands.len()..].iter().map(|&input| &graph[input].name) {
            let at = position(operator, name)?;
            let tensor = tensor(operator.attributes[at].1, &values[at])?;
            items.push(Item::Tensor(b.graph.add_constant(name.clone(), tensor)));
        }
        self.0.build(b, items, |part| resolve(part, operator, values), wanted)
    }
}

/// A part with its references to attributes filled in.
fn resolve(part: Node, operator: &Declaration, values: &[Attr]) -> Result<Node> {
    let mut attrs = Attrs::new();
    for (name, value) in part.attrs.iter() {
        let at = reference(value).map(|name| position(operator, name)).transpose()?;
        attrs.insert(name, at.map_or(value, |at| &values[at]).clone());
    }
    Ok(Node { attrs, ..part })
}

fn reference(value: &Attr) -> Option<&str> {
    if let Attr::Text(text) = value { text.strip_prefix('$') } else { None }
}

fn position(operator: &Declaration, name: &str) -> Result<usize> {
    let position = operator.attributes.iter().position(|(declared, _)| declared == name);
    position.ok_or_else(|| error!("the operator has no attribute `{name}`"))
}

/// An attribute as a constant. Both widths of integer give i64, as ONNX's shapes are.
fn tensor(ty: AttrType, value: &Attr) -> Result<Tensor> {
    let shape = |len| if ty.is_list { vec![len] } else { Vec::new() };
    let integers = |items: &[i64]| {
        if ty.scalar != Scalar::Bool {
            return Tensor::new(shape(items.len()), items);
        }
        let mut flags = Tensor::zeros(TensorType::new(DType::BOOL, shape(items.len())))?;
        let bytes = flags.bytes_mut().expect("a new tensor is not shared");
        bytes.iter_mut().zip(items).for_each(|(byte, &item)| *byte = item as u8);
        Ok(flags)
    };
    match value {
        _ if ty.scalar == Scalar::Tensor => {
            let attribute = TensorAttr::from_attr(value)?;
            let Input { spec, bytes } = attribute.tensor();
            Tensor::from_bytes(TensorType::new(spec.dtype, &*spec.shape), bytes)
        }
        Attr::Int(item) => integers(&[*item]),
        Attr::Ints(items) => integers(items),
        Attr::Float(item) => Ok(Tensor::scalar(*item)),
        Attr::Floats(items) => Tensor::new(shape(items.len()), items),
        Attr::Text(_) | Attr::Texts(_) => bail!("no tensor holds text"),
    }
}
