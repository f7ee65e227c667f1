//! Custom operators. A node carries its own definition, so that it belongs to one model alone.

use std::any::Any;
use std::sync::Arc;

use tenon_ir::{Attrs, Node, Size, Tensor, TensorType, ValueId, text};
use tenon_plugin_api::attrs::AttrValue;
use tenon_plugin_api::{Result, error};

use super::evaluate::compute;
use super::shape::Shape;
use super::{AnyOp, Lowering, decode};

/// An operator that a plugin has.
pub trait Declared: Send + Sync {
    /// The attributes with their defaults filled in, and what a node with them means.
    fn define(&self, attrs: &Attrs) -> Result<(Attrs, Arc<dyn Definition>)>;
}

/// What one custom node means.
pub trait Definition: Any + Send + Sync {
    /// Its operator, with its attributes.
    fn instantiate(&self) -> Box<dyn AnyOp>;
    /// Tells its operator from any other in this process, of the same name or not.
    fn identity(&self) -> &str;
    /// How its operands and results stand to the declared ones.
    fn arrangement(&self) -> &Arrangement;
    /// The same with other operands and results.
    fn arranged(&self, arrangement: Arrangement) -> Result<Arc<dyn Definition>>;
    /// Whether the contents of the input at this position decide a shape.
    fn decides_shape(&self, position: usize) -> bool;
    /// Whether those contents are data that differs from run to run, so that no plan may hold them.
    fn is_data_dependent(&self) -> bool;
    /// Whether an attribute is [the text of a tensor](text::tensor_text).
    fn is_tensor(&self, attribute: &str) -> bool;
    /// The version of its domain that an exported model imports.
    fn version(&self) -> i64;
    /// How it is rewritten when its operands are quantised.
    fn quant_rule(&self) -> Option<crate::CustomRule>;
}

/// What the general form says of a custom node through absent and constant operands. The normal form
/// holds it in attributes, whose names no operator can declare.
#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    /// The positions of the inputs that it leaves out before others.
    pub absent: Vec<usize>,
    /// How many results it has, unless that is the declared number.
    pub results: Option<usize>,
    /// The inputs that decide a shape, by position.
    pub contents: Vec<(usize, Tensor)>,
}

impl Arrangement {
    const ABSENT: &str = "tenon.absent";
    const RESULTS: &str = "tenon.results";
    const CONTENTS: &str = "tenon.contents.";

    /// Takes it out of a node's attributes.
    pub fn take(attrs: &mut Attrs) -> Result<Self> {
        let mut contents = Vec::new();
        for name in Vec::from_iter(attrs.iter().map(|(name, _)| String::from(name))) {
            if let Some(Ok(position)) = name.strip_prefix(Self::CONTENTS).map(str::parse) {
                contents.push((position, text::parse_tensor(&attrs.require::<String>(&name)?)?));
                attrs.remove(&name);
            }
        }
        let (absent, results) = (attrs.get(Self::ABSENT)?, attrs.get(Self::RESULTS)?);
        _ = [Self::ABSENT, Self::RESULTS].map(|name| attrs.remove(name));
        Ok(Self { absent: absent.unwrap_or_default(), results, contents })
    }

    fn add_to(&self, attrs: &mut Attrs) {
        if !self.absent.is_empty() {
            attrs.insert(Self::ABSENT, self.absent.to_attr());
        }
        self.results.iter().for_each(|count| attrs.insert(Self::RESULTS, count.to_attr()));
        for (position, tensor) in &self.contents {
            let name = format!("{}{position}", Self::CONTENTS);
            attrs.insert(&name, text::tensor_text(tensor).to_attr());
        }
    }
}

/// Gives a node its definition, and checks and completes its attributes.
pub fn define(node: &mut Node, declared: &dyn Declared) -> Result<()> {
    let (arrangement, definition) =
        (Arrangement::take(&mut node.attrs)?, declared.define(&node.attrs)?);
    node.attrs = definition.0;
    arrange(node, &*definition.1, arrangement)
}

/// Gives a node another arrangement of a definition.
pub fn arrange(
    node: &mut Node,
    definition: &dyn Definition,
    arrangement: Arrangement,
) -> Result<()> {
    let definition = definition.arranged(arrangement)?;
    Arrangement::take(&mut node.attrs)?;
    definition.arrangement().add_to(&mut node.attrs);
    node.definition = Some(Arc::new(definition));
    Ok(())
}

/// Appends a custom node, which is the same in both forms but for its [`Arrangement`]. One whose shapes
/// depend on data is computed at once.
pub(super) fn lower(cx: &mut Lowering, node: &Node) -> Result<Vec<ValueId>> {
    let definition = definition(node).ok_or_else(|| error!("the operator is not supported"))?;
    let mut listed =
        (0..cx.listed_inputs()).map(|it| cx.optional(it)).collect::<Result<Vec<_>>>()?;
    while listed.pop_if(|last| last.is_none()).is_some() {}
    let mut arrangement = Arrangement { results: Some(cx.outputs), ..Arrangement::default() };
    for (position, &operand) in listed.iter().enumerate() {
        match operand {
            None => arrangement.absent.push(position),
            Some(value) if definition.decides_shape(position) => {
                arrangement.contents.push((position, cx.known(value)?));
            }
            Some(_) => {}
        }
    }
    let mut node = node.clone();
    if !definition.is_data_dependent() {
        for (_, contents) in &mut arrangement.contents {
            *contents = contents.detached()?;
        }
        arrange(&mut node, definition, arrangement)?;
        return cx.apply_like(&node, &Vec::from_iter(listed.into_iter().flatten()));
    }
    let operands = Vec::from_iter(arrangement.contents.iter().map(|(_, tensor)| tensor.clone()));
    let op = definition.arranged(arrangement)?.instantiate();
    Ok(compute(&*op, &operands)?.into_iter().map(|result| cx.constant(result)).collect())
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
        Some(definition) => Ok(definition.instantiate()),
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
