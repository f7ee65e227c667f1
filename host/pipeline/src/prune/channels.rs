//! Follows each layer's channels through a model, to find which can only be removed together.

use rustc_hash::FxHashMap;
use tenon_ir::{Node, NodeId, ValueId};
use tenon_ops::elements;

use crate::model::{Layer, Model, int};

/// Operators that treat each element alone. Their operands broadcast.
const ELEMENTWISE: &str = "Abs Add Cast Celu Clip Div Dropout Elu Erf Exp Gelu HardSigmoid HardSwish \
    Identity IsNaN LeakyRelu Log Max Mean Min Mish Mul Neg PRelu Pow Reciprocal Relu Selu Sigmoid Softplus \
    Softsign Sqrt Sub Sum Swish Tanh Where";
/// Operators that treat each index of axis 1 alone. Any further operands have one number for each.
const CHANNELWISE: &str = "AveragePool BatchNormalization GlobalAveragePool GlobalMaxPool \
    InstanceNormalization LpPool MaxPool";

/// One channel of one layer's result.
pub type Channel = usize;
/// Stands for every channel that cannot be removed.
const PINNED: Channel = 0;

/// The channel at each index along one axis of a tensor.
#[derive(Clone)]
pub struct Axis {
    pub axis: usize,
    pub channels: Vec<Channel>,
}

/// What must change in a node when channels go.
pub enum Edit {
    /// A constant operand loses slices. If it is a layer's weights on the side that it reads, the
    /// channels end there.
    Operand { index: usize, along: Axis, consumes: bool },
    /// A depthwise convolution has one group for each of these channels.
    Groups(Vec<Channel>),
    /// An operand lists the result's sizes.
    Sizes { index: usize, along: Axis },
}

pub struct Channels<'a> {
    model: &'a Model,
    parents: Vec<Channel>,
    values: FxHashMap<ValueId, Axis>,
    /// The layers that make channels, with those that each makes.
    pub sources: Vec<(Layer, Vec<Channel>)>,
    pub edits: Vec<(NodeId, Edit)>,
}

impl<'a> Channels<'a> {
    pub fn follow(model: &'a Model) -> Self {
        let (values, sources, edits) = Default::default();
        let mut found = Self { model, parents: vec![PINNED], values, sources, edits };
        let graph = &model.graph;
        for id in graph.node_ids() {
            let (node, edits) = (&graph[id], found.edits.len());
            match found.through(id, node) {
                Some(result) => _ = found.values.insert(node.outputs[0], result),
                None if &*node.op == "Shape" => {}
                None => {
                    found.edits.truncate(edits);
                    node.inputs.iter().for_each(|&input| found.pin(input));
                }
            }
        }
        graph.outputs.iter().for_each(|&output| found.pin(output));
        for channel in 0..found.parents.len() {
            found.parents[channel] = found.parents[found.parents[channel]];
        }
        found
    }

    /// The channel that stands for all that share a channel's fate, unless they cannot be removed.
    pub fn class(&self, channel: Channel) -> Option<Channel> {
        Some(self.parents[channel]).filter(|&root| root != PINNED)
    }

    fn root(&self, mut channel: Channel) -> Channel {
        while self.parents[channel] != channel {
            channel = self.parents[channel];
        }
        channel
    }

    /// A parent is always the earlier channel, so [`PINNED`] stays a root.
    fn join(&mut self, a: Channel, b: Channel) {
        let (a, b) = (self.root(a), self.root(b));
        self.parents[a.max(b)] = a.min(b);
    }

    fn pin(&mut self, value: ValueId) {
        let channels = self.values.get(&value).map(|it| it.channels.clone()).unwrap_or_default();
        channels.into_iter().for_each(|channel| self.join(channel, PINNED));
    }

    /// A value's channels if they lie along `axis`. Otherwise it has none there that can go.
    fn along(&mut self, value: ValueId, axis: usize) -> Vec<Channel> {
        if let Some(known) = self.values.get(&value).filter(|it| it.axis == axis) {
            return known.channels.clone();
        }
        self.pin(value);
        vec![PINNED; self.model.shape(value)[axis]]
    }

    /// Has an operand lose slices with these channels, which only a constant can.
    fn slice(
        &mut self,
        id: NodeId,
        index: usize,
        axis: usize,
        channels: &[Channel],
        consumes: bool,
    ) -> Option<()> {
        self.model.graph.constant(self.model.graph[id].inputs[index])?;
        self.edits.push((
            id,
            Edit::Operand { index, along: Axis { axis, channels: channels.into() }, consumes },
        ));
        Some(())
    }

