//! A text graph of ONNX's operators that a plugin gives to stand for some nodes.

use tenon_formats::onnx::{NoPlugins, check_support};
use tenon_ir::{Graph, Node, Table, TensorType, ValueId, text};
use tenon_ops::{Builder, Item, Lowering, Values};
use tenon_passes::specialize::runs_alone;
use tenon_plugin_api::{Result, bail, ensure, error};

/// A graph in general form, with no control flow and no shape that depends on data.
#[derive(Debug)]
pub struct Fragment {
    pub(crate) graph: Graph,
    opset: u32,
}

impl Fragment {
    /// Reads one.
    pub fn parse(text: &str) -> Result<Self> {
        let graph = text::parse(text)?;
        let opset = graph.opset.ok_or_else(|| error!("its graph must give an `opset`"))?;
        check_support(&graph, &NoPlugins)?;
        tenon_ir::verify(&graph)?;
        for node in graph.nodes() {
            let is_static = node.bodies.is_empty() && !runs_alone(node, || false);
            ensure!(is_static, "{} cannot stand for other nodes", node.origin);
        }
        Ok(Self { graph, opset })
    }

    /// Appends core operators that compute it, and whose results must have the types `wanted`. Each
    /// node goes through `change` first.
    pub fn build(
        &self,
        b: &mut Builder,
        operands: Vec<Item>,
        change: impl Fn(Node) -> Result<Node>,
        wanted: &[TensorType],
    ) -> Result<Vec<ValueId>> {
        let graph = &self.graph;
        let (takes, gives) = (graph.inputs.len(), graph.outputs.len());
        ensure!(takes == operands.len(), "it takes {takes} values, not {}", operands.len());
        ensure!(gives >= wanted.len(), "it returns {gives} values, not {}", wanted.len());
        let mut items = Table::<ValueId, Item>::default();
        for (id, tensor) in graph.value_ids().filter_map(|id| Some((id, graph.constant(id)?))) {
            items[id] = Item::Tensor(b.graph.add_constant(graph[id].name.clone(), tensor.clone()));
        }
        graph.inputs.iter().zip(operands).for_each(|(&input, operand)| items[input] = operand);
        let (mut known, origin) = (Values::default(), b.origin().clone());
        for part in graph.nodes() {
            let node = change(Node { origin: origin.clone(), ..part.clone() })?;
            let inputs: Vec<_> = node.inputs.iter().map(|&input| items[input].clone()).collect();
            let results = Lowering::lower(b.graph, &mut known, &node, self.opset, &inputs);
            let results = results.map_err(|error| error.context(&part.origin))?;
            let results =
                results.ok_or_else(|| error!("{}: a shape depends on data", part.origin))?;
            node.outputs.iter().zip(results).for_each(|(&output, item)| items[output] = item);
        }
        let result = |(&output, wanted): (&ValueId, &TensorType)| match items[output] {
            Item::Tensor(value) if b.hint(value) == wanted => Ok(value),
            Item::Tensor(value) => {
                bail!("`{}` is {}, not {wanted}", graph[output].name, b.ty(value))
            }
            _ => bail!("`{}` is not a tensor", graph[output].name),
        };
        graph.outputs.iter().zip(wanted).map(result).collect()
    }
}
