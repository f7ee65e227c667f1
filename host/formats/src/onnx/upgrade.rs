//! Rewrites a graph of an older opset as one of opset 13 or 21, and keeps its free sizes free.
//!
//! Only the operators whose signature or meaning changed on the way are touched. Nodes and values
//! keep their names.

use tenon_ir::{Attr, Attrs, DType, Graph, Node, Tensor, TensorType, Type, ValueId};
use tenon_plugin_api::{Result, bail, ensure};

/// The opset that [`upgrade`] gives. It is the first in which a scale may vary along an axis.
pub const UPGRADED_OPSET: u32 = 13;

/// The first opset with integers of 4 bits, and with a scale for each block.
pub(super) const BLOCKS_OPSET: u32 = 21;

/// The type that a value has in one run, where that is known.
pub type Types<'a> = &'a dyn Fn(ValueId) -> Option<TensorType>;

/// Raises a graph in general form to [`UPGRADED_OPSET`], unless it has that or a later one. Of
/// `types`, only ranks and element types are used.
pub fn upgrade(graph: &mut Graph, types: Types) -> Result<()> {
    let Some(opset) = graph.opset.filter(|&opset| opset < UPGRADED_OPSET) else { return Ok(()) };
    ensure!(
        opset >= 7,
        "opset {opset} cannot be raised here: `onnx.version_converter` converts it to 7"
    );
    graph.opset = Some(UPGRADED_OPSET);
    for mut node in graph.take_nodes(0) {
        let origin = node.origin.clone();
        let bodies = node.bodies.iter_mut().try_for_each(|it| upgrade(&mut it.graph, &|_| None));
        let upgraded = bodies.and_then(|()| Upgrade { graph, types, node }.push(opset));
        upgraded.map_err(|why| why.context(format_args!("{origin} in opset {UPGRADED_OPSET}")))?;
    }
    Ok(())
}

/// Raises a graph of [`UPGRADED_OPSET`] or later to opset 21, which has weights in blocks.
pub fn upgrade_for_blocks(graph: &mut Graph) -> Result<()> {
    let Some(opset) = graph.opset.filter(|&opset| opset < BLOCKS_OPSET) else { return Ok(()) };
    ensure!(opset >= UPGRADED_OPSET, "opset {opset} must first be raised to {UPGRADED_OPSET}");
    graph.opset = Some(BLOCKS_OPSET);
    for mut node in graph.take_nodes(0) {
        let origin = node.origin.clone();
        let bodies = node.bodies.iter_mut().try_for_each(|it| upgrade_for_blocks(&mut it.graph));
        let upgrade = Upgrade { graph, types: &|_| None, node };
        let upgraded = bodies.and_then(|()| upgrade.push_for_blocks(opset));
        upgraded.map_err(|why| why.context(format_args!("{origin} in opset {BLOCKS_OPSET}")))?;
    }
    Ok(())
}

/// One node on its way back into the graph.
struct Upgrade<'a> {
    graph: &'a mut Graph,
    types: Types<'a>,
    node: Node,
}