    /// The channels of a node's result, or `None` if its operands must stay whole.
    fn through(&mut self, id: NodeId, node: &Node) -> Option<Axis> {
        let model = self.model;
        let (&x, &[y]) = (node.inputs.first()?, &node.outputs[..]) else { return None };
        if let Some(layer) = model.layer(id) {
            return self.layer(layer, node);
        }
        let is_in = |list: &str| list.split_whitespace().any(|op| *op == *node.op);
        let (from, to) = (model.shape(x), model.shape(y));
        let first =
            node.inputs.iter().find_map(|input| Some((*input, self.values.get(input)?.clone())));
        let (tracked, Axis { axis, channels }) = first?;
        let constant =
            |index: usize| Some(elements::<f64>(model.graph.constant(*node.inputs.get(index)?)?));
        match &*node.op {
            _ if is_in(ELEMENTWISE) => {
                self.broadcast(id, node, axis + to.len() - model.shape(tracked).len())
            }
            "Concat" if int(node, "axis", 0).rem_euclid(to.len() as i64) as usize == axis => {
                Some(Axis {
                    axis,
                    channels: node.inputs.iter().flat_map(|&it| self.along(it, axis)).collect(),
                })
            }
            "Concat" => self.broadcast(id, node, axis),
            // Each head has a product of its own.
            "MatMul" if node.inputs.iter().all(|&it| model.shape(it).len() >= 2) => {
                let axis = axis + to.len() - model.shape(tracked).len();
                (axis + 2 < to.len()).then(|| self.broadcast(id, node, axis))?
            }
            _ if tracked != x || node.inputs[1..].iter().any(|it| self.values.contains_key(it)) => {
                None
            }
            _ if is_in(CHANNELWISE) && axis == 1 => {
                (1..node.inputs.len())
                    .try_for_each(|index| self.slice(id, index, 0, &channels, false))?;
                Some(Axis { axis, channels })
            }
            // Before opset 13, it takes the axes from `axis` on as one.
            "Softmax" => {
                let usual = if model.graph.opset < Some(13) { 1 } else { -1 };
                let over = int(node, "axis", usual).rem_euclid(to.len() as i64) as usize;
                (axis < over).then_some(Axis { axis, channels })
            }
            "Transpose" => {
                let perm = node
                    .attrs
                    .get::<Vec<usize>>("perm")
                    .ok()?
                    .unwrap_or((0..from.len()).rev().collect());
                Some(Axis { axis: perm.iter().position(|&it| it == axis)?, channels })
            }
            "ReduceMean" | "ReduceMax" | "ReduceMin" | "ReduceSum" => {
                let listed = node
                    .attrs
                    .get::<Vec<i64>>("axes")
                    .ok()?
                    .map(|it| it.iter().map(|&it| it as f64).collect());
                let axes = listed.or_else(|| constant(1))?;
                let axes: Vec<_> =
                    axes.iter().map(|it| it.rem_euclid(from.len() as f64) as usize).collect();
                let dropped = axes.iter().filter(|&&it| it < axis && to.len() < from.len()).count();
                (!axes.is_empty() && !axes.contains(&axis))
                    .then(|| Axis { axis: axis - dropped, channels })
            }
            "Pad" => {
                let pads = constant(1)
                    .filter(|pads| pads.len() == 2 * from.len() && node.inputs.len() < 4)?;
                (pads[axis] == 0. && pads[axis + from.len()] == 0.)
                    .then_some(Axis { axis, channels })
            }
            "Resize" | "Upsample"
                if from[axis] == to[axis] && node.attrs.get::<Vec<i64>>("axes") == Ok(None) =>
            {
                let along = Axis { axis, channels };
                if node.inputs.len() == 4 && model.graph.constant(node.inputs[3]).is_some() {
                    self.edits.push((id, Edit::Sizes { index: 3, along: along.clone() }));
                }
                Some(along)
            }
            "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze" => {
                let along = reshaped(from, to, axis, &channels)
                    .or_else(|| self.heads(from, to, axis, &channels))?;
                if &*node.op == "Reshape" {
                    // A computed size that merges the channels with the batch has no one new value.
                    if along.axis == 0 && axis > 0 && !starts_with_constant(model, node.inputs[1]) {
                        return None;
                    }
                    self.edits.push((id, Edit::Sizes { index: 1, along: along.clone() }));
                }
                Some(along)
            }
            _ => None,
        }
    }

