//! A model in the form that can be trained: its weights are inputs, and it rounds in float.

use tenon_formats::NamedTensors;
use tenon_ir::{Attrs, DType, Graph, Id, Node, NodeId, Tensor, ValueId};
use tenon_ops::{elements, onnx_operator};
use tenon_plugin_api::{Result, ensure, error};

use crate::model::{Edge, Model, append, int, map_slices};

/// A constant that training may change.
pub struct Weight {
    /// From the constant. Its consumer is a `DequantizeLinear` if it is stored as integers.
    pub edge: Edge,
    /// From the constant to the layer that it belongs to, which is what strategies select.
    pub to_layer: Edge,
    rounding: Option<Rounding>,
}

/// What a `QuantizeLinear` or `DequantizeLinear` with constant parameters does.
struct Rounding {
    axis: usize,
    scale: Vec<f32>,
    zero_point: Vec<f32>,
    /// The least and the greatest stored number.
    bounds: [f32; 2],
}

impl Rounding {
    fn of(model: &Model, node: &Node) -> Option<Self> {
        let [scale, zero_point] =
            [1, 2].map(|at| node.inputs.get(at).and_then(|&it| model.graph.constant(it)));
        let (scale, zero_point) = (scale?.to_vec().ok()?, zero_point?);
        let rank = model.shape(node.inputs[0]).len().max(1) as i64;
        let is_plain =
            int(node, "block_size", 0) == 0 && [DType::U8, DType::I8].contains(&zero_point.dtype());
        let axis = int(node, "axis", 1).rem_euclid(rank) as usize;
        is_plain.then(|| Self {
            axis,
            scale,
            zero_point: elements(zero_point),
            bounds: bounds(zero_point.dtype(), model.graph.constant(node.inputs[0])),
        })
    }

    fn at(&self, index: usize) -> (f32, f32) {
        (self.scale[index % self.scale.len()], self.zero_point[index % self.zero_point.len()])
    }

    /// Appends the nodes that round `x` to the numbers that can be stored.
    fn imitate(&self, graph: &mut Graph, x: ValueId, rank: usize) -> Result<ValueId> {
        let along =
            (self.axis..rank).map(|axis| if axis == self.axis { self.scale.len() } else { 1 });
        let shape: Vec<_> = along.filter(|_| self.scale.len() > 1).collect();
        let mut constant =
            |numbers: Vec<f32>| Tensor::new(&*shape, &numbers).map(|it| graph.add_constant("", it));
        let scale = constant(self.scale.clone())?;
        let bounds = self
            .bounds
            .map(|bound| constant(self.zero_point.iter().map(|zero| bound - zero).collect()));
        let [low, high] = bounds;
        let steps = [
            ("Div", Some(scale)),
            ("Round", None),
            ("Max", Some(low?)),
            ("Min", Some(high?)),
            ("Mul", Some(scale)),
        ];
        Ok(steps.into_iter().fold(x, |x, (op, other)| {
            append(
                graph,
                "rounding",
                op,
                &Vec::from_iter([x].into_iter().chain(other)),
                Attrs::new(),
            )
        }))
    }
}

/// The range of a type, or of the fewest bits that hold some stored weights, so that training does
/// not widen them.
fn bounds(dtype: DType, weights: Option<&Tensor>) -> [f32; 2] {
    let of = |bits: i32| {
        let half = 2f32.powi(bits - 1);
        if dtype == DType::I8 { [-half, half - 1.] } else { [0., 2. * half - 1.] }
    };
    let Some(weights) = weights.map(elements::<f32>) else { return of(8) };
    let holds = |&[low, high]: &[f32; 2]| weights.iter().all(|it| (low..=high).contains(it));
    (2..8).map(of).find(holds).unwrap_or(of(8))
}

impl Weight {
    /// The weights and biases of the layers and the normalisations.
    pub fn all(model: &Model) -> Vec<Self> {
        let graph = &model.graph;
        let mut weights = Vec::<Self>::new();
        for id in graph.node_ids() {
            let node = &graph[id];
            let learned = onnx_operator(&node.op).map_or(0..0, |op| op.learned.clone());
            let operands = node.inputs.iter().take(learned.end).skip(learned.start);
            for &value in operands.filter(|&&it| model.is_f32(it)) {
                let stored =
                    graph.producer(value).filter(|&it| &*graph[it].op == "DequantizeLinear");
                let (edge, rounding) = match stored {
                    Some(it) => (
                        Edge { value: graph[it].inputs[0], consumer: stored },
                        Rounding::of(model, &graph[it]),
                    ),
                    None => (Edge { value, consumer: Some(id) }, None),
                };
                let is_usable =
                    graph.constant(edge.value).is_some() && stored.is_some() == rounding.is_some();
                if is_usable && weights.iter().all(|weight| weight.edge != edge) {
                    weights.push(Self {
                        edge,
                        to_layer: Edge { consumer: Some(id), ..edge },
                        rounding,
                    });
                }
            }
        }
        weights
    }

