//! Lowers operators to a [`Network`]. Apart from `builder`, `edge`, `layers`, `sizes` and `values`,
//! each file registers the rules of one family of operators. A rule's error is the reason for
//! declining.

mod activation;
mod attention;
mod binary;
mod builder;
mod convolution;
mod custom;
mod edge;
mod indexing;
mod layers;
mod matmul;
mod movement;
mod normalization;
mod pooling;
mod quantization;
mod ranking;
mod reduction;
mod sampling;
mod sizes;
mod unary;
mod values;

use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::sdk::{Group, Node, OpRule, Pattern, Region, Rules, Value};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Operator, Result, ensure};

use self::builder::{Builder, MAX_RANK, MAX_SIZE};
use self::edge::Edge;
use crate::network::{Network, Tensor};
use crate::nvinfer::DataType;
use crate::options::Precision;

/// The rules, and the option that they follow.
pub struct Lowerer {
    rules: Rules<Builder>,
    precision: Precision,
}

impl Lowerer {
    pub fn new(precision: Precision) -> Self {
        Self { rules: Rules::collect(), precision }
    }

    pub fn patterns(&self) -> Vec<Pattern> {
        self.rules.patterns()
    }

    /// Lowers a group on trial.
    pub fn check(&self, group: Group) -> Result<()> {
        let is_custom = Custom::is(group.root());
        if !is_custom {
            self.rules.check(group)?;
        }
        group
            .nodes()
            .flat_map(|node| node.inputs().chain(node.outputs()))
            .try_for_each(check_value)?;
        let (mut net, mut edge) = (Builder::new(self.precision), Edge::default());
        for input in group.inputs().filter(|input| !input.is_constant()) {
            edge.input(&net, input);
        }
        match is_custom {
            true => custom::lower(&net, group.root())?,
            false => self.rules.rehearse(&mut net, group)?,
        }
        net.finish().map(drop)
    }

    pub fn lower(&self, region: Region) -> Result<Network> {
        let (mut net, mut edge) = (Builder::new(self.precision), Edge::default());
        if region.free_sizes().is_some() {
            region.values().try_for_each(check_value)?;
        }
        let inputs = region.inputs().map(|input| edge.input(&net, input)).collect();
        for group in region.groups() {
            net.node(group.first().name());
            match Custom::is(group.root()) {
                true => custom::lower(&net, group.root())?,
                false => self.rules.generate_group(&mut net, group)?,
            }
        }
        let outputs = region.outputs().map(|output| edge.output(&net, output)).collect();
        let symbols = region.free_sizes().map(|free| free.symbols().clone()).unwrap_or_default();
        Ok(Network { inputs, outputs, symbols, ..net.finish()? })
    }
}

/// The rule for an operator with one result, which `lower` gives.
fn rule<O: Operator>(
    lower: impl Fn(&Builder, &O, Node) -> Result<Tensor> + Send + Sync + 'static,
) -> OpRule<Builder, O> {
    OpRule::new(move |net: &mut Builder, op: &O, node: Node| {
        net.set(node.output(0), lower(net, op, node)?);
        Ok(())
    })
}

/// The same for an operator whose attributes hold sizes, which `lower` must not take from the `O`.
fn sized_rule<O: Operator>(
    lower: impl Fn(&Builder, &O, Node) -> Result<Tensor> + Send + Sync + 'static,
) -> OpRule<Builder, O> {
    OpRule::sized(move |net: &mut Builder, op: &O, node: Node| {
        net.set(node.output(0), lower(net, op, node)?);
        Ok(())
    })
}

fn check_value(value: Value) -> Result<()> {
    let (dtype, shape) = (value.dtype(), value.sizes());
    let elements: Size = shape.iter().product();
    ensure!(DataType::of(dtype).is_some(), "TensorRT has no type {dtype}");
    ensure!(!value.is_empty(), "empty tensors are not supported, and one is {shape:?}");
    ensure!(value.rank() <= MAX_RANK, "{shape:?} has more than TensorRT's {MAX_RANK} axes");
    ensure!(elements.at_most(MAX_SIZE), "{shape:?} has more than {MAX_SIZE} elements");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The tests across plugins take the generators that they must cover from those tables.
    #[test]
    fn the_manual_lists_every_rule() {
        let manual = include_str!("../../../../docs/tensorrt.md");
        let table = manual.split("## Operators").nth(1).unwrap().split("\n## ").next().unwrap();
        let cells = table.lines().filter_map(|row| row.split('|').nth(1));
        let listed = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2).map(String::from));
        let rules = Rules::<Builder>::collect();
        let patterns = rules.patterns().into_iter().map(|it| format!("tensorrt.{}", it.name));
        let registered: BTreeSet<_> = rules.operators().map(String::from).chain(patterns).collect();
        assert_eq!(listed.collect::<BTreeSet<_>>(), registered);
    }
}
