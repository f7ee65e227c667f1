//! Appends core operators to a graph in normal form, inferring their types.

use tenon_ir::{Graph, Node, Origin, Size, Tensor, TensorType, Type, ValueId};
use tenon_plugin_api::ops::{Cast, Concat, CumSum, Expand, Reshape, Sizes, Slice, Transpose};
use tenon_plugin_api::{Attrs, DType, Element, Operator, Result, ensure};

use super::custom::followed_shapes;
use super::number::Number;
use super::shape::{self, IntoShape, Shape};
use super::{AnyOp, evaluate_node, hinted_operator};

/// Builds nodes that share one origin. Lowerings, decompositions and rewrites all go through it,
/// so a graph never holds a node whose operator would refuse its operands.
pub struct Builder<'a> {
    /// The graph that grows.
    pub graph: &'a mut Graph,
    origin: Origin,
    /// The free attributes of a node that it decomposes, until they are asked for.
    free_attrs: Vec<(&'static str, Vec<Size>)>,
}

impl<'a> Builder<'a> {
    /// A builder for nodes from `origin`. If that names no operator, each node gives its own.
    pub fn new(graph: &'a mut Graph, origin: Origin) -> Self {
        Self { graph, origin, free_attrs: Vec::new() }
    }

    /// Appends the decomposition of a node in normal form, if it has one.
    pub fn decompose(&mut self, node: &Node, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        self.free_attrs.clone_from(&node.free_attrs);
        let results = hinted_operator(node)?.decomposition(self, inputs)?;
        // The parts were built from the numbers in any attribute that is left.
        let unread = self.free_attrs.drain(..).filter(|_| results.is_some());
        unread.flat_map(|(_, sizes)| sizes).for_each(|size| _ = size.pin());
        Ok(results)
    }

    /// The sizes in an attribute of the operator that is being decomposed, given its own numbers.
    pub fn attribute(&mut self, name: &str, hints: &[usize]) -> Shape {
        let free = self.free_attrs.extract_if(.., |(own, _)| *own == name).next();
        free.map_or_else(|| hints.iter().map(|&hint| hint.into()).collect(), |(_, sizes)| sizes)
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
        let free_attrs = node.free_attrs.clone();
        self.append(Node { attrs, free_attrs, definition, ..Node::new(&node.op, inputs, []) })
    }

    /// Appends an `O` that has `attrs`, and lists of sizes for its other attributes.
    pub fn apply_sized<O: Operator>(
        &mut self,
        attrs: Attrs,
        lists: impl IntoIterator<Item = (&'static str, Vec<Size>)>,
        inputs: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let node = Node { attrs, ..Node::new(O::NAME, inputs, []) };
        self.append(lists.into_iter().fold(node, |node, (name, list)| node.with_sizes(name, list)))
    }

    /// What the nodes that it appends come from.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    fn append(&mut self, mut node: Node) -> Result<Vec<ValueId>> {
        let types: Vec<_> = node.inputs.iter().map(|&input| self.hint(input)).collect();
        let op = hinted_operator(&node)?;
        let hints = op.output_types(&types)?;
        let types = self.free_types(&*op, &node, &hints).unwrap_or_else(|| {
            node.inputs.iter().for_each(|&input| self.graph.pin(input));
            node.fix_attrs(Size::pin);
            hints.into_iter().map(Type::from).collect()
        });
        let outputs: Vec<_> = types.into_iter().map(|ty| self.graph.add_value("", ty)).collect();
        node.outputs.clone_from(&outputs);
        node.origin.names.clone_from(&self.origin.names);
        if !self.origin.op.is_empty() {
            node.origin.op = self.origin.op.clone();
        }
        self.graph.push(node);
        Ok(outputs)
    }

