//! Custom operators. A node carries its own definition, so that it belongs to one model alone.

use std::any::Any;
use std::sync::Arc;

use tenon_ir::{Attrs, Node, Size, TensorType};
use tenon_plugin_api::Result;

use super::shape::Shape;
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

/// The operator of a node, at these values of the symbols.
pub(super) fn operator_at(node: &Node, symbols: &[i64]) -> Result<Box<dyn AnyOp>> {
    instantiate(node, &node.all_attrs(|size| size.at(symbols)))
}

fn instantiate(node: &Node, attrs: &Attrs) -> Result<Box<dyn AnyOp>> {
    match definition(node) {
        Some(definition) => definition.instantiate(attrs),
        None => decode(&node.op, attrs),
    }
}

/// The shapes of a custom operator's results, if each axis is fixed or is a free axis of an operand.
///
/// Its rule takes only numbers, so this compares its answers for the hints and for much larger sizes.
/// A session asks the rule again at every size that it runs.
pub(super) fn followed_shapes(
    op: &dyn AnyOp,
    operands: &[(&TensorType, Shape)],
    results: &[TensorType],
) -> Option<Vec<Shape>> {
    let free = || operands.iter().flat_map(|(_, shape)| shape).filter(|it| it.fixed().is_none());
    let hints = free().next()?.symbols()?.hints();
    let larger: Vec<_> = hints.iter().zip(0..).map(|(hint, index)| hint * (61 + index)).collect();
    let grow = |(ty, shape): &(&TensorType, Shape)| {
        ty.with_shape(Vec::from_iter(shape.iter().map(|size| size.at(&larger) as usize)))
    };
    let grown: Vec<_> = operands.iter().map(grow).collect();
    let grown = op.output_types(&Vec::from_iter(&grown)).ok()?;
    let size = |(&before, &after): (&usize, &usize)| {
        let follows =
            |size: &&Size| [size.hint(), size.at(&larger)] == [before as i64, after as i64];
        if before == after { Some(before.into()) } else { free().find(follows).cloned() }
    };
    let shape = |(before, after): (&TensorType, &TensorType)| {
        (before.rank() == after.rank())
            .then(|| before.shape.iter().zip(&after.shape).map(size).collect())?
    };
    results.iter().zip(&grown).map(shape).collect()
}
