//! Gathers and scatters.

use tenon_kit::python::Script;
use tenon_kit::python::rules::plain;
use tenon_plugin_api::ops::*;
use tenon_plugin_api::register;

use super::NUMBERS_AND_BOOL as TYPES;

register!(
    Script,
    plain(TYPES, |op: &Gather, _| format!("$0[{}$1]", ":, ".repeat(op.axis))),
    plain(TYPES, |op: &GatherElements, _| format!("$0.gather({})", along(op.axis))),
    plain(TYPES, |op: &GatherND, _| format!("gather_nd($0, $1, batch_dims={})", op.batch_dims)),
    plain(TYPES, |op: &ScatterElements, _| match reduce(op.reduction) {
        None => format!("$0.scatter({}, $2)", along(op.axis)),
        Some(reduce) => format!("$0.scatter_reduce({}, $2, \"{reduce}\")", along(op.axis)),
    }),
    plain(TYPES, |op: &ScatterND, _| match reduce(op.reduction) {
        None => "$0.index_put($1.unbind(-1), $2)".into(),
        Some(reduce) => format!("scatter_nd($0, $1, $2, \"{reduce}\")"),
    }),
);

/// The arguments `dim` and `index` of `gather` and `scatter`.
fn along(axis: usize) -> String {
    format!("{axis}, from_start($1, $0.shape[{axis}])")
}

fn reduce(reduction: ScatterReduction) -> Option<&'static str> {
    match reduction {
        ScatterReduction::None => None,
        ScatterReduction::Add => Some("sum"),
        ScatterReduction::Mul => Some("prod"),
        ScatterReduction::Max => Some("amax"),
        ScatterReduction::Min => Some("amin"),
    }
}
