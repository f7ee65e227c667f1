//! Specialises the general form to the tensors of one run, which gives the normal form.
//!
//! Nodes are lowered in order until one needs a value that only a run can tell. Those before it
//! are a *stage*. The next stage starts at that node, once the value is known.

use rustc_hash::FxHashMap;
use tenon_ir::{Def, Graph, Id, Node, NodeId, Origin, Table, Tensor, ValueId};
use tenon_ops::{
    Builder, Dependence, Determinacy, Item, Lowering, Recheck, Values, elements, onnx_operator,
};
use tenon_plugin_api::{DType, ensure, error};

use crate::freedom::Freedom;
use crate::signature::{Expected, Known, Scope, Signature};
use crate::{Error, Result};

/// A run of a general graph's nodes, as one graph in normal form.
pub struct Stage {
    /// The nodes in normal form.
    pub graph: Graph,
    /// The position of the first node that is not in it. It may hold no node at all.
    pub end: usize,
    /// The values that it reads, and what it assumes of them.
    pub signature: Signature,
    /// The values that it gives to later nodes, each as indices into the graph's outputs.
    pub writes: Vec<(ValueId, Item<usize>)>,
    /// What free sizes must pass besides the guards, which covers nodes that have been dropped.
    pub recheck: Recheck,
}

impl Stage {
    /// A graph that is in normal form already.
    fn whole(graph: &Graph) -> Self {
        let input = |&id: &ValueId| (id, Item::Tensor(Expected::Input(graph[id].ty.clone())));
        let signature =
            Signature { reads: graph.inputs.iter().map(input).collect(), symbols: None };
        let writes = graph.outputs.iter().copied().zip((0..).map(Item::Tensor)).collect();
        Self {
            graph: graph.clone(),
            end: graph.nodes().len(),
            signature,
            writes,
            recheck: Recheck::default(),
        }
    }
}

/// The position of the last node that reads each value. Outputs are read after the last node.
pub fn last_uses(graph: &Graph) -> Table<ValueId, usize> {
    let mut last = Table::default();
    for (position, node) in graph.nodes().iter().enumerate() {
        node.inputs.iter().for_each(|&input| last[input] = position);
    }
    graph.outputs.iter().for_each(|&output| last[output] = graph.nodes().len());
    last
}

/// Whether a node must run by itself, given whether its operands are all constants.
pub fn runs_alone(node: &Node, on_constants: impl FnOnce() -> bool) -> bool {
    if let Some(definition) = tenon_ops::definition(node) {
        return definition.is_data_dependent() && !on_constants();
    }
    match onnx_operator(&node.op).map(|op| op.determinacy) {
        Some(Determinacy::Static | Determinacy::SometimesRandom) => false,
        Some(Determinacy::DataDependent) => !on_constants(),
        Some(Determinacy::Random) => true,
        None => !node.bodies.is_empty() && &*node.op != "If",
    }
}

/// The body of an `If` that a condition chooses, as an index.
pub fn chosen_branch(node: &Node, condition: &Tensor) -> tenon_plugin_api::Result<usize> {
    node.attrs.allow_only(&[])?;
    let name = if truth(condition)? { "then_branch" } else { "else_branch" };
    let index = node.bodies.iter().position(|body| &*body.name == name);
    let index = index.ok_or_else(|| error!("attribute `{name}` is missing"))?;
    let body = &node.bodies[index];
    let takes_captures =
        body.graph.inputs.len() == body.captures && node.inputs.len() == body.captures + 1;
    ensure!(takes_captures, "it takes one input, and its branches take none");
    let (given, needed) = (body.graph.outputs.len(), node.outputs.len());
    ensure!(given >= needed, "`{name}` gives {given} outputs, not {needed}");
    Ok(index)
}

/// The truth of a condition.
pub fn truth(condition: &Tensor) -> tenon_plugin_api::Result<bool> {
    let ty = condition.ty();
    ensure!(ty.dtype == DType::BOOL && ty.elements() == 1, "the condition is {ty}, not one bool");
    Ok(elements::<u64>(condition) == [1])
}

/// The whole of a graph in normal form, for these inputs. An input whose contents decide a shape
/// becomes a constant. A graph that is in normal form already is only copied.
pub fn specialize(general: &Graph, inputs: &[Tensor]) -> Result<Graph> {
    if general.opset.is_none() {
        return Ok(general.clone());
    }
    lower_whole(general, inputs, &Freedom::default())
}

/// Like [`specialize`], with free sizes. It also gives their symbols, less those that others decide.
pub fn specialize_freely(
    general: &Graph,
    inputs: &[Tensor],
    freedom: &Freedom,
) -> Result<(Graph, Freedom)> {
    let graph = lower_whole(general, inputs, freedom)?;
    match freedom.solved() {
        Some(fewer) => Ok((lower_whole(general, inputs, &fewer)?, fewer)),
        None => Ok((graph, freedom.clone())),
    }
}

