//! Custom operators, each as a layer over a `torch.library` operator.

use tenon_kit::python::{CustomSupport, Definition, Script, attribute, literal, tuple};
use tenon_kit::source::{Language, Names, render};
use tenon_plugin_api::kernel::{AttrType, Custom, Declaration, Scalar};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Attr, Layout, Result};

pub const SUPPORT: CustomSupport =
    CustomSupport { prelude: include_str!("../templates/torch_operators.py"), define, call };

fn class(definition: &Definition) -> String {
    // `Kernel` alone would give the base class's name.
    format!("{}Layer", definition.used.stem).replace("KernelLayer", "KernelOperatorLayer")
}

/// Python's names for the attributes and then the inputs.
fn parameters(Declaration { inputs, attributes, .. }: &Declaration) -> Vec<String> {
    let mut names = Names::new(Language::Python, &[]);
    let declared = attributes.iter().map(|(name, _)| name).chain(inputs.iter().map(|x| &x.name));
    declared.map(|name| names.unique(name)).collect()
}

/// An attribute's type in an annotation, and in an operator's schema.
fn type_names(ty: AttrType) -> (String, String) {
    let name = match ty.scalar {
        Scalar::Bool => "bool",
        Scalar::Int32 | Scalar::Int64 => "int",
        Scalar::Float => "float",
        Scalar::String => "str",
        Scalar::Tensor => "torch.Tensor",
    };
    match ty.is_list {
        true => (format!("Sequence[{name}]"), format!("{name}[]")),
        false => (name.into(), name.into()),
    }
}

fn schema(declaration: &Declaration) -> String {
    let names = parameters(declaration);
    let (attributes, inputs) = names.split_at(declaration.attributes.len());
    let attributes = attributes.iter().zip(&declaration.attributes);
    let attributes = attributes.map(|(name, (_, ty))| format!("{} {name}", type_names(*ty).1));
    let arguments: Vec<_> =
        inputs.iter().map(|x| format!("Tensor {x}")).chain(attributes).collect();
    let results = match declaration.outputs.len() {
        1 => "Tensor".into(),
        count => tuple(&vec!["Tensor"; count]),
    };
    format!("({}) -> {results}", arguments.join(", "))
}

fn define(definition: &Definition) -> Result<(String, String)> {
    let Custom { declaration, defaults, .. } = &definition.used.custom;
    let mut names = parameters(declaration);
    names.truncate(defaults.len());
    let (mut lines, mut empty_by_default) = (String::new(), Vec::new());
    for ((name, (declared, ty)), default) in names.iter().zip(&declaration.attributes).zip(defaults)
    {
        let value = default.as_ref().map(|value| format!(" = {}", attribute(*ty, value)));
        lines += &format!("        {name}: {}{},\n", type_names(*ty).0, value.unwrap_or_default());
        empty_by_default.extend((*default == Some(Attr::Ints(vec![]))).then(|| literal(declared)));
    }
    let (domain, name) = (declaration.domain.replace('.', "_"), &declaration.name);
    // An operator cannot be registered twice, so each program in a worker has its own namespace.
    let name = match definition.is_shared {
        true => format!("f\"{domain}_{{__name__}}::{name}\""),
        false => format!("\"{domain}::{name}\""),
    };
    let fields = [
        ("class", &*class(definition)),
        ("kernel", &definition.kernel("    ")),
        ("name", &name),
        ("schema", &schema(declaration)),
        ("empty_by_default", &tuple(&empty_by_default)),
        ("parameters", &lines),
        ("arguments", &names.join(", ")),
    ];
    Ok((render(include_str!("../templates/layer.py.jinja"), &fields)?, class(definition)))
}

fn call(script: &mut Script, node: Node, definition: &Definition) -> Result<()> {
    let Custom { declaration, values, defaults, .. } = Custom::of(node)?;
    let mut arguments = Vec::new();
    for (index, name) in parameters(&declaration).iter().take(values.len()).enumerate() {
        if defaults[index].as_ref() != Some(&values[index]) {
            let value = attribute(declaration.attributes[index].1, &values[index]);
            arguments.push(format!("{name}={value}"));
        }
    }
    let constructor = format!("{}({})", class(definition), arguments.join(", "));
    let layer = script.layer(node, &constructor, &[])?;
    let operands = node.inputs().map(|x| script.frozen_operand(x)).collect::<Result<Vec<_>>>()?;
    script.assign(node, &Layout::plain(), &format!("{layer}({})", operands.join(", ")))
}