    /// The types of a node's results in terms of free sizes, if it has any and can tell.
    fn free_types(&self, op: &dyn AnyOp, node: &Node, hints: &[TensorType]) -> Option<Vec<Type>> {
        self.graph.has_free_sizes(node).then_some(())?;
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.sizes(input)).collect();
        let shapes = match node.definition {
            None => op.output_shapes(node, &inputs)?,
            Some(_) => {
                let types = node.inputs.iter().map(|&input| self.hint(input));
                followed_shapes(op, &Vec::from_iter(types.zip(inputs)), hints)?
            }
        };
        // A rule need not cover what its operator does with an empty axis.
        let agrees = |(shape, ty): (&Shape, &TensorType)| {
            shape.iter().map(Size::hint).eq(ty.shape.iter().map(|&size| size as i64))
        };
        (shapes.len() == hints.len() && shapes.iter().zip(hints).all(agrees)).then_some(())?;
        Some(
            shapes.into_iter().zip(hints).map(|(shape, ty)| Type::sized(ty.dtype, shape)).collect(),
        )
    }

    /// A value's type. This pins its sizes.
    pub fn ty(&self, value: ValueId) -> &TensorType {
        self.graph.ty(value)
    }

    /// The [hint](Type::hint) of a value's type.
    pub fn hint(&self, value: ValueId) -> &TensorType {
        self.graph.hint(value)
    }

    /// A value's element type.
    pub fn dtype(&self, value: ValueId) -> DType {
        self.hint(value).dtype
    }

    /// A copy of a value's shape. This pins its sizes.
    pub fn shape(&self, value: ValueId) -> Vec<usize> {
        self.ty(value).shape.clone()
    }

    /// The size of each of a value's axes.
    pub fn sizes(&self, value: ValueId) -> Shape {
        self.graph.sizes(value)
    }

    /// A value's number of axes.
    pub fn rank(&self, value: ValueId) -> usize {
        self.hint(value).rank()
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

    /// Adds a tensor of sizes, which is a constant unless one is free. `ty` must hold them exactly.
    pub fn size_tensor(&mut self, ty: TensorType, sizes: Vec<Size>) -> Result<ValueId> {
        if let Some(numbers) = sizes.iter().map(Size::fixed).collect::<Option<Vec<_>>>() {
            return Ok(self.constant(tabulate(ty, |index| numbers[index])?));
        }
        let list = self.apply_sized::<Sizes>(Attrs::new(), [("values", sizes)], &[])?[0];
        let shaped = self.reshape(list, ty.shape)?;
        self.cast(shaped, ty.dtype)
    }

    /// Adds a size as a tensor of rank 0.
    pub fn size_scalar(&mut self, size: impl Into<Size>, dtype: DType) -> Result<ValueId> {
        self.size_tensor(TensorType::new(dtype, []), vec![size.into()])
    }

    /// Adds the i64 numbers `0..len`, laid along one of `rank` axes.
    pub fn positions(&mut self, len: impl Into<Size>, axis: usize, rank: usize) -> Result<ValueId> {
        let len = len.into().as_axis();
        if let Some(len) = len.fixed() {
            let ty = TensorType::new(DType::I64, shape::along(len as usize, axis, rank));
            return Ok(self.constant(tabulate(ty, |i| i as i64)?));
        }
        let one = self.tensor(&[], &[1_i64])?;
        let ones = self.expand(one, shape::along(len, axis, rank))?;
        self.apply(CumSum { axis, exclusive: true, reverse: false }, &[ones])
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
    pub fn reshape(&mut self, x: ValueId, shape: impl IntoShape) -> Result<ValueId> {
        self.give_shape::<Reshape>(x, shape.into_shape())
    }

    /// `x` broadcast to exactly `shape`.
    pub fn expand(&mut self, x: ValueId, shape: impl IntoShape) -> Result<ValueId> {
        self.give_shape::<Expand>(x, shape.into_shape())
    }

    /// A tensor of one number. It is a constant if it can be, whatever passes are disabled.
    pub fn filled(&mut self, scalar: ValueId, shape: Shape) -> Result<ValueId> {
        let y = self.expand(scalar, shape)?;
        let node = self.graph.producer(y).map(|id| &self.graph[id]);
        match (node.filter(|node| node.free_attrs.is_empty()), self.graph.constant(scalar)) {
            (Some(node), Some(number)) => {
                let tensor = evaluate_node(node, std::slice::from_ref(number))?.remove(0);
                Ok(self.constant(tensor))
            }
            _ => Ok(y),
        }
    }

    fn give_shape<O: Operator>(&mut self, x: ValueId, shape: Shape) -> Result<ValueId> {
        let shape: Shape = shape.iter().map(Size::as_axis).collect();
        if self.sizes(x) == shape {
            return Ok(x);
        }
        Ok(self.apply_sized::<O>(Attrs::new(), [("shape", shape)], &[x])?[0])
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
    pub fn narrow(
        &mut self,
        x: ValueId,
        axis: usize,
        start: impl Into<Size>,
        len: impl Into<Size>,
    ) -> Result<ValueId> {
        shape::require_axis(axis, self.hint(x))?;
        let (start, len, mut sizes) = (start.into(), len.into().as_axis(), self.sizes(x));
        ensure!(
            (&start + &len).at_most(&sizes[axis]),
            "axis {axis} of {} is too short",
            self.ty(x)
        );
        let (mut starts, steps) = (vec![Size::from(0); sizes.len()], vec![1; sizes.len()]);
        if len.fixed() != Some(0) {
            starts[axis] = start;
        }
        sizes[axis] = len;
        self.slice(x, starts, steps, sizes)
    }

    /// Along each axis of `x`, the number of elements in `sizes`, `steps` apart from `starts` on.
    pub fn slice(
        &mut self,
        x: ValueId,
        starts: Vec<Size>,
        steps: Vec<i64>,
        sizes: Shape,
    ) -> Result<ValueId> {
        if sizes == self.sizes(x) && steps.iter().all(|&step| step == 1) {
            return Ok(x);
        }
        let (attrs, lists) =
            (Attrs::new().with("steps", steps), [("starts", starts), ("sizes", sizes)]);
        Ok(self.apply_sized::<Slice>(attrs, lists, &[x])?[0])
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
