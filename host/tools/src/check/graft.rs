//! Longer graphs, grown from a case with the nodes of other cases.

use fastrand::Rng;
use tenon_ir::{DType, Graph, Node, Origin, ValueId};
use tenon_ops::Builder;
use tenon_plugin_api::Operator;
use tenon_plugin_api::abi::{Operand, Pattern};
use tenon_plugin_api::ops::{Concat, Reshape};

use super::data::sample;
use super::draw::Dice;

/// What a new node's operand is.
#[derive(Clone, Copy, PartialEq)]
enum Stock {
    Value(ValueId),
    Input,
    Constant,
}

/// Appends a node like the first of `donor`. A new operand has the first shape that the node accepts:
/// one that broadcasts to the operand that is there, a square as wide as that, or the donor's own.
fn graft(graph: &mut Graph, donor: &Graph, stocks: &[Stock], dice: &mut Dice) -> Option<ValueId> {
    let (node, random) = (&donor.nodes()[0], &mut Rng::with_seed(graph.value_ids().len() as u64));
    let given =
        stocks.iter().find_map(|it| if let Stock::Value(id) = it { Some(*id) } else { None });
    let like = given.map(|value| graph.shape(value).to_vec());
    let fitted =
        like.iter().flat_map(|shape| [dice.broadcast(shape), vec![*shape.last().unwrap_or(&1); 2]]);
    let mut shapes = Vec::from_iter(fitted.map(Some).chain([None]));
    if node.inputs.len() > 2 {
        // Such an operand has a meaning of its own, as a bound or a scale does.
        shapes.insert(0, None);
        shapes.extend(like.iter().flat_map(|it| [it.last(), it.get(1)]).map(|it| Some(vec![*it?])));
    }
    shapes.into_iter().find_map(|shape| {
        let mut trial = graph.clone();
        let mut operand = |(index, &own): (usize, &ValueId)| {
            let stock = stocks.get(index).copied().unwrap_or(Stock::Constant);
            let name = format!("{}{}", donor[own].name, trial.value_ids().len());
            let ty = shape.clone().map_or(donor.ty(own).clone(), |it| donor.ty(own).with_shape(it));
            Some(match (stock, donor.constant(own)) {
                (Stock::Value(value), _) => value,
                (Stock::Input, _) if shape.is_some() || index == 0 => trial.add_input(name, ty),
                (_, Some(constant)) if shape.is_none() => {
                    trial.add_constant(name, constant.clone())
                }
                _ => trial.add_constant(&*name, sample(&name, &ty, random).ok()?),
            })
        };
        let operands =
            node.inputs.iter().enumerate().map(&mut operand).collect::<Option<Vec<_>>>()?;
        let result = append(&mut trial, node, &operands)?;
        *graph = trial;
        Some(result)
    })
}

fn append(graph: &mut Graph, node: &Node, operands: &[ValueId]) -> Option<ValueId> {
    let name = format!("n{}", graph.nodes().len());
    let mut builder = Builder::new(graph, Origin::new(node.op.clone(), &*name));
    let result = builder.apply_like(node, operands).ok()?[0];
    graph[result].name = name.into();
    Some(result)
}

/// The graph with its outputs taken away, and the first of them.
fn opened(mut graph: Graph) -> (Graph, ValueId) {
    graph.output_names.clear();
    let first = std::mem::take(&mut graph.outputs)[0];
    (graph, first)
}

fn new_operand(dice: &mut Dice) -> Stock {
    if dice.flag() { Stock::Input } else { Stock::Constant }
}

/// A graph that a pattern matches, from a case of its first node.
pub fn instance(
    first: Graph,
    pattern: &Pattern,
    donors: &[Graph],
    dice: &mut Dice,
) -> Option<Graph> {
    let (mut graph, result) = opened(first);
    let mut results = vec![result];
    for wanted in &pattern.nodes[1..] {
        let stock = |operand: &Operand| match operand.as_node() {
            Some(index) => Stock::Value(results[index]),
            None if *operand == Operand::CONSTANT => Stock::Constant,
            None => Stock::Input,
        };
        let mut stocks: Vec<_> = wanted.inputs.iter().map(stock).collect();
        let op = dice.one_of(&wanted.ops)?;
        let suited = Vec::from_iter(donors.iter().filter(|donor| **op == *donor.nodes()[0].op));
        let donor = *dice.one_of(&suited)?;
        let (node, other, is_swapped) = (&donor.nodes()[0], new_operand(dice), dice.flag());
        if node.inputs.len() == 2 && stocks.len() < 2 {
            stocks.resize(2, Stock::Input);
        }
        stocks.iter_mut().skip(1).filter(|it| **it == Stock::Input).for_each(|it| *it = other);
        if is_swapped && stocks.len() == 2 && tenon_ops::operator(node).ok()?.is_commutative() {
            stocks.reverse();
        }
        results.push(graft(&mut graph, donor, &stocks, dice)?);
    }
    graph.add_output("y", *results.last()?);
    Some(graph)
}

