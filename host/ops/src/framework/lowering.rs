//! Lowers one ONNX node to core operators, once its operands' shapes are known.

use std::ops::{Deref, DerefMut};

use tenon_ir::{Attrs, Graph, Node, Size, Tensor, ValueId};
use tenon_plugin_api::attrs::AttrValue;
use tenon_plugin_api::{Operator, Result, bail, ensure, error};

use super::early::{EARLY_OPSETS_END, adapt};
use super::{Builder, Item, Values, custom, elements, onnx_operator, shape};

/// The results of a lowering, in the order of the ONNX node's outputs.
pub struct Lowered(pub(super) Vec<Item>);

impl From<ValueId> for Lowered {
    fn from(value: ValueId) -> Self {
        Item::Tensor(value).into()
    }
}

impl From<Vec<ValueId>> for Lowered {
    fn from(values: Vec<ValueId>) -> Self {
        Self(values.into_iter().map(Item::Tensor).collect())
    }
}

impl From<Item> for Lowered {
    fn from(item: Item) -> Self {
        Self(vec![item])
    }
}

/// One ONNX node that is being lowered. It dereferences to the [`Builder`] of its replacement.
///
/// An attribute or operand that the lowering never asks for is an error.
pub struct Lowering<'a> {
    builder: Builder<'a>,
    values: &'a mut Values,
    unread: Attrs,
    inputs: &'a [Item],
    /// One more than the highest index of an operand that was asked for.
    inputs_read: usize,
    /// Whether a value was asked for that only a run can tell.
    blocked: bool,
    /// The model's opset.
    pub(crate) opset: u32,
    /// How many outputs the node lists. A lowering may give more.
    pub(crate) outputs: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        graph: &'a mut Graph,
        values: &'a mut Values,
        node: &Node,
        opset: u32,
        inputs: &'a [Item],
    ) -> Self {
        Self {
            builder: Builder::new(graph, node.origin.clone()),
            values,
            unread: node.attrs.clone(),
            inputs,
            inputs_read: 0,
            blocked: false,
            opset,
            outputs: node.outputs.len(),
        }
    }

    /// Appends to `graph` what computes `node`, and gives one item for each of its outputs. Gives
    /// `None` if that takes the contents of a value that `values` does not know.
    pub fn lower(
        graph: &'a mut Graph,
        values: &'a mut Values,
        node: &Node,
        opset: u32,
        inputs: &'a [Item],
    ) -> Result<Option<Vec<Item>>> {
        let mut cx = Self::new(graph, values, node, opset, inputs);
        let results = match onnx_operator(&node.op).filter(|_| node.definition.is_none()) {
            Some(op) if opset < EARLY_OPSETS_END => cx.lower_early(op.name),
            Some(op) => (op.lower)(&mut cx),
            None => {
                cx.unread = Attrs::new();
                custom::lower(&mut cx, node).map(Into::into)
            }
        };
        match results.and_then(|results| cx.finish(results)) {
            Err(_) if cx.blocked => Ok(None),
            result => result.map(Some).map_err(|error| error.context(&node.origin)),
        }
    }

    fn lower_early(&mut self, op: &str) -> Result<Lowered> {
        self.inputs_read = self.inputs.len();
        let inputs = adapt(self, op, self.inputs.into())?;
        self.delegate((op, EARLY_OPSETS_END), &inputs).map(Into::into)
    }

    /// Gives the node an attribute, for the operator that it will [delegate](Self::delegate) to.
    pub(crate) fn set_attr(&mut self, name: &str, value: impl AttrValue) {
        self.unread.insert(name, value.to_attr());
    }

    /// Like [`delegate`](Self::delegate), for tensors and one result.
    pub(crate) fn delegate_one(&mut self, op: (&str, u32), inputs: &[ValueId]) -> Result<ValueId> {
        let outputs = std::mem::replace(&mut self.outputs, 1);
        let results = self.delegate(op, &Vec::from_iter(inputs.iter().copied().map(Item::Tensor)));
        self.outputs = outputs;
        Ok(results?[0])
    }

    /// Lowers ONNX's operator `op` of some opset on other operands, with the attributes that have
    /// not been read.
    pub(crate) fn delegate(
        &mut self,
        (op, opset): (&str, u32),
        inputs: &[Item],
    ) -> Result<Vec<ValueId>> {
        let origin = self.builder.origin().clone();
        let mut inner = Lowering {
            builder: Builder::new(self.builder.graph, origin),
            values: self.values,
            unread: std::mem::take(&mut self.unread),
            inputs,
            inputs_read: 0,
            blocked: false,
            opset,
            outputs: self.outputs,
        };
        let op = onnx_operator(op).ok_or_else(|| error!("{op} is not supported"))?;
        let results = (op.lower)(&mut inner);
        let results = results.and_then(|results| inner.require_inputs_read().map(|()| results));
        (self.unread, self.blocked) = (inner.unread, self.blocked || inner.blocked);
        Ok(results?.0.iter().flat_map(Item::tensors).copied().collect())
    }

    fn finish(&self, Lowered(mut results): Lowered) -> Result<Vec<Item>> {
        if let Some((name, _)) = self.unread.iter().next() {
            bail!("attribute `{name}` is not understood in opset {}", self.opset);
        }
        self.require_inputs_read()?;
        ensure!(results.len() >= self.outputs, "{} outputs are too many", self.outputs);
        results.truncate(self.outputs);
        Ok(results)
    }

    fn require_inputs_read(&self) -> Result<()> {
        let unread = self.inputs.iter().skip(self.inputs_read).any(|input| *input != Item::None);
        ensure!(!unread, "{} inputs are too many in opset {}", self.inputs.len(), self.opset);
        Ok(())
    }

    /// Gives the closure in `onnx_ops!` its type.
    pub(crate) fn call<R: Into<Lowered>>(
        &mut self,
        lower: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<Lowered> {
        lower(self).map(Into::into)
    }

    /// An attribute that may be left out. Each attribute can be read once.
    pub(crate) fn optional_attr<T: AttrValue>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.unread.get(name);
        self.unread.remove(name);
        value
    }

    /// An attribute with a default.
    pub(crate) fn attr<T: AttrValue>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.optional_attr(name)?.unwrap_or(default))
    }

    /// An attribute that must be there.
    pub(crate) fn required_attr<T: AttrValue>(&mut self, name: &str) -> Result<T> {
        self.optional_attr(name)?.ok_or_else(|| error!("attribute `{name}` is missing"))
    }

    /// Accepts an attribute that cannot change the result.
    pub(crate) fn ignore_attr(&mut self, name: &str) {
        self.unread.remove(name);
    }

    /// Fails if an attribute asks for a feature, which it does unless it has its default.
    pub(crate) fn refuse_attr<T: AttrValue + PartialEq>(
        &mut self,
        name: &str,
        default: T,
    ) -> Result<()> {
        let is_default = self.optional_attr::<T>(name)?.is_none_or(|value| value == default);
        ensure!(is_default, "attribute `{name}` is not supported");
        Ok(())
    }

    /// Fails if the node has the operand with this index and name.
    pub(crate) fn refuse_input(&mut self, index: usize, name: &str) -> Result<()> {
        ensure!(self.optional(index)?.is_none(), "input `{name}` is not supported");
        Ok(())
    }

    /// The attribute `axis` of an operator on `x`, counted from the start.
    pub(crate) fn axis(&mut self, x: ValueId, default: i64) -> Result<usize> {
        shape::axis(self.attr("axis", default)?, self.rank(x))
    }

    /// How many operands the node lists, with those that it leaves out.
    pub(crate) fn listed_inputs(&self) -> usize {
        self.inputs.len()
    }

    /// An operand of any kind.
    pub(crate) fn item(&mut self, index: usize) -> &'a Item {
        self.inputs_read = self.inputs_read.max(index + 1);
        self.inputs.get(index).unwrap_or(&Item::None)
    }

    /// A tensor operand that may be left out.
    pub(crate) fn optional(&mut self, index: usize) -> Result<Option<ValueId>> {
        match self.item(index) {
            Item::None => Ok(None),
            Item::Tensor(value) => Ok(Some(*value)),
            Item::Sequence(_) => bail!("input {index} is a sequence, not a tensor"),
        }
    }

    /// A tensor operand that must be there.
    pub(crate) fn input(&mut self, index: usize) -> Result<ValueId> {
        self.optional(index)?.ok_or_else(|| error!("input {index} is missing"))
    }

    /// All operands, up to the last that is there.
    pub(crate) fn inputs(&mut self) -> Result<Vec<ValueId>> {
        let last = self.inputs.iter().rposition(|input| *input != Item::None);
        (0..=last.unwrap_or(0)).map(|index| self.input(index)).collect()
    }

    /// Appends `op` on all the operands.
    pub(crate) fn forward<O: Operator>(&mut self, op: O) -> Result<ValueId> {
        let inputs = self.inputs()?;
        self.apply(op, &inputs)
    }

    /// A value's contents, if they are the same in every run.
    pub(crate) fn if_constant(&mut self, value: ValueId) -> Result<Option<Tensor>> {
        self.values.constant(self.builder.graph, value)
    }

    /// An operand's contents, if it is there and they are the same in every run.
    pub(crate) fn constant_operand(&mut self, index: usize) -> Result<Option<Tensor>> {
        self.optional(index)?.map_or(Ok(None), |value| self.if_constant(value))
    }

    /// How often the node has run before in this run, for one that draws random numbers. No plan
    /// may hold those, so a stage ends here, and the node runs by itself.
    pub(crate) fn turn(&mut self) -> Result<u64> {
        self.blocked |= self.values.turn.is_none();
        self.values.turn.ok_or_else(|| error!("random numbers are drawn only during a run"))
    }

    /// A value's contents, for an operand that decides a shape. If they are computed from the
    /// model's inputs, the stage ends here, and the node is lowered again when they are known.
    pub(crate) fn known(&mut self, value: ValueId) -> Result<Tensor> {
        let contents = self.values.known(self.builder.graph, value)?;
        self.blocked |= contents.is_none();
        contents.ok_or_else(|| error!("an operand is not known yet"))?.aligned()
    }

    /// The one number in a value. See [`known`](Self::known).
    pub(crate) fn known_number(&mut self, value: ValueId) -> Result<f64> {
        ensure!(self.graph.is_single(value), "expected one number, found {}", self.ty(value));
        Ok(elements(&self.known(value)?)[0])
    }

    /// A value's elements with no size pinned, if they are whole numbers and known.
    pub(crate) fn if_sizes(&mut self, value: ValueId) -> Result<Option<Vec<Size>>> {
        self.values.sizes(self.builder.graph, value)
    }

    /// The integers in an operand that may be left out, with no size pinned. The stage also ends if
    /// they follow from sizes in a way that no expression describes. See [`known`](Self::known).
    pub(crate) fn optional_size_list(&mut self, index: usize) -> Result<Option<Vec<Size>>> {
        let Some(value) = self.optional(index)? else { return Ok(None) };
        let ty = self.hint(value);
        ensure!(ty.dtype.is_integer(), "input {index} must hold integers, but is {ty}");
        let sizes = self.if_sizes(value)?;
        self.blocked |= sizes.is_none();
        sizes.map(Some).ok_or_else(|| error!("an operand is not known yet"))
    }

    /// The same, for an operand that must be there.
    pub(crate) fn size_list(&mut self, index: usize) -> Result<Vec<Size>> {
        self.optional_size_list(index)?.ok_or_else(|| error!("input {index} is missing"))
    }

    /// The same, for a list that was the attribute `name` until it became an operand in opset `since`.
    pub(crate) fn attr_or_size_list(
        &mut self,
        name: &str,
        since: u32,
        index: usize,
    ) -> Result<Option<Vec<Size>>> {
        if self.opset >= since {
            return self.optional_size_list(index);
        }
        let numbers = self.optional_attr::<Vec<i64>>(name)?;
        Ok(numbers.map(|numbers| numbers.into_iter().map(Size::from).collect()))
    }

    /// The integers in an operand that may be left out. See [`known`](Self::known).
    pub(crate) fn optional_ints(&mut self, index: usize) -> Result<Option<Vec<i64>>> {
        let Some(value) = self.optional(index)? else { return Ok(None) };
        let ty = self.hint(value);
        ensure!(ty.dtype.is_integer(), "input {index} must hold integers, but is {ty}");
        Ok(Some(elements(&self.known(value)?)))
    }

    /// The integers in an operand that must be there.
    pub(crate) fn ints(&mut self, index: usize) -> Result<Vec<i64>> {
        self.optional_ints(index)?.ok_or_else(|| error!("input {index} is missing"))
    }

    /// The one integer in an operand that may be left out.
    pub(crate) fn optional_int(&mut self, index: usize) -> Result<Option<i64>> {
        match self.optional_ints(index)?.as_deref() {
            None => Ok(None),
            Some(&[value]) => Ok(Some(value)),
            Some(values) => bail!("input {index} must hold one integer, not {}", values.len()),
        }
    }

    /// The one integer in an operand that must be there.
    pub(crate) fn int(&mut self, index: usize) -> Result<i64> {
        self.optional_int(index)?.ok_or_else(|| error!("input {index} is missing"))
    }

    /// Integers that were the attribute `name` until they became an operand in opset `since`.
    pub(crate) fn attr_or_ints(
        &mut self,
        name: &str,
        since: u32,
        index: usize,
    ) -> Result<Option<Vec<i64>>> {
        if self.opset < since { self.optional_attr(name) } else { self.optional_ints(index) }
    }
}

impl<'a> Deref for Lowering<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Lowering<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}
