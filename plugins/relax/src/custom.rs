//! Custom operators, each as a function of TVM's runtime that `call_dps_packed` calls.

use tenon_kit::python::{CustomSupport, Definition, Script, attribute, list, literal, type_name};
use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result};

pub const SUPPORT: CustomSupport =
    CustomSupport { prelude: include_str!("../templates/relax_operators.py"), define, call };

fn define(definition: &Definition) -> Result<(String, String)> {
    let (name, kernel) = (literal(&definition.global_name()), definition.kernel("    "));
    Ok((format!("register_kernel(\n    {name},\n    {kernel},\n)\n"), "pack_attributes".into()))
}

fn call(script: &mut Script, node: Node, definition: &Definition) -> Result<()> {
    let Custom { declaration, values, .. } = Custom::of(node)?;
    let pairs = declaration.attributes.iter().zip(&values);
    let pairs = pairs.map(|((name, ty), value)| format!("\"{name}\": {}", attribute(*ty, value)));
    let mut arguments = vec![format!("pack_attributes({{{}}})", Vec::from_iter(pairs).join(", "))];
    for input in node.inputs() {
        arguments.push(script.operand(input)?);
    }
    let types = node.outputs().map(|output| {
        format!(
            "relax.TensorType({}, \"{}\")",
            script.write_all(&output.sizes()),
            type_name(output.dtype())
        )
    });
    let (types, name) = (list(types), literal(&definition.global_name()));
    let call = format!("relax.call_dps_packed({name}, {}, {types})", list(arguments));
    // A statement with one result is emitted by the script, but a tuple is only unpacked.
    let call = if node.outputs().len() == 1 { call } else { format!("emit({call})") };
    script.assign(node, &Layout::plain(), &call)
}
