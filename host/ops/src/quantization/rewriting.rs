//! One float node that is being rewritten into integer operators, and the steps that rules share.

use std::ops::{Deref, DerefMut, Range};

use super::affine::integer_range;
use crate::framework::prelude::*;
use crate::framework::{hinted_operator, operator};

/// How far from a whole step a constant may lie, and still count as stored exactly.
const EXACT_STEPS: f32 = 1e-3;

/// What a rule works with. It dereferences to the [`Builder`] of the node's replacement.
///
/// A rule may round only to the [closing](Self::closing) type. Without one its result must be
/// exact: in a type that follows from the operands', or as unrounded f32.
pub struct Rewriting<'a> {
    builder: Builder<'a>,
    node: &'a Node,
    operands: Vec<Quantized>,
    closing: Option<AffineType>,
    alone: bool,
}

impl<'a> Rewriting<'a> {
    /// The rewriting of a node in a subgraph. `closing` must be a uniform 8-bit type.
    pub fn new(
        builder: Builder<'a>,
        node: &'a Node,
        operands: Vec<Quantized>,
        closing: Option<AffineType>,
    ) -> Self {
        Self { builder, node, operands, closing, alone: false }
    }

    /// The rewriting of a node that no quantise follows. Here a constant that is compared or
    /// padded with is rounded to the operand's type.
    pub fn alone(builder: Builder<'a>, node: &'a Node, operands: Vec<Quantized>) -> Self {
        Self { builder, node, operands, closing: None, alone: true }
    }

    /// Gives the closure in `quant_rules!` its type.
    pub(crate) fn call<O: Operator>(
        &mut self,
        rewrite: fn(O, &mut Rewriting) -> Result<Vec<Quantized>>,
    ) -> Result<Vec<Quantized>> {
        // Rules read sizes to follow channels, and for nothing else.
        let has_channels = self.operands[0].ty.axis.is_some();
        if has_channels && operator(self.node)?.kind() == Kind::Movement {
            self.graph.pin(self.node.inputs[0]);
        }
        rewrite(O::from_attrs(&self.node.all_attrs(Size::hint))?, self)
    }

    /// The type of the quantise that closes the subgraph, if rounding this node's result to it
    /// changes nothing: all that lies between the two only [selects](crate::Role::Selects).
    pub fn closing(&self) -> Option<&AffineType> {
        self.closing.as_ref()
    }

    /// An operand. One that is a float constant or an index is [plain](AffineType::plain).
    pub fn operand(&self, index: usize) -> Quantized {
        self.operands[index].clone()
    }

    /// How many operands there are.
    pub fn operand_count(&self) -> usize {
        self.operands.len()
    }

    /// The real numbers in an operand that may be left out. A bias may have any scale this way.
    pub fn real_operand(&mut self, index: usize) -> Result<Option<ValueId>> {
        self.operands.get(index).map(|it| it.dequantize(&mut self.builder)).transpose()
    }

    /// The size of axis 1 of the node's first result.
    pub fn result_channels(&self) -> usize {
        self.sizes(self.node.outputs[0])[1].pin() as usize
    }

    /// Adds a real constant to the operands.
    pub fn push_number(&mut self, number: f32) {
        let value = self.constant(Tensor::scalar(number));
        self.operands.push(Quantized::plain(&self.builder, value));
    }

    /// The scale and zero point of an operand that must have a uniform 8-bit type.
    pub fn bytes(x: &Quantized) -> Result<Affine> {
        x.ty.require_order()?;
        x.ty.as_bytes().ok_or_else(|| match x.ty.dtype {
            DType::F32 => {
                error!("its input is not quantised, and rounding it would lose precision")
            }
            DType::U8 | DType::I8 => error!("its input has a scale for each channel"),
            dtype => error!("its input is {dtype}, not an 8-bit integer"),
        })
    }

