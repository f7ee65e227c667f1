//! Custom operators, as calls that add a TensorRT 11 plugin.

use tenon_plugin_api::kernel::{AttrType, Custom, Scalar, raw};
use tenon_plugin_api::sdk::{Node, Value};
use tenon_plugin_api::{Attr, DType, Result};

use super::builder::{Builder, arguments};
use crate::network::Argument;

/// The types that layers take, so that a value is held in its own.
const TYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64, DType::BOOL];

pub fn lower(net: &Builder, node: Node) -> Result<()> {
    node.require_dtypes(TYPES)?;
    // A plugin's shapes are fixed, so no input of the network may change them.
    for size in node.inputs().chain(node.outputs()).flat_map(Value::sizes) {
        let Some(symbols) = size.symbols() else { continue };
        let used = (0..symbols.hints().len()).filter(|&symbol| size.mentions(symbol));
        used.for_each(|symbol| _ = symbols.symbol(symbol).pin());
    }
    let Custom { declaration, values, .. } = Custom::of(node)?;
    let inputs: Vec<_> = node.inputs().map(|input| net.get(input)).collect();
    let layouts = node.inputs().map(|input| Argument::from(&*input.layout().order(input.rank())));
    let attributes = declaration.attributes.iter().zip(&values);
    let attributes = attributes.map(|((name, ty), value)| attribute(name, *ty, value));
    let (layouts, attributes) =
        (Argument::Fields(layouts.collect()), Argument::Fields(attributes.collect()));
    let result = |output: Value| [(output.dtype(), output.rank())];
    let arguments = arguments![node.op(), &*inputs, layouts, attributes];
    let [first] = net.call("plugin", arguments, result(node.output(0)));
    net.set(node.output(0), first);
    for (index, output) in node.outputs().enumerate().skip(1) {
        net.set(output, net.call("plugin_output", arguments![first, index], result(output))[0]);
    }
    Ok(())
}

/// A `PluginAttribute`.
fn attribute(name: &str, ty: AttrType, value: &Attr) -> Argument {
    use raw::Attribute as A;
    let (kind, number) = match (ty.scalar, ty.is_list) {
        (Scalar::Float, false) => ("TENON_FLOAT", A::FLOAT),
        (Scalar::Float, true) => ("TENON_FLOATS", A::FLOATS),
        (Scalar::String, false) => ("TENON_STRING", A::STRING),
        (Scalar::String, true) => ("TENON_STRINGS", A::STRINGS),
        (_, false) => ("TENON_INT", A::INT),
        (_, true) => ("TENON_INTS", A::INTS),
    };
    let (list, items) = match value {
        Attr::Int(item) => (0, arguments![*item]),
        Attr::Ints(items) => (0, items.iter().map(|&item| item.into()).collect()),
        Attr::Float(item) => (1, arguments![*item]),
        Attr::Floats(items) => (1, items.iter().map(|&item| item.into()).collect()),
        Attr::Text(item) => (2, arguments![&**item]),
        Attr::Texts(items) => (2, items.iter().map(|item| item.as_str().into()).collect()),
    };
    let mut lists = vec![Argument::Fields(Vec::new()); 3];
    lists[list] = Argument::Fields(items);
    let head = arguments![name, Argument::Member { name: kind, value: number }];
    Argument::Fields([head, lists].concat())
}
