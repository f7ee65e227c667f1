//! Reads and changes a sequence between stages. No tensor is copied and no plan is made, so a loop
//! can do this in every turn, however long the sequence grows.

use tenon_ir::{Node, Tensor};
use tenon_ops::{Item, Sequence, elements};
use tenon_passes::signature::Known;
use tenon_plugin_api::{Result, bail, ensure};

type Value = Item<Known>;

/// What an operator gives for a sequence and its other operands.
type Access = fn(&Sequence<Known>, &[Value]) -> Result<Value>;

fn access(node: &Node) -> Option<Access> {
    Some(match &*node.op {
        "Identity" => same,
        "SequenceLength" => length,
        "SequenceAt" => at,
        "SequenceInsert" => insert,
        "SequenceErase" => erase,
        _ => return None,
    })
}

/// Whether [`run`] takes this node, if its first operand is a sequence.
pub fn takes(node: &Node) -> bool {
    access(node).is_some()
}

/// The node's result, if it is one that this module takes.
pub fn run(node: &Node, inputs: &[Value]) -> Option<Result<Value>> {
    let (Item::Sequence(sequence), others) = inputs.split_first()? else { return None };
    let access = access(node)?;
    let given = others.iter().rposition(|it| !matches!(it, Item::None)).map_or(0, |last| last + 1);
    let result = node.attrs.allow_only(&[]).and_then(|()| {
        ensure!(node.outputs.len() <= 1, "{} outputs are too many", node.outputs.len());
        access(sequence, &others[..given])
    });
    Some(result.map_err(|error| error.context(&node.origin)))
}

fn same(sequence: &Sequence<Known>, others: &[Value]) -> Result<Value> {
    ensure!(others.is_empty(), "it takes one input");
    Ok(Item::Sequence(sequence.clone()))
}

fn length(sequence: &Sequence<Known>, others: &[Value]) -> Result<Value> {
    ensure!(others.is_empty(), "it takes one input");
    Ok(Item::Tensor(Known::data(&Tensor::scalar(sequence.len() as i64))))
}

fn at(sequence: &Sequence<Known>, others: &[Value]) -> Result<Value> {
    let [Item::Tensor(given)] = others else { bail!("it takes a sequence and a position") };
    let Known { tensor, constant } = sequence.at(position(given)?)?.clone();
    // A stage is planned for each constant that it reads, and a position may change in every turn.
    Ok(Item::Tensor(Known { tensor, constant: constant && given.constant }))
}

fn insert(sequence: &Sequence<Known>, others: &[Value]) -> Result<Value> {
    let [Item::Tensor(element), rest @ ..] = others else { bail!("input 1 must be a tensor") };
    let (own, new) = (sequence.at(0).unwrap_or(element).tensor.dtype(), element.tensor.dtype());
    ensure!(own == new, "a sequence of {own} cannot hold {new}");
    sequence.with(element.clone(), optional_position(rest)?).map(Item::Sequence)
}

fn erase(sequence: &Sequence<Known>, others: &[Value]) -> Result<Value> {
    sequence.without(optional_position(others)?).map(Item::Sequence)
}

fn optional_position(last: &[Value]) -> Result<Option<i64>> {
    match last {
        [] => Ok(None),
        [Item::Tensor(given)] => position(given).map(Some),
        _ => bail!("its last input must be one position"),
    }
}

fn position(Known { tensor, .. }: &Known) -> Result<i64> {
    let ty = tensor.ty();
    ensure!(ty.dtype.is_integer() && ty.elements() == 1, "the position is {ty}, not one integer");
    Ok(elements(&tensor.aligned()?)[0])
}