    /// Appends an operator that rounds to the closing type, or not at all if there is none.
    pub fn rounded<O: Operator>(
        &mut self,
        op: impl FnOnce(Rounding) -> O,
        inputs: &[ValueId],
    ) -> Result<Vec<Quantized>> {
        let output =
            self.closing().map_or(Rounding::REAL, |ty| Rounding::new(ty.dtype, ty.channels[0]));
        Ok(vec![Quantized { value: self.apply(op(output), inputs)?, ty: output.into() }])
    }

    /// The rule of an operator whose quantised twin takes one operand.
    pub fn unary<O: Operator>(
        &mut self,
        op: impl FnOnce(Affine, Rounding) -> O,
    ) -> Result<Vec<Quantized>> {
        let x = self.operand(0);
        let input = Self::bytes(&x)?;
        self.rounded(|output| op(input, output), &[x.value])
    }

    /// The rule of an operator whose quantised twin takes two operands, as bytes or real.
    pub fn binary<O: Operator>(
        &mut self,
        op: impl FnOnce(Affine, Affine, Rounding) -> O,
    ) -> Result<Vec<Quantized>> {
        let mut read = |index: usize| match self.operands[index].ty.as_bytes() {
            Some(affine) => Ok((self.operands[index].value, affine)),
            None => self.operands[index].dequantize(&mut self.builder).map(|it| (it, Affine::REAL)),
        };
        let ((left, a), (right, b)) = (read(0)?, read(1)?);
        self.rounded(|output| op(a, b, output), &[left, right])
    }

    /// The rule of an activation on sums that are not rounded yet: it stays as it is.
    pub fn unrounded(&mut self) -> Result<Vec<Quantized>> {
        for index in 0..self.operands.len() {
            let value = self.operands[index].dequantize(&mut self.builder)?;
            self.operands[index] = Quantized::plain(&self.builder, value);
        }
        self.repeat(&AffineType::plain(DType::F32))
    }

    /// The rule of an operator that takes elements of its first operand. `follow` is given a type
    /// with channels and their axis, and gives the results' type if the channels stay apart.
    pub fn moved(
        &mut self,
        follow: impl FnOnce(&AffineType, usize) -> Option<AffineType>,
    ) -> Result<Vec<Quantized>> {
        let ty = self.operand(0).ty;
        match ty.axis.map_or(Some(ty.clone()), |axis| follow(&ty, axis)) {
            Some(ty) => self.repeat(&ty),
            None => self.merged(0..1),
        }
    }

    /// The rule of an operator that gives indices by comparing along the axes that `compares` picks.
    pub fn ranked(&mut self, compares: impl Fn(usize) -> bool) -> Result<Vec<Quantized>> {
        let ty = self.operand(0).ty;
        ensure!(!ty.axis.is_some_and(compares), "it compares channels that differ in scale");
        self.repeat(&ty)
    }

    /// The rule of an operator that chooses among the elements of several operands.
    pub fn merged(&mut self, operands: Range<usize>) -> Result<Vec<Quantized>> {
        let ty = self.unify(operands)?;
        self.repeat(&ty)
    }

    /// [`merged`](Self::merged) for all float operands, which must be neighbours.
    pub(crate) fn merged_floats(&mut self) -> Result<Vec<Quantized>> {
        let floats: Vec<_> = self.node.inputs.iter().map(|&it| self.dtype(it).is_float()).collect();
        let start = floats.iter().position(|&is_float| is_float).unwrap_or(0);
        let end = start + floats[start..].iter().take_while(|&&is_float| is_float).count();
        ensure!(
            start < end && !floats[end..].contains(&true),
            "its float operands are not neighbours"
        );
        self.merged(start..end)
    }

