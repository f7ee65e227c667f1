//! Custom operators. A node carries its own definition, so that it belongs to one model alone.

use std::any::Any;
use std::sync::Arc;

use tenon_ir::{Attrs, Node, Size};
use tenon_plugin_api::Result;

use super::{AnyOp, decode};

/// What a plugin says that an operator means.
pub trait Definition: Any + Send + Sync {
    /// The attributes with their defaults filled in, or what is wrong with them.
    fn complete(&self, attrs: &Attrs) -> Result<Attrs>;
    /// The operator with these attributes.
    fn instantiate(&self, attrs: &Attrs) -> Result<Box<dyn AnyOp>>;
    /// Tells it from any other definition in this process, of the same name or not.
    fn identity(&self) -> &str;
    /// How it is rewritten when its operands are quantised.
    fn quant_rule(&self) -> Option<crate::CustomRule> {
        None
    }
}

/// Gives a node its definition, and checks and completes its attributes.
pub fn define(node: &mut Node, definition: Arc<dyn Definition>) -> Result<()> {
    node.attrs = definition.complete(&node.attrs)?;
    node.definition = Some(Arc::new(definition));
    Ok(())
}

/// The definition of a custom node.
pub fn definition(node: &Node) -> Option<&dyn Definition> {
    node.definition.as_ref()?.downcast_ref::<Arc<dyn Definition>>().map(|shared| &**shared)
}

/// The operator of a node in normal form, core or custom. This [pins](Size::pin) its free attributes.
pub fn operator(node: &Node) -> Result<Box<dyn AnyOp>> {
    instantiate(node, &node.all_attrs(Size::pin))
}

/// The operator of a node, with [hints](Size::hint) for its free attributes.
pub fn hinted_operator(node: &Node) -> Result<Box<dyn AnyOp>> {
    instantiate(node, &node.all_attrs(Size::hint))
}

fn instantiate(node: &Node, attrs: &Attrs) -> Result<Box<dyn AnyOp>> {
    match definition(node) {
        Some(definition) => definition.instantiate(attrs),
        None => decode(&node.op, attrs),
    }
}