/// A case and a few nodes after it. Values may have several users, and inner ones be outputs too.
pub fn chain(first: Graph, donors: &[Graph], dice: &mut Dice) -> Option<Graph> {
    let (mut graph, result) = opened(first);
    let mut values = vec![result];
    for _ in 0..=dice.pick(4) {
        let (donor, last) = (dice.one_of(donors)?, Stock::Value(*values.last()?));
        let earlier = Stock::Value(*dice.one_of(&[&values[..], &graph.inputs].concat())?);
        let new = new_operand(dice);
        let stocks = [[last, new], [new, last], [last, earlier], [earlier, new]][dice.pick(4)];
        let stocks =
            if donor.nodes()[0].inputs.len() == 2 { stocks } else { [last, Stock::Constant] };
        values.extend(graft(&mut graph, donor, &stocks, dice));
    }
    closed(graph, &values, || dice.flag())
}

/// A case and up to ten nodes that read any earlier values: the donors', reshapes and joins. They tempt a
/// backend to reuse a buffer too early.
pub fn web(first: Graph, donors: &[Graph], dice: &mut Dice) -> Option<Graph> {
    let (mut graph, result) = opened(first);
    let (mut values, has_views, has_joins) = (vec![result], dice.flag(), dice.flag());
    for _ in 0..3 + dice.pick(8) {
        let any = *dice.one_of(&values)?;
        let a = if dice.flag() { any } else { *values.last()? };
        let alike =
            Vec::from_iter(values.iter().copied().filter(|&it| graph.ty(it) == graph.ty(a)));
        let (b, c) = (*dice.one_of(&alike)?, *dice.one_of(&alike)?);
        let shape = vec![1, graph.ty(a).elements()];
        values.extend(match dice.pick(5) {
            0 if has_views => append(&mut graph, &node_of(Reshape { shape }), &[a]),
            1 if has_joins => append(&mut graph, &node_of(Concat { axis: 0 }), &[a, b, c]),
            _ => {
                let donor = dice.one_of(donors)?;
                let other = if donor.nodes()[0].inputs.len() == 2 {
                    Stock::Value(b)
                } else {
                    Stock::Constant
                };
                graft(&mut graph, donor, &[Stock::Value(a), other], dice)
            }
        });
    }
    closed(graph, &values, || dice.pick(6) == 5)
}

fn node_of<O: Operator>(op: O) -> Node {
    Node { attrs: op.to_attrs(), ..Node::new(O::NAME, [], []) }
}

/// Makes outputs of the values that nothing uses, and of some others.
fn closed(
    mut graph: Graph,
    values: &[ValueId],
    mut is_shown: impl FnMut() -> bool,
) -> Option<Graph> {
    let uses = graph.use_counts();
    for &value in values.iter().filter(|&&value| uses[value] == 0 || is_shown()) {
        graph.add_output(graph[value].name.clone(), value);
    }
    (values.len() > 1).then_some(graph)
}

/// A case and a second node in its region that uses its weights too, or others of their shape. That
/// node is `second`'s, which has the same line, or a donor's.
pub fn twins(first: Graph, second: &Graph, donors: &[Graph], dice: &mut Dice) -> Option<Graph> {
    let (mut graph, result) = opened(first);
    let node = graph.nodes().last()?.clone();
    let is_weight =
        |&&value: &&ValueId| graph.constant(value).is_some_and(|it| it.dtype() == DType::F32);
    let weight = *node.inputs.iter().find(is_weight)?;
    let twin = match dice.pick(3) {
        2 => graft(
            &mut graph,
            dice.one_of(donors)?,
            &[Stock::Value(result), Stock::Value(weight)],
            dice,
        )?,
        way => {
            let mut operands = node.inputs.clone();
            if way == 1 {
                let other = sample("w", graph.ty(weight), &mut Rng::with_seed(9)).ok()?;
                let other = graph.add_constant(graph[weight].name.clone(), other);
                operands.iter_mut().filter(|it| **it == weight).for_each(|it| *it = other);
            }
            // Only nodes that feed each other are sure to share a region.
            let slot = operands.iter().position(|&it| graph.constant(it).is_none())?;
            (graph.ty(operands[slot]) == graph.ty(result)).then_some(())?;
            operands[slot] = result;
            append(&mut graph, second.nodes().last()?, &operands)?
        }
    };
    graph.add_output("y", twin);
    Some(graph)
}

/// Graphs with one node or one output less.
pub fn pruned(graph: &Graph) -> Vec<Graph> {
    let mut smaller = Vec::new();
    let with_outputs = |outputs: Vec<ValueId>| {
        let (mut graph, _) = opened(graph.clone());
        outputs.into_iter().for_each(|it| graph.add_output(graph[it].name.clone(), it));
        graph.remove_dead_nodes();
        graph
    };
    if let [_, .., last] = graph.nodes() {
        let earlier = graph.nodes().iter().filter(|node| node.outputs != last.outputs);
        smaller.extend(earlier.map(|node| with_outputs(node.outputs.clone())));
        let mut cut = graph.clone();
        let nodes = cut.take_nodes(0);
        if nodes[0].outputs.iter().all(|output| !cut.outputs.contains(output)) {
            for &output in &nodes[0].outputs {
                cut[output].def = tenon_ir::Def::Input;
                cut.inputs.push(output);
            }
            nodes.into_iter().skip(1).for_each(|node| _ = cut.push(node));
            smaller.push(cut);
        }
        if let [_, .., output] = graph.outputs[..] {
            smaller.push(with_outputs(vec![output]));
        }
    }
    for graph in &mut smaller {
        let uses = graph.use_counts();
        graph.inputs.retain(|&input| uses[input] > 0);
        graph.remove_unused_values();
    }
    smaller
}
