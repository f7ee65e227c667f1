//! `use_qat`: converts single operators whose inputs are dequantised but whose result stays float,
//! as quantisation-aware training leaves them.

use tenon_ir::{Graph, Node, Origin, Table, ValueId};
use tenon_ops::{Builder, QuantRule, Quantized, Rewriting, Role, quant_rule};
use tenon_plugin_api::ops::{Add, DequantizeLinear};
use tenon_plugin_api::{Result, bail};

use super::boundary::{dequantized, is_float, plain, require_usable, substitute};
use super::notes::give_up;
use crate::PassContext;

/// Where a float value comes from.
#[derive(Clone, Default)]
enum Source {
    /// No dequantise.
    #[default]
    Float,
    /// A dequantise, or an operator that has been converted.
    Dequantized(Quantized),
    /// A dequantise, through this float operator.
    Through(Origin),
}

/// The second part of `fake-quant-to-integer`.
pub fn rewrite_operators(graph: &mut Graph, cx: &PassContext) -> crate::Result<()> {
    let mut sources = Table::<ValueId, Source>::default();
    let mut replacements = Vec::new();
    for node in graph.take_nodes(0) {
        graph.push(node.clone());
        if node.is::<DequantizeLinear>() {
            sources[node.outputs[0]] =
                dequantized(graph, &node).map_or(Source::Float, Source::Dequantized);
            continue;
        }
        let converted = match covering_rule(graph, &node, &sources) {
            Some(rule) => convert(graph, &node, rule, &sources),
            None => Ok(None),
        };
        let converted =
            converted.or_else(|it| give_up(cx, &node.origin, it.message()).map(|()| None))?;
        match converted.filter(|_| cx.allow_rewrite("use-qat", &node.origin)) {
            Some(results) => {
                for (&old, new) in node.outputs.iter().zip(results) {
                    let real = new.dequantize(&mut Builder::new(graph, node.origin.clone()))?;
                    replacements.push((old, real));
                    sources[old] = Source::Dequantized(new);
                }
            }
            None if node.inputs.iter().any(|&input| !matches!(sources[input], Source::Float)) => {
                for &output in node.outputs.iter().filter(|&&output| is_float(graph, output)) {
                    sources[output] = Source::Through(node.origin.clone());
                }
            }
            None => {}
        }
    }
    substitute(graph, replacements.into_iter());
    Ok(())
}

/// The rule of an operator whose result has a type that follows from its operands'.
fn covering_rule(
    graph: &Graph,
    node: &Node,
    sources: &Table<ValueId, Source>,
) -> Option<&'static QuantRule> {
    let is_constant = |&input: &ValueId| match &sources[input] {
        Source::Dequantized(x) => graph.constant(x.value).is_some(),
        _ => graph.constant(input).is_some(),
    };
    let adds_bias = node.is::<Add>() && node.inputs.iter().any(is_constant);
    quant_rule(node).filter(|rule| rule.role != Role::Computes || adds_bias)
}

/// The converted results, or `None` if the node does not work on dequantised tensors.
fn convert(
    graph: &mut Graph,
    node: &Node,
    rule: &QuantRule,
    sources: &Table<ValueId, Source>,
) -> Result<Option<Vec<Quantized>>> {
    let (mut operands, mut is_quantized) = (Vec::new(), false);
    for &input in &node.inputs {
        operands.push(match &sources[input] {
            Source::Dequantized(x) => x.clone(),
            Source::Through(float) => {
                bail!("its input comes from a dequantise through the float operator {float}")
            }
            Source::Float if is_float(graph, input) && graph.constant(input).is_none() => {
                return Ok(None);
            }
            Source::Float => plain(graph, input),
        });
        is_quantized |= matches!(sources[input], Source::Dequantized(_));
    }
    if !is_quantized {
        return Ok(None);
    }
    require_usable(graph, node)?;
    let builder = Builder::new(graph, node.origin.clone());
    (rule.rewrite)(&mut Rewriting::alone(builder, node, operands)).map(Some)
}
