//! Gathers and scatters.

use tenon_kit::python::Script;
use tenon_kit::python::rules::{plain, require_elements};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, bail, register};

use super::{ALL, WIDE};

register!(
    Script,
    plain(ALL, |op: &Gather, _| format!("take($0, $1, axis={})", op.axis)),
    plain(ALL, |op: &GatherElements, _| {
        format!("tf.gather_nd($0, element_places($0, $1, axis={}))", op.axis)
    })
    .check(require_elements),
    plain(ALL, |op: &GatherND, _| {
        format!("tf.gather_nd($0, slice_places($0, $1, {0}), batch_dims={0})", op.batch_dims)
    })
    .check(require_elements),
    plain(ALL, |op: &ScatterElements, _| {
        format!("{}($0, element_places($0, $1, axis={}), $2)", scatter(op.reduction), op.axis)
    })
    .check(|op, node| check_scatter(op.reduction, node)),
    plain(ALL, |op: &ScatterND, _| format!(
        "{}($0, slice_places($0, $1), $2)",
        scatter(op.reduction)
    ))
    .check(|op, node| check_scatter(op.reduction, node)),
);

fn scatter(reduction: ScatterReduction) -> String {
    let name = if reduction == ScatterReduction::None { "update" } else { reduction.as_str() };
    format!("tf.tensor_scatter_nd_{name}")
}

fn check_scatter(reduction: ScatterReduction, node: Node) -> Result<()> {
    require_elements(&(), node)?;
    match reduction {
        ScatterReduction::None => Ok(()),
        ScatterReduction::Mul => bail!("TensorFlow has no scatter that multiplies"),
        _ => WIDE.require(node.input(0)),
    }
}
