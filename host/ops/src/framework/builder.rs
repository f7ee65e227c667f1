//! Appends core operators to a graph in normal form, inferring their types.

use tenon_ir::{Graph, Node, Origin, Tensor, TensorType, ValueId};
use tenon_plugin_api::ops::{Cast, Concat, Expand, Reshape, Slice, Transpose};
use tenon_plugin_api::{Attrs, DType, Element, Operator, Result, ensure};

use super::number::Number;
use super::{operator, shape};

/// Builds nodes that share one origin. Lowerings, decompositions and rewrites all go through it,
/// so a graph never holds a node whose operator would refuse its operands.
pub struct Builder<'a> {
    /// The graph that grows.
    pub graph: &'a mut Graph,
    origin: Origin,
}

impl<'a> Builder<'a> {
    /// A builder for nodes from `origin`. If that names no operator, each node gives its own.
    pub fn new(graph: &'a mut Graph, origin: Origin) -> Self {
        Self { graph, origin }
    }

    /// Appends an operator, and returns its first result.
    pub fn apply<O: Operator>(&mut self, op: O, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.apply_all(op, inputs)?[0])
    }

    /// Appends an operator, and returns all its results.
    pub fn apply_all<O: Operator>(&mut self, op: O, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        self.apply_named(O::NAME, op.to_attrs(), inputs)
    }

    /// Appends the operator with this name.
    pub fn apply_named(
        &mut self,
        op: &str,
        attrs: Attrs,
        inputs: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        self.append(Node { attrs, ..Node::new(op, inputs, []) })
    }

    /// Appends the operator of another node, which may be a custom one.
    pub fn apply_like(&mut self, node: &Node, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let (attrs, definition) = (node.attrs.clone(), node.definition.clone());
        self.append(Node { attrs, definition, ..Node::new(&node.op, inputs, []) })
    }

    /// What the nodes that it appends come from.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    fn append(&mut self, mut node: Node) -> Result<Vec<ValueId>> {
        let types: Vec<_> = node.inputs.iter().map(|&input| self.graph.ty(input)).collect();
        let types = operator(&node)?.output_types(&types)?;
        let outputs: Vec<_> = types.into_iter().map(|ty| self.graph.add_value("", ty)).collect();
        node.outputs.clone_from(&outputs);
        node.origin.names.clone_from(&self.origin.names);
        if !self.origin.op.is_empty() {
            node.origin.op = self.origin.op.clone();
        }
        self.graph.push(node);
        Ok(outputs)
    }

    /// A value's type.
    pub fn ty(&self, value: ValueId) -> &TensorType {
        self.graph.ty(value)
    }

    /// A value's element type.
    pub fn dtype(&self, value: ValueId) -> DType {
        self.ty(value).dtype
    }

    /// A copy of a value's shape.
    pub fn shape(&self, value: ValueId) -> Vec<usize> {
        self.ty(value).shape.clone()
    }

    /// A value's number of axes.
    pub fn rank(&self, value: ValueId) -> usize {
        self.ty(value).rank()
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.graph.add_constant("", tensor)
    }

    /// Adds a constant with these elements.
    pub fn tensor<T: Element>(&mut self, shape: &[usize], elements: &[T]) -> Result<ValueId> {
        Ok(self.constant(Tensor::new(shape, elements)?))
    }

    /// Adds a constant of rank 0 with the element type of `like`.
    pub fn scalar(&mut self, number: impl Into<f64>, like: ValueId) -> Result<ValueId> {
        Ok(self.constant(scalar(number.into(), self.dtype(like))?))
    }

    /// Adds the i64 constant `0..len`, laid along one of `rank` axes.
    pub fn positions(&mut self, len: usize, axis: usize, rank: usize) -> Result<ValueId> {
        let shape = shape::along(len, axis, rank);
        Ok(self.constant(tabulate(TensorType::new(DType::I64, shape), |i| i as i64)?))
    }

    /// Appends a binary operator whose second operand is a number.
    pub fn with_scalar<O: Operator>(
        &mut self,
        op: O,
        x: ValueId,
        number: impl Into<f64>,
    ) -> Result<ValueId> {
        let scalar = self.scalar(number, x)?;
        self.apply(op, &[x, scalar])
    }

    /// `x` as `to`. Like the other movements here, it appends nothing if nothing would change.
    pub fn cast(&mut self, x: ValueId, to: DType) -> Result<ValueId> {
        if self.dtype(x) == to { Ok(x) } else { self.apply(Cast { to }, &[x]) }
    }

    /// `x` with the element type of `like`.
    pub fn cast_like(&mut self, x: ValueId, like: ValueId) -> Result<ValueId> {
        self.cast(x, self.dtype(like))
    }

    /// `x` as f32 if it is a narrower float, for a formula whose steps would lose too much.
    pub fn widen(&mut self, x: ValueId) -> Result<ValueId> {
        let narrow = matches!(self.dtype(x), DType::F16 | DType::BF16);
        if narrow { self.cast(x, DType::F32) } else { Ok(x) }
    }

    /// `x` under another shape.
    pub fn reshape(&mut self, x: ValueId, shape: impl Into<Vec<usize>>) -> Result<ValueId> {
        let shape = shape.into();
        if self.ty(x).shape == shape { Ok(x) } else { self.apply(Reshape { shape }, &[x]) }
    }

    /// `x` broadcast to exactly `shape`.
    pub fn expand(&mut self, x: ValueId, shape: impl Into<Vec<usize>>) -> Result<ValueId> {
        let shape = shape.into();
        if self.ty(x).shape == shape { Ok(x) } else { self.apply(Expand { shape }, &[x]) }
    }

    /// `x` with its axes permuted.
    pub fn transpose(&mut self, x: ValueId, perm: impl Into<Vec<usize>>) -> Result<ValueId> {
        let perm = perm.into();
        let same = perm.iter().copied().eq(0..self.rank(x));
        if same { Ok(x) } else { self.apply(Transpose { perm }, &[x]) }
    }

    /// `parts` joined along an axis.
    pub fn concat(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        if let [only] = parts { Ok(*only) } else { self.apply(Concat { axis }, parts) }
    }

    /// `len` elements of `x` from `start` on, along one axis.
    pub fn narrow(&mut self, x: ValueId, axis: usize, start: usize, len: usize) -> Result<ValueId> {
        shape::require_axis(axis, self.ty(x))?;
        let mut sizes = self.shape(x);
        let size = std::mem::replace(&mut sizes[axis], len);
        ensure!(start.saturating_add(len) <= size, "axis {axis} of {} is too short", self.ty(x));
        if len == size {
            return Ok(x);
        }
        let mut starts = vec![0; sizes.len()];
        starts[axis] = if len == 0 { 0 } else { start };
        self.apply(Slice { starts, steps: vec![1; sizes.len()], sizes }, &[x])
    }
}

/// The tensor of rank 0 that is nearest to `number`.
pub(crate) fn scalar(number: f64, dtype: DType) -> Result<Tensor> {
    tabulate(TensorType::new(dtype, []), |_| number)
}

/// The tensor whose elements are `element(0)`, `element(1)` and so on, in row-major order.
pub(crate) fn tabulate<N: Number>(
    ty: TensorType,
    mut element: impl FnMut(usize) -> N,
) -> Result<Tensor> {
    let (dtype, mut tensor) = (ty.dtype, Tensor::zeros(ty)?);
    let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
    for (index, stored) in bytes.chunks_exact_mut(dtype.size()).enumerate() {
        N::narrow(&[element(index)], dtype, stored);
    }
    Ok(tensor)
}