    /// The rule of `min(max(x, min), max)`.
    pub fn clamped(&mut self, min: f32, max: f32) -> Result<Vec<Quantized>> {
        if self.operands[0].ty.is_real() {
            return self.unrounded();
        }
        self.operands[0].ty.require_order()?;
        let mut limits = Vec::new();
        for (op, bound, idle) in [(Max::NAME, min, -1.), (Min::NAME, max, 1.)] {
            if !self.lies_beyond(bound, idle) {
                self.push_number(bound);
                limits.push(op);
            }
        }
        if limits.is_empty() {
            return Ok(vec![self.operand(0)]);
        }
        let (ty, mut value) = (self.unify(0..self.operands.len())?, self.operands[0].value);
        for (op, bound) in limits.into_iter().zip(self.operands.split_off(1)) {
            value = self.apply_named(op, Attrs::new(), &[value, bound.value])?[0];
        }
        Ok(vec![Quantized { value, ty }])
    }

    /// Whether the first operand cannot pass `bound` on the side that has this sign.
    fn lies_beyond(&self, bound: f32, side: f32) -> bool {
        let ty = &self.operands[0].ty;
        let last = integer_range(ty.dtype)[usize::from(side > 0.)] as f32;
        ty.channels.iter().all(|it| (bound - it.real(last)) * side > -EXACT_STEPS * it.scale)
    }

    /// Appends the node itself on the stored operands. Its float results have the type `ty`.
    fn repeat(&mut self, ty: &AffineType) -> Result<Vec<Quantized>> {
        // Any operator but a movement may compare the stored numbers.
        if hinted_operator(self.node)?.kind() != Kind::Movement {
            ty.require_order()?;
        }
        let (node, inputs) = (self.node, Vec::from_iter(self.operands.iter().map(|it| it.value)));
        let results = self.apply_like(node, &inputs)?;
        let typed = |(value, &old): (ValueId, &ValueId)| match self.dtype(old).is_float() {
            true => Quantized { value, ty: ty.clone() },
            false => Quantized::plain(self, value),
        };
        Ok(results.into_iter().zip(&node.outputs).map(typed).collect())
    }

    /// Converts operands to one type: that of one of them if it holds the others, or else the
    /// closing type, or else f32 if they are not all rounded anyway.
    fn unify(&mut self, range: Range<usize>) -> Result<AffineType> {
        let operands = &self.operands[range.clone()];
        let is_computed = |it: &&Quantized| self.graph.constant(it.value).is_none();
        let own = &operands.iter().find(is_computed).unwrap_or(&operands[0]).ty;
        let derived = own.axis.is_none() && operands.iter().all(|it| self.holds(own, it));
        let ty = match self.closing() {
            _ if derived && !own.is_real() => own.clone(),
            Some(closing) => closing.clone(),
            None if self.alone || operands.iter().filter(is_computed).any(|it| it.ty.is_real()) => {
                AffineType::plain(DType::F32)
            }
            None => bail!("no one type holds its operands, and it cannot take the closing one"),
        };
        for operand in &mut self.operands[range] {
            *operand = match ty.is_real() {
                true => Quantized { value: operand.dequantize(&mut self.builder)?, ty: ty.clone() },
                false => operand.convert(&mut self.builder, &ty)?,
            };
        }
        Ok(ty)
    }

    /// Whether the uniform type `ty` can store all that `x` may hold.
    fn holds(&self, ty: &AffineType, x: &Quantized) -> bool {
        if x.ty == *ty {
            return true;
        }
        let Some(tensor) = self.graph.constant(x.value).filter(|_| x.ty.axis.is_none()) else {
            return false;
        };
        let (Affine { scale, zero_point }, [low, high]) = (ty.channels[0], integer_range(ty.dtype));
        elements::<f32>(tensor).into_iter().all(|stored| {
            let steps = x.ty.channels[0].real(stored) / scale;
            let is_whole = self.alone || (steps - steps.round()).abs() <= EXACT_STEPS;
            is_whole && (low..=high).contains(&(f64::from(steps.round()) + f64::from(zero_point)))
        })
    }
}

impl<'a> Deref for Rewriting<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Rewriting<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}
