//! Says why a node stays in float.

use tenon_ir::Origin;
use tenon_plugin_api::error;

use crate::{Note, PassContext, Result};

/// The name of the pass that turns float operators into integer ones.
pub const TO_INTEGER: &str = "fake-quant-to-integer";

/// Tells the instruments why a node stays in float.
pub fn note(cx: &PassContext, node: &Origin, reason: &str) {
    let (op, node, reason) = (node.op.to_string(), node.name().into(), reason.into());
    let note = Note { pass: TO_INTEGER, node, op, reason };
    cx.instruments.iter().for_each(|instrument| instrument.note(&note));
}

/// Reports a missing or failing rule, which under `hard_fail` is an error.
pub fn give_up(cx: &PassContext, node: &Origin, reason: &str) -> Result<()> {
    if cx.hard_fail {
        return Err(error!("{node} cannot run in integers: {reason}").into());
    }
    note(cx, node, reason);
    Ok(())
}
