//! Cuts channels out of a model.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tenon_ir::{Attr, Attrs, Graph, Tensor, ValueId};
use tenon_ops::elements;
use tenon_plugin_api::{Result, bail, ensure};

use super::channels::{Axis, Channel, Channels, Edit};
use crate::model::{Edge, Model, append, map_slices};

/// The channels of its result that a layer keeps.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Kept {
    pub keep: Vec<usize>,
}

/// The classes of channels that are removed.
pub type Gone = FxHashSet<Channel>;

/// What a plan removes. A layer that it does not list keeps all its channels.
pub fn removed(model: &Model, channels: &Channels, decisions: &[(Edge, Kept)]) -> Result<Gone> {
    let mut lists: FxHashMap<_, _> =
        decisions.iter().map(|(edge, kept)| (*edge, &kept.keep)).collect();
    let mut verdicts = FxHashMap::default();
    for (layer, own) in &channels.sources {
        let (name, count) = (model.graph[layer.node].name(), own.len());
        let keep: Option<FxHashSet<_>> =
            lists.remove(&layer.weights).map(|list| list.iter().copied().collect());
        let fits = keep
            .as_ref()
            .is_none_or(|keep| !keep.is_empty() && keep.iter().all(|&index| index < count));
        ensure!(fits, "`{name}` must keep at least one channel, and only those below {count}");
        for (index, &channel) in own.iter().enumerate() {
            let is_kept = keep.as_ref().is_none_or(|keep| keep.contains(&index));
            let Some(class) = channels.class(channel) else {
                ensure!(
                    is_kept,
                    "channel {index} of `{name}` reaches an output, or an operator that needs it"
                );
                continue;
            };
            let &mut (verdict, other) = verdicts.entry(class).or_insert((is_kept, name));
            ensure!(
                verdict == is_kept,
                "`{name}` shares its channel {index} with `{other}`, and only one keeps it"
            );
        }
    }
    if let Some((&edge, _)) = lists.iter().next() {
        bail!("the {} is not the weights of a layer that makes channels", model.name(edge));
    }
    Ok(verdicts
        .into_iter()
        .filter_map(|(class, (is_kept, _))| (!is_kept).then_some(class))
        .collect())
}

/// The model without those channels.
pub fn cut(model: &Model, channels: &Channels, gone: &Gone) -> Result<Graph> {
    let stays =
        |&channel: &Channel| channels.class(channel).is_none_or(|class| !gone.contains(&class));
    let (mut graph, mut resized) = (model.graph.clone(), FxHashMap::default());
    for (id, edit) in &channels.edits {
        let (index, tensor) = match edit {
            Edit::Groups(read) => {
                graph[*id]
                    .attrs
                    .insert("group", Attr::Int(read.iter().filter(|it| stays(it)).count() as i64));
                continue;
            }
            Edit::Operand { along, .. } | Edit::Sizes { along, .. }
                if along.channels.iter().all(stays) =>
            {
                continue;
            }
            Edit::Operand { index, along: Axis { axis, channels }, .. } => {
                let whole = constant(&graph, graph[*id].inputs[*index]);
                let run =
                    whole.shape()[axis + 1..].iter().product::<usize>() * whole.dtype().size();
                let runs = whole.bytes().chunks(run.max(1)).zip(channels.iter().cycle());
                let bytes = runs
                    .filter_map(|(run, channel)| stays(channel).then_some(run))
                    .collect::<Vec<_>>()
                    .concat();
                let mut ty = whole.ty().clone();
                ty.shape[*axis] = channels.iter().filter(|it| stays(it)).count();
                (*index, Tensor::from_bytes(ty, &bytes)?)
            }
            Edit::Sizes { index, along: Axis { axis, channels } } => {
                let count = channels.iter().filter(|it| stays(it)).count();
                resized.insert(*id, (*index, *axis, count));
                continue;
            }
        };
        let name = graph[graph[*id].inputs[index]].name.clone();
        graph[*id].inputs[index] = graph.add_constant(name, tensor);
    }
    for (id, mut node) in model.graph.node_ids().zip(graph.take_nodes(0)) {
        if let Some(&(index, axis, count)) = resized.get(&id) {
            node.inputs[index] = with_size(model, &mut graph, node.inputs[index], axis, count)?;
        }
        graph.push(node);
    }
    // What the model declares of its inner values no longer holds.
    let inner = model.graph.nodes().iter().flat_map(|node| &node.outputs);
    inner
        .filter(|it| !model.graph.outputs.contains(it))
        .for_each(|&it| graph[it].ty = Default::default());
    graph.remove_dead_nodes();
    graph.remove_unused_values();
    Ok(graph)
}

/// A list of sizes with `count` at `axis`. The others stay as they are, so free ones stay free.
fn with_size(
    model: &Model,
    graph: &mut Graph,
    sizes: ValueId,
    axis: usize,
    count: usize,
) -> Result<ValueId> {
    let name = format!("{}_pruned", graph[sizes].name);
    let list = |graph: &mut Graph, numbers: Vec<i64>| {
        Tensor::new([numbers.len()], &numbers).map(|it| graph.add_constant(&*name, it))
    };
    if let Some(mut numbers) = graph.constant(sizes).map(elements::<i64>) {
        // A 0 or a -1 follows the operand by itself.
        if numbers[axis] > 0 {
            numbers[axis] = count as i64;
        }
        return list(graph, numbers);
    }
    let length = |value| model.shape(value).iter().product::<usize>();
    let producer = model.graph.producer(sizes).map(|id| &model.graph[id]);
    let pieces = match producer.filter(|node| &*node.op == "Concat") {
        Some(node) => {
            let (mut pieces, mut start) = (node.inputs.clone(), 0);
            for piece in &mut pieces {
                let own = start..start + length(*piece);
                start = own.end;
                if own.contains(&axis) {
                    *piece = with_size(model, graph, *piece, axis - own.start, count)?;
                }
            }
            pieces
        }
        None if length(sizes) == 1 => return list(graph, vec![count as i64]),
        None => {
            let mut pieces = vec![list(graph, vec![count as i64])?];
            for (place, others) in [(1, axis + 1..length(sizes)), (0, 0..axis)] {
                if !others.is_empty() {
                    let indices = list(graph, others.map(|at| at as i64).collect())?;
                    let name = format!("{name}_{place}");
                    pieces.insert(
                        place,
                        append(graph, &name, "Gather", &[sizes, indices], Attrs::new()),
                    );
                }
            }
            pieces
        }
    };
    Ok(append(graph, &name, "Concat", &pieces, Attrs::new().with("axis", 0i64)))
}

/// The model at its full size, in which no layer reads those channels. It computes what [`cut`]'s does.
pub fn mask(model: &Model, channels: &Channels, gone: &Gone) -> Result<Graph> {
    let mut graph = model.graph.clone();
    for (id, edit) in &channels.edits {
        if let Edit::Operand { index, along, consumes: true } = edit {
            let is_gone =
                |at: usize| channels.class(along.channels[at]).is_some_and(|it| gone.contains(&it));
            let weights = constant(&graph, graph[*id].inputs[*index]);
            let masked =
                map_slices(weights, along.axis, |at, weight| if is_gone(at) { 0. } else { weight });
            let masked = Tensor::new(weights.shape(), &masked)?;
            graph[*id].inputs[*index] = graph.add_constant("", masked);
        }
    }
    Ok(graph)
}

fn constant(graph: &Graph, value: ValueId) -> &Tensor {
    graph.constant(value).expect("only constants are sliced")
}