impl Upgrade<'_> {
    fn push(mut self, opset: u32) -> Result<()> {
        match (&*self.node.op, opset) {
            ("Squeeze" | "Unsqueeze" | "ReduceSum", _) => self.move_ints("axes", 1)?,
            ("Split", _) => self.move_ints("split", 1)?,
            ("TopK", ..10) => {
                let k = self.take::<i64>("k")?;
                self.set_operand(1, "k", k.map(|k| Tensor::new([1], &[k])).transpose()?);
            }
            ("Slice", ..10) => {
                self.move_ints("starts", 1)?;
                self.move_ints("ends", 2)?;
                self.move_ints("axes", 3)?;
            }
            ("Pad", ..11) => {
                self.move_ints("pads", 1)?;
                self.move_float("value", 2, None)?;
            }
            ("Clip", ..11) => {
                self.move_float("min", 1, Some(f32::MIN))?;
                self.move_float("max", 2, Some(f32::MAX))?;
            }
            ("Scatter", _) => self.node.op = "ScatterElements".into(),
            ("Upsample", _) | ("Resize", ..11) => self.resize(opset)?,
            ("OneHot", ..11) => self.ignore_negative_indices()?,
            ("Dropout", ..12) => return self.dropout(opset),
            ("BatchNormalization", ..9) => {
                let is_spatial = self.take::<i64>("spatial")? != Some(0);
                ensure!(is_spatial, "there is no `spatial = 0`");
            }
            ("Softmax" | "LogSoftmax" | "Hardmax", _) => return self.over_trailing_axes(),
            ("Scan", ..9) => bail!("there is no Scan with a batch axis"),
            _ => {}
        }
        self.graph.push(self.node);
        Ok(())
    }

    fn push_for_blocks(mut self, opset: u32) -> Result<()> {
        let text = |text: &str| Attr::Text(text.into());
        match (&*self.node.op, opset) {
            (op, ..18) if op.starts_with("Reduce") => self.move_ints("axes", 1)?,
            ("Split", ..18) if self.operand(1).ok().is_none_or(|it| self.graph.is_absent(it)) => {
                self.node.inputs.truncate(1);
                self.node.attrs.insert("num_outputs", Attr::Int(self.node.outputs.len() as i64));
            }
            ("RoiAlign", ..16) => {
                self.node.attrs.insert("coordinate_transformation_mode", text("output_half_pixel"));
            }
            ("DFT", ..20) => {
                let axis = self.take::<i64>("axis")?.unwrap_or(1);
                self.set_operand(2, "axis", Some(Tensor::scalar(axis)));
            }
            ("GridSample", ..20) => {
                let is_cubic = self.node.attrs.get("mode")? == Some(text("bicubic"));
                if self.node.attrs.get("mode")? != Some(text("nearest")) {
                    self.node.attrs.insert("mode", text(if is_cubic { "cubic" } else { "linear" }));
                }
            }
            ("GroupNormalization", _) => bail!("its scale is for each channel, not each group"),
            _ => {}
        }
        self.graph.push(self.node);
        Ok(())
    }

    /// Takes an attribute off the node.
    fn take<T: tenon_plugin_api::attrs::AttrValue>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.node.attrs.get(name)?;
        self.node.attrs.remove(name);
        Ok(value)
    }

    fn operand(&self, index: usize) -> Result<ValueId> {
        match self.node.inputs.get(index) {
            Some(&value) => Ok(value),
            None => bail!("input {index} is missing"),
        }
    }

    /// The element type of the first operand. A wrong guess in a body fails when it is specialised.
    fn dtype(&self) -> Result<DType> {
        let x = self.operand(0)?;
        Ok((self.types)(x).map(|ty| ty.dtype).or(self.graph[x].ty.dtype()).unwrap_or(DType::F32))
    }

    fn constant(&mut self, role: &str, tensor: Tensor) -> ValueId {
        self.graph.add_constant(format!("{}_{role}", self.node.name()), tensor)
    }

    fn set_operand(&mut self, index: usize, role: &str, tensor: Option<Tensor>) {
        let Some(tensor) = tensor else { return };
        let value = self.constant(role, tensor);
        self.node.inputs.resize_with(index, || self.graph.add_value("", Type::Unknown));
        self.node.inputs.push(value);
    }

    fn move_ints(&mut self, name: &str, index: usize) -> Result<()> {
        let ints = self.take::<Vec<i64>>(name)?.filter(|ints| !ints.is_empty());
        self.set_operand(index, name, ints.map(|it| Tensor::new([it.len()], &it)).transpose()?);
        Ok(())
    }

    fn move_float(&mut self, name: &str, index: usize, default: Option<f32>) -> Result<()> {
        let (value, dtype) = (self.take::<f32>(name)?.or(default), self.dtype()?);
        let Some(value) = value else { return Ok(()) };
        self.set_operand(index, name, Some(Tensor::scalar(value)));
        if dtype != DType::F32 {
            let (scalar, attrs) = (self.node.inputs[index], Attrs::new().with("to", dtype));
            self.node.inputs[index] =
                self.append(&format!("{name}_cast"), "Cast", &[scalar], attrs);
        }
        Ok(())
    }

    /// Appends a helper of this node, and gives its result.
    fn append(&mut self, role: &str, op: &str, inputs: &[ValueId], attrs: Attrs) -> ValueId {
        let name = format!("{}_{role}", self.node.name());
        let result = self.graph.add_value(&*name, Type::Unknown);
        let origin = tenon_ir::Origin::new(op, name);
        self.graph.push(Node { attrs, origin, ..Node::new(op, inputs, [result]) });
        result
    }

    /// The early versions round down along an axis that grows, and up along one that shrinks.
    fn resize(&mut self, opset: u32) -> Result<()> {
        if opset < 9 {
            let scales = self.take::<Vec<f32>>("scales")?;
            self.set_operand(
                1,
                "scales",
                scales.map(|it| Tensor::new([it.len()], &it)).transpose()?,
            );
        }
        let (mut x, mut scales) = (self.operand(0)?, self.operand(1)?);
        let no_roi = self.graph.add_value("", Type::Unknown);
        let text = |text: &str| Attr::Text(text.into());
        let attrs =
            self.node.attrs.clone().with("coordinate_transformation_mode", text("asymmetric"));
        let is_nearest = attrs.get::<Attr>("mode")?.is_none_or(|mode| mode == text("nearest"));
        let known = self.graph.constant(scales).map(tenon_ops::elements::<f32>);
        let only_grows = &*self.node.op == "Upsample"
            || known.is_some_and(|scales| scales.iter().all(|&scale| scale >= 1.));
        if is_nearest && !only_grows {
            let one = self.constant("one", Tensor::scalar(1f32));
            let shrinking = self.append("shrinking", "Min", &[scales, one], Attrs::new());
            let rounding_up = attrs.clone().with("nearest_mode", text("ceil"));
            x = self.append("shrunk", "Resize", &[x, no_roi, shrinking], rounding_up);
            scales = self.append("growing", "Max", &[scales, one], Attrs::new());
        }
        self.node.op = "Resize".into();
        self.node.inputs = vec![x, no_roi, scales];
        self.node.attrs = attrs.with("nearest_mode", text("floor"));
        Ok(())
    }

    /// A negative index selects nothing, where later versions count it from the end.
    fn ignore_negative_indices(&mut self) -> Result<()> {
        let to_integer = Attrs::new().with("to", DType::I64);
        let indices = self.append("indices", "Cast", &[self.operand(0)?], to_integer);
        let zero = self.constant("zero", Tensor::scalar(0i64));
        let outside = self.constant("outside", Tensor::scalar(i64::from(i32::MAX)));
        let is_negative = self.append("is_negative", "Less", &[indices, zero], Attrs::new());
        self.node.inputs[0] =
            self.append("selected", "Where", &[is_negative, outside, indices], Attrs::new());
        Ok(())
    }

    /// The ratio has no effect outside training. Before opset 10 the mask has the data's type.
    fn dropout(mut self, opset: u32) -> Result<()> {
        self.node.attrs.remove("ratio");
        let mut cast = None;
        if let (Some(&mask), ..10) = (self.node.outputs.get(1), opset) {
            let kept = self.graph.add_value(format!("{}_kept", self.node.name()), Type::Unknown);
            let (attrs, origin) =
                (Attrs::new().with("to", self.dtype()?), self.node.origin.clone());
            cast = Some(Node { attrs, origin, ..Node::new("Cast", [kept], [mask]) });
            self.node.outputs[1] = kept;
        }
        std::iter::once(self.node).chain(cast).for_each(|node| _ = self.graph.push(node));
        Ok(())
    }

    /// Before opset 13, all the axes from `axis` on count as one.
    fn over_trailing_axes(mut self) -> Result<()> {
        let (x, axis) = (self.operand(0)?, self.take::<i64>("axis")?.unwrap_or(1));
        let is_last = axis == -1 || (self.types)(x).is_some_and(|ty| ty.rank() as i64 == axis + 1);
        if !is_last {
            let shape = self.append("shape", "Shape", &[x], Attrs::new());
            let rows = self.append("rows", "Flatten", &[x], Attrs::new().with("axis", axis));
            let op = self.node.op.clone();
            let result = self.append("flat", &op, &[rows], Attrs::new());
            (self.node.op, self.node.inputs) = ("Reshape".into(), vec![result, shape]);
        }
        self.graph.push(self.node);
        Ok(())
    }
}