    pub fn is_quantised(&self) -> bool {
        self.rounding.is_some()
    }

    fn consumer(&self) -> NodeId {
        self.edge.consumer.expect("a weight has a consumer")
    }

    fn stored<'a>(&self, model: &'a Model) -> &'a Tensor {
        model.graph.constant(self.edge.value).expect("a weight is a constant")
    }

    /// Real numbers that are stored as these are. They are spread over their steps, because from
    /// the middle all would cross to the next step at the same moment.
    fn real(&self, model: &Model) -> Result<Tensor> {
        let stored = self.stored(model);
        let Some(rounding) = &self.rounding else { return Ok(stored.clone()) };
        let mut random = fastrand::Rng::with_seed(0);
        let real = |index, number: f32| {
            let (scale, zero_point) = rounding.at(index);
            (number + 0.98 * (random.f32() - 0.5) - zero_point) * scale
        };
        Tensor::new(stored.shape(), &map_slices(stored, rounding.axis, real))
    }

    /// Gives its edge in `graph` these real numbers, stored as the old ones were.
    pub fn replace(&self, model: &Model, graph: &mut Graph, real: &Tensor) -> Result<()> {
        let old = self.stored(model);
        let wanted = old.ty().with_dtype(DType::F32);
        ensure!(*real.ty() == wanted, "its array is {}, not {wanted}", real.ty());
        let tensor = match &self.rounding {
            None => real.clone(),
            Some(rounding) => {
                let [low, high] = rounding.bounds;
                let store = |index, number: f32| {
                    let (scale, zero_point) = rounding.at(index);
                    ((number / scale).round_ties_even() + zero_point).clamp(low, high) as i32 as u8
                };
                Tensor::from_bytes(old.ty().clone(), &map_slices(real, rounding.axis, store))?
            }
        };
        let new = graph.add_constant(model.graph[self.edge.value].name.clone(), tensor);
        graph[self.consumer()]
            .inputs
            .iter_mut()
            .filter(|it| **it == self.edge.value)
            .for_each(|it| *it = new);
        Ok(())
    }
}

/// The graph to train, and its inputs: those of the sample, and then the weights.
pub fn student(
    model: &Model,
    weights: &[Weight],
    sample: &NamedTensors,
) -> Result<(Graph, NamedTensors)> {
    let (old, mut graph, mut inputs) = (&model.graph, model.graph.clone(), sample.clone());
    for (&input, (_, tensor)) in old.inputs.iter().zip(sample) {
        graph[input].ty = tensor.ty().clone().into();
    }
    let mut nodes = graph.take_nodes(0);
    let mut trained = Vec::new();
    for (index, weight) in weights.iter().enumerate() {
        let (name, real) = (format!("tenon.weight.{index}"), weight.real(model)?);
        let input = graph.add_input(&*name, real.ty().clone());
        let node = &mut nodes[weight.consumer().index()];
        node.inputs.iter_mut().filter(|it| **it == weight.edge.value).for_each(|it| *it = input);
        trained.extend(weight.is_quantised().then_some(weight.consumer()));
        inputs.push((name, real));
    }
    for (id, node) in old.node_ids().zip(nodes) {
        let producer = node.inputs.first().and_then(|_| old.producer(old[id].inputs[0]));
        let quantise = producer
            .filter(|&it| &*old[it].op == "QuantizeLinear" && &*node.op == "DequantizeLinear");
        let real = match quantise {
            Some(quantise) => old[quantise].inputs[0],
            None if trained.contains(&id) => node.inputs[0],
            None => {
                graph.push(node);
                continue;
            }
        };
        let rounding = Rounding::of(model, &old[id])
            .ok_or_else(|| error!("{} cannot be trained through", node.origin))?;
        let rounded = rounding.imitate(&mut graph, real, model.shape(node.outputs[0]).len())?;
        graph.push(Node { origin: node.origin, ..Node::new("Identity", [rounded], node.outputs) });
    }
    graph.remove_dead_nodes();
    Ok((graph, inputs))
}