    /// The channels after a reshape that splits the last axis into heads. Those of a head go together.
    fn heads(
        &mut self,
        from: &[usize],
        to: &[usize],
        axis: usize,
        channels: &[Channel],
    ) -> Option<Axis> {
        let &[.., heads, size] = to else { return None };
        if axis + 1 != from.len() || heads < 2 || heads * size != channels.len() {
            return None;
        }
        for head in channels.chunks(size) {
            head.iter().for_each(|&channel| self.join(head[0], channel));
        }
        Some(Axis {
            axis: to.len() - 2,
            channels: channels.iter().copied().step_by(size).collect(),
        })
    }

    /// Joins the channels of operands that meet index by index along an axis of the result.
    fn broadcast(&mut self, id: NodeId, node: &Node, axis: usize) -> Option<Axis> {
        let (model, to) = (self.model, self.model.shape(node.outputs[0]));
        let own_axis = |value| (axis + model.shape(value).len()).checked_sub(to.len());
        let spans = |value| own_axis(value).filter(|&own| model.shape(value)[own] == to[axis]);
        let (mut channels, mut constants) = (None::<Vec<Channel>>, Vec::new());
        for (index, &input) in node.inputs.iter().enumerate() {
            match spans(input) {
                None => self.pin(input),
                Some(own) if model.graph.constant(input).is_some() => constants.push((index, own)),
                Some(own) => {
                    let these = self.along(input, own);
                    let first = channels.get_or_insert_with(|| these.clone()).clone();
                    first.into_iter().zip(these).for_each(|(a, b)| self.join(a, b));
                }
            }
        }
        let channels = channels?;
        constants
            .into_iter()
            .try_for_each(|(index, own)| self.slice(id, index, own, &channels, false))?;
        Some(Axis { axis, channels })
    }

    fn layer(&mut self, layer: Layer, node: &Node) -> Option<Axis> {
        let (model, id, x) = (self.model, layer.node, node.inputs[0]);
        let (weights, groups) = (model.shape(layer.weights.value), int(node, "group", 1) as usize);
        let filters = weights[layer.filter_axis];
        let (read_axis, axis) = match &*node.op {
            "MatMul" => (model.shape(x).len() - 1, model.shape(node.outputs[0]).len() - 1),
            _ => (usize::from(int(node, "transA", 0) == 0), 1),
        };
        let bias = node.inputs.get(2).filter(|&&bias| !model.graph.is_absent(bias));
        let is_fixed = bias.is_some_and(|&bias| model.graph.constant(bias).is_none());
        if is_fixed || groups > 1 && weights[1] > 1 {
            return None;
        }
        let read = self.along(x, read_axis);
        let channels: Vec<_> = if groups > 1 {
            self.edits.push((id, Edit::Groups(read.clone())));
            read.iter()
                .flat_map(|&channel| std::iter::repeat_n(channel, filters / groups))
                .collect()
        } else {
            self.slice(id, 1, 1 - layer.filter_axis, &read, true)?;
            let fresh: Vec<_> = (self.parents.len()..).take(filters).collect();
            self.parents.extend(&fresh);
            self.sources.push((layer, fresh.clone()));
            fresh
        };
        self.slice(id, 1, layer.filter_axis, &channels, false)?;
        if let Some(shape) =
            bias.map(|&bias| model.shape(bias)).filter(|it| it.last() == Some(&filters))
        {
            self.slice(id, 2, shape.len() - 1, &channels, false)?;
        }
        Some(Axis { axis, channels })
    }
}

/// Whether the first of a list of sizes is a constant.
fn starts_with_constant(model: &Model, sizes: ValueId) -> bool {
    let producer = model.graph.producer(sizes).map(|id| &model.graph[id]);
    let first = producer.filter(|node| &*node.op == "Concat").map_or(sizes, |node| node.inputs[0]);
    model.graph.constant(first).is_some()
}

/// Where an axis's channels lie after a reshape, if they all lie along one axis.
fn reshaped(from: &[usize], to: &[usize], axis: usize, channels: &[Channel]) -> Option<Axis> {
    let start: usize = from[..axis].iter().product();
    let end = start * channels.len();
    let mut before = 1;
    for (axis, &size) in to.iter().enumerate() {
        if channels.len() > 1
            && start > 0
            && start.is_multiple_of(before)
            && (before * size).is_multiple_of(end)
        {
            let inner = before * size / end;
            let channels =
                (0..size).map(|index| channels[index / inner % channels.len()]).collect();
            return Some(Axis { axis, channels });
        }
        before *= size;
    }
    None
}