fn lower_whole(general: &Graph, inputs: &[Tensor], freedom: &Freedom) -> Result<Graph> {
    let mut general = general.clone();
    general.remove_dead_nodes();
    let scope = Scope::new(&general, inputs.iter().map(Known::data).map(Item::Tensor));
    let mut lowerer = Lowerer::new(&general, &scope);
    lowerer.read_free(freedom)?;
    let read: Vec<_> = general.inputs.iter().map(|&input| lowerer.read(input)).collect();
    lowerer.graph.inputs = read.iter().flat_map(Item::tensors).copied().collect();
    if let Some(node) = general.nodes().get(lowerer.lower_from(0)?) {
        return Err(Error::DataDependent(node.origin.clone()));
    }
    for (&output, name) in general.outputs.iter().zip(&general.output_names) {
        let Item::Tensor(value) = lowerer.read(output) else {
            return Err(error!("output `{name}` is not a tensor").into());
        };
        lowerer.graph.add_output(name.clone(), value);
    }
    Ok(lowerer.finish(0, Vec::new())?.graph)
}

/// The longest stage that starts at the node at position `start`.
pub fn next_stage(
    general: &Graph,
    last_uses: &Table<ValueId, usize>,
    (scope, start): (&Scope, usize),
    freedom: &Freedom,
) -> Result<Stage> {
    if general.opset.is_none() {
        return Ok(Stage::whole(general));
    }
    let stage = lower_stage(general, last_uses, (scope, start), freedom)?;
    // Lowering finds which sizes operators need equal. With one symbol for those, rewrites see it too.
    freedom
        .solved()
        .map_or(Ok(stage), |fewer| lower_stage(general, last_uses, (scope, start), &fewer))
}

fn lower_stage(
    general: &Graph,
    last_uses: &Table<ValueId, usize>,
    (scope, start): (&Scope, usize),
    freedom: &Freedom,
) -> Result<Stage> {
    let mut lowerer = Lowerer::new(general, scope);
    lowerer.read_free(freedom)?;
    let end = lowerer.lower_from(start)?;
    let defined = general.nodes()[start..end].iter().flat_map(|node| &node.outputs);
    let mut writes = Vec::new();
    for &value in defined.filter(|&&value| last_uses[value] >= end) {
        let indices = lowerer.read(value).map(|&lowered| {
            lowerer.graph.add_output(general[value].name.clone(), lowered);
            lowerer.graph.outputs.len() - 1
        });
        writes.push((value, indices));
    }
    let mut stage = lowerer.finish(end, writes)?;
    stage.signature.symbols = Some(freedom.symbols.clone()).filter(|it| !it.hints().is_empty());
    Ok(stage)
}

struct Lowerer<'a> {
    general: &'a Graph,
    scope: &'a Scope,
    graph: Graph,
    values: Values,
    lowered: FxHashMap<ValueId, Item>,
    /// The values that came from the scope, with what stands for each of their tensors.
    reads: Vec<(ValueId, Item<(ValueId, Tensor)>)>,
    /// Those among them whose elements are sizes.
    size_reads: Vec<(ValueId, Item<Expected>)>,
}

impl<'a> Lowerer<'a> {
    fn new(general: &'a Graph, scope: &'a Scope) -> Self {
        let (graph, values) = (Graph::normal(), Values::default());
        let (lowered, reads, size_reads) = Default::default();
        Self { general, scope, graph, values, lowered, reads, size_reads }
    }

    /// Reads the values that have changed since earlier plans, as `freedom` describes them.
    fn read_free(&mut self, freedom: &Freedom) -> Result<()> {
        for (&value, expected) in &freedom.values {
            let name = &self.general[value].name;
            let id = match (expected, self.scope.tensor(value)) {
                (Expected::Sizes(ty, sizes), _) => {
                    self.size_reads.push((value, Item::Tensor(expected.clone())));
                    let mut b = Builder::new(&mut self.graph, Origin::new("", name.clone()));
                    b.size_tensor(ty.clone(), sizes.clone())?
                }
                (Expected::Input(ty), Some(Known { tensor, .. })) => {
                    let id = self.graph.add_input(name.clone(), ty.clone());
                    // The hint of an axis with a range is not the size that it has in this run.
                    if self.graph.hint(id) == tensor.ty() {
                        self.values.offer(id, tensor.clone());
                    }
                    self.reads.push((value, Item::Tensor((id, tensor.clone()))));
                    id
                }
                _ => continue,
            };
            self.lowered.insert(value, Item::Tensor(id));
        }
        Ok(())
    }

    /// Lowers nodes for as long as it can, and returns the position of the first that is left.
    fn lower_from(&mut self, start: usize) -> Result<usize> {
        let general = self.general;
        for position in start..general.nodes().len() {
            let node = &general[NodeId::new(position)];
            // To read a sequence would tie all of this stage to its length.
            let is_unread =
                |&v: &ValueId| self.scope.holds_sequence(v) && !self.lowered.contains_key(&v);
            if position > start && node.inputs.iter().any(is_unread) {
                return Ok(position);
            }
            let inputs: Vec<_> = node.inputs.iter().map(|&input| self.read(input)).collect();
            match self.lower(general, node, &inputs)? {
                Some(results) => self.lowered.extend(node.outputs.iter().copied().zip(results)),
                None => return Ok(position),
            }
        }
        Ok(general.nodes().len())
    }

