//! Longer graphs, grown from the nodes of single cases: one for each pattern, and random ones.

use fastrand::Rng;
use tenon_ir::{Graph, Node, Origin, TensorType, ValueId};
use tenon_ops::Builder;
use tenon_plugin_api::abi::{Operand, Pattern};

use super::data::sample;

/// The first node of a case, with the graph that gives its operands' types.
pub type Donor<'a> = (&'a Graph, &'a Node);

/// What a new node's operand is.
#[derive(Clone, Copy)]
enum Stock {
    Value(ValueId),
    Input,
    Constant,
}

/// Appends a node like the donor's, with the first shapes for its new operands that it accepts.
fn graft(graph: &mut Graph, donor: Donor, stocks: &[Stock], random: &mut Rng) -> Option<ValueId> {
    let (from, node) = donor;
    let given =
        stocks.iter().find_map(|it| if let Stock::Value(id) = it { Some(*id) } else { None });
    let like = given.map(|value| graph.ty(value).clone());
    // A new operand has the shape of the one that is there, or one number for each channel or for
    // each column, or one in all; or else the donor's.
    let fitted = like.iter().flat_map(|TensorType { shape, .. }| {
        let channels = shape.iter().skip(1).enumerate().map(|(at, &n)| if at == 0 { n } else { 1 });
        let columns = shape.last().copied().into_iter().collect();
        [shape.clone(), channels.collect(), columns, Vec::new()].map(Some)
    });
    let mut shapes: Vec<_> = fitted.collect();
    random.shuffle(&mut shapes);
    shapes.into_iter().chain([None]).find_map(|shape| {
        let mut trial = graph.clone();
        let mut operand = |(index, &own): (usize, &ValueId)| {
            let stock = stocks.get(index).copied().unwrap_or(Stock::Constant);
            let name = format!("{}{}", from[own].name, trial.value_ids().len());
            let ty = shape.clone().map_or(from.ty(own).clone(), |it| from.ty(own).with_shape(it));
            Some(match (stock, from.constant(own)) {
                (Stock::Value(value), _) => value,
                (_, Some(constant)) => trial.add_constant(name, constant.clone()),
                (Stock::Input, _) => trial.add_input(name, ty),
                (Stock::Constant, _) => {
                    let value = tenon_ir::Value { ty: ty.into(), ..from[own].clone() };
                    trial.add_constant(name, sample(&value, random).ok()?)
                }
            })
        };
        let operands =
            node.inputs.iter().enumerate().map(&mut operand).collect::<Option<Vec<_>>>()?;
        let name = format!("n{}", trial.nodes().len());
        let mut builder = Builder::new(&mut trial, Origin::new(node.op.clone(), &*name));
        let result = builder.apply_like(node, &operands).ok()?[0];
        trial[result].name = name.into();
        *graph = trial;
        Some(result)
    })
}

/// A graph that a pattern matches, with a random choice wherever the pattern leaves one.
pub fn instance(pattern: &Pattern, donors: &[Donor], random: &mut Rng) -> Option<Graph> {
    let (mut graph, mut results) = (Graph::normal(), Vec::new());
    for wanted in &pattern.nodes {
        let stock = |operand: &Operand| match operand.as_node() {
            Some(index) => Stock::Value(results[index]),
            None if *operand == Operand::CONSTANT => Stock::Constant,
            None => [Stock::Input, Stock::Constant][random.usize(..2)],
        };
        let mut stocks: Vec<_> = wanted.inputs.iter().map(stock).collect();
        if !stocks.iter().any(|stock| matches!(stock, Stock::Value(_)))
            && wanted.inputs.first() != Some(&Operand::CONSTANT)
        {
            stocks.splice(..stocks.len().min(1), [Stock::Input]);
        }
        let suits = |(_, node): &&Donor| wanted.ops.iter().any(|op| **op == *node.op);
        let mut choices: Vec<_> = donors.iter().filter(suits).collect();
        random.shuffle(&mut choices);
        results.push(choices.into_iter().find_map(|&it| graft(&mut graph, it, &stocks, random))?);
    }
    graph.add_output("y", *results.last()?);
    Some(graph)
}

/// A few nodes in which values have several users, and inner ones are outputs too.
pub fn tangle(donors: &[Donor], random: &mut Rng) -> Option<Graph> {
    let mut graph = Graph::normal();
    let first = graft(&mut graph, *random.choice(donors)?, &[Stock::Input], random)?;
    let mut values = vec![graph.inputs[0], first];
    for _ in 0..4 {
        let mut earlier = || Stock::Value(values[random.usize(..values.len())]);
        let (stocks, donor) = ([earlier(), earlier()], *random.choice(donors)?);
        let result = graft(&mut graph, donor, &stocks, random);
        values.extend(result.or_else(|| graft(&mut graph, donor, &stocks[..1], random)));
    }
    let uses = graph.use_counts();
    for &value in values[1..].iter().filter(|&&value| uses[value] == 0 || random.u8(..3) == 0) {
        graph.add_output(graph[value].name.clone(), value);
    }
    Some(graph)
}