    fn read(&mut self, value: ValueId) -> Item {
        if let Some(item) = self.lowered.get(&value) {
            return item.clone();
        }
        let name = &self.general[value].name;
        let read = self.scope.get(self.general, value).map(|Known { tensor, constant }| {
            let id = match constant {
                true => self.graph.add_constant(name.clone(), tensor.clone()),
                false => self.graph.add_input(name.clone(), tensor.ty().clone()),
            };
            if !constant {
                self.values.offer(id, tensor.clone());
            }
            (id, tensor.clone())
        });
        let item = read.map(|(id, _)| *id);
        if matches!(self.general[value].def, Def::Input | Def::Output(..)) {
            self.reads.push((value, read));
        }
        self.lowered.insert(value, item.clone());
        item
    }

    fn lower(&mut self, owner: &Graph, node: &Node, inputs: &[Item]) -> Result<Option<Vec<Item>>> {
        let mut tensors = inputs.iter().flat_map(Item::tensors);
        let is_data =
            |&input: &ValueId| self.values.dependence(&self.graph, input) == Dependence::Data;
        if runs_alone(node, || !tensors.any(is_data)) {
            return Ok(None);
        }
        if !node.bodies.is_empty() {
            return self.inline_branch(node, inputs);
        }
        let opset = owner.opset.expect("only the general form is lowered");
        let results = Lowering::lower(&mut self.graph, &mut self.values, node, opset, inputs)?;
        for (&output, result) in node.outputs.iter().zip(results.iter().flatten()) {
            if let &Item::Tensor(value) = result
                && self.graph[value].name.is_empty()
            {
                self.graph[value].name = owner[output].name.clone();
            }
        }
        Ok(results)
    }

    /// Lowers the branch that an `If` takes, if that is known and the branch is static. The
    /// signature then holds the condition, so the stage has no control flow left.
    fn inline_branch(&mut self, node: &Node, inputs: &[Item]) -> Result<Option<Vec<Item>>> {
        let Some((&Item::Tensor(condition), captures)) = inputs.split_first() else {
            return Err(error!("{}: the condition is not a tensor", node.origin).into());
        };
        let Some(condition) = self.values.known(&self.graph, condition)? else { return Ok(None) };
        let branch =
            chosen_branch(node, &condition).map_err(|error| error.context(&node.origin))?;
        let body = &node.bodies[branch].graph;
        let mut items = Table::<ValueId, Item>::default();
        for value in body.value_ids() {
            if let Some(tensor) = body.constant(value) {
                let constant = self.graph.add_constant(body[value].name.clone(), tensor.clone());
                items[value] = Item::Tensor(constant);
            }
        }
        body.inputs.iter().zip(captures).for_each(|(&input, item)| items[input] = item.clone());
        for inner in body.nodes() {
            let inputs: Vec<_> = inner.inputs.iter().map(|&input| items[input].clone()).collect();
            let Some(results) = self.lower(body, inner, &inputs)? else { return Ok(None) };
            inner.outputs.iter().zip(results).for_each(|(&output, item)| items[output] = item);
        }
        Ok(Some(body.outputs.iter().map(|&output| items[output].clone()).collect()))
    }

    /// Fixes the inputs whose contents were read, and drops what only decided shapes.
    fn finish(mut self, end: usize, writes: Vec<(ValueId, Item<usize>)>) -> Result<Stage> {
        let mut guarded = Table::<ValueId, bool>::default();
        self.values.guards().iter().for_each(|&input| guarded[input] = true);
        // A caller may lend an input, and write to it after the run.
        let read = self.reads.iter().flat_map(|(_, item)| item.tensors());
        let kept = read.filter(|(id, _)| guarded[*id]).map(|(id, it)| Ok((*id, it.detached()?)));
        let kept = kept.collect::<tenon_plugin_api::Result<rustc_hash::FxHashMap<_, _>>>()?;
        self.graph.inputs.retain(|&input| !guarded[input]);
        let mut expect = |(id, tensor): &(ValueId, Tensor)| {
            if self.graph.constant(*id).is_none() && !guarded[*id] {
                return Expected::Input(self.graph[*id].ty.clone());
            }
            let tensor = kept.get(id).unwrap_or(tensor);
            self.graph.pin(*id);
            self.graph[*id].ty = tensor.ty().clone().into();
            self.graph[*id].def = Def::Constant(tensor.clone());
            Expected::Contents(tensor.clone())
        };
        let reads = self.reads.iter().map(|(value, item)| (*value, item.map(&mut expect)));
        let signature = Signature { reads: reads.chain(self.size_reads).collect(), symbols: None };
        let mut recheck = Recheck::default();
        recheck.add(&self.graph);
        self.graph.remove_dead_nodes();
        self.graph.remove_unused_values();
        Ok(Stage { graph: self.graph, end, signature, writes, recheck })
    }
}
