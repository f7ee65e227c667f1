//! Rewrites whole subgraphs, passing affine types forward from their dequantises.
//!
//! Each node's replacement is built right after it. Only when all of a subgraph's rules have
//! succeeded are its users moved over; whichever version is left unused is then dropped.

use std::collections::BTreeMap;

use tenon_ir::{Graph, Id, Node, NodeId, Origin, Table, ValueId};
use tenon_ops::{Builder, Quantized, Rewriting, Role, quant_rule};
use tenon_plugin_api::ops::{DequantizeLinear, Div, Mul, QuantizeLinear};
use tenon_plugin_api::{Result, error};

use super::boundary::{affine_type, dequantized, is_float, plain, substitute};
use super::notes::{TO_INTEGER, give_up};
use super::subgraphs::Subgraphs;
use super::table::{Chain, may_be_tabled, number};
use crate::PassContext;

/// The main part of `fake-quant-to-integer`.
pub fn rewrite_subgraphs(graph: &mut Graph, cx: &PassContext) -> crate::Result<()> {
    let subgraphs = Subgraphs::find(graph, cx)?;
    let (ids, uses) = (graph.node_ids(), graph.use_counts());
    let nodes = graph.take_nodes(0);
    let (held, chained, replacements) = Default::default();
    let mut rewriter = Rewriter { graph, subgraphs: &subgraphs, uses, held, chained, replacements };
    let mut failures = BTreeMap::<usize, Option<(Origin, String)>>::new();
    for (id, node) in ids.zip(nodes) {
        rewriter.graph.push(node.clone());
        if node.is::<DequantizeLinear>() {
            rewriter.held[node.outputs[0]] = dequantized(rewriter.graph, &node).ok();
        }
        let Some(subgraph) = subgraphs.of[id].filter(|it| !failures.contains_key(&it.index()))
        else {
            continue;
        };
        if let Err(error) = rewriter.rewrite(&node, subgraph) {
            failures.insert(subgraph.index(), Some((node.origin, error.to_string())));
        } else if subgraph == id && !cx.allow_rewrite(TO_INTEGER, &node.origin) {
            failures.insert(subgraph.index(), None);
        }
    }
    failures.values().flatten().try_for_each(|(node, reason)| give_up(cx, node, reason))?;
    let done = rewriter.replacements.into_iter().filter(|it| !failures.contains_key(&it.0.index()));
    substitute(graph, done.map(|(_, old, new)| (old, new)));
    Ok(())
}

struct Rewriter<'a> {
    graph: &'a mut Graph,
    subgraphs: &'a Subgraphs,
    uses: Table<ValueId, usize>,
    /// The integers that stand for a float value.
    held: Table<ValueId, Option<Quantized>>,
    /// The 8-bit tensor that a value is an elementwise function of. Its table is made on demand.
    chained: Table<ValueId, Option<ValueId>>,
    /// Each subgraph, a value that is used outside it, and the value that replaces that.
    replacements: Vec<(NodeId, ValueId, ValueId)>,
}

impl Rewriter<'_> {
    fn rewrite(&mut self, node: &Node, subgraph: NodeId) -> Result<()> {
        if node.is::<QuantizeLinear>() {
            let stored = self.close(node)?;
            self.replacements.push((subgraph, node.outputs[0], stored));
            return Ok(());
        }
        match self.table_source(node) {
            None => self.apply_rule(node)?,
            Some(source) if !self.derive(node) => self.chained[node.outputs[0]] = Some(source),
            Some(_) => {}
        }
        for &output in &node.outputs {
            if !is_float(self.graph, output) {
                let indices = self.operand(output)?.value;
                self.replacements.push((subgraph, output, indices));
            } else if self.subgraphs.escapes[output] {
                let real = self.operand(output)?.dequantize(&mut self.builder(node))?;
                self.replacements.push((subgraph, output, real));
            }
        }
        Ok(())
    }

    /// The stored result of a closing quantise, whose name passes to the node that computes it.
    fn close(&mut self, node: &Node) -> Result<ValueId> {
        let (x, ty) = (self.operand(node.inputs[0])?, affine_type(self.graph, node)?);
        let stored = x.convert(&mut self.builder(node), &ty)?.value;
        let is_new = stored == x.value && self.graph[stored].name.is_empty();
        if let Some(heir) = self.graph.producer(stored).filter(|_| is_new) {
            self.graph[heir].origin.names.extend_from_slice(&node.origin.names);
        }
        Ok(stored)
    }

    fn apply_rule(&mut self, node: &Node) -> Result<()> {
        let rule = quant_rule(node).ok_or_else(|| {
            error!("{} has no rule, and a table needs one operand that is 8-bit already", node.op)
        })?;
        let operands = node.inputs.iter().map(|&input| self.operand(input));
        let operands = operands.collect::<Result<_>>()?;
        let used = node.outputs.iter().filter(|&&output| self.uses[output] > 0);
        let closing = self.subgraphs.closing_of(used);
        let results =
            (rule.rewrite)(&mut Rewriting::new(self.builder(node), node, operands, closing))?;
        node.outputs.iter().zip(results).for_each(|(&old, new)| self.held[old] = Some(new));
        Ok(())
    }

    /// Tries to do without a table, for a function that selects or only changes the scale.
    fn derive(&mut self, node: &Node) -> bool {
        if node.inputs.iter().any(|&input| self.chained[input].is_some()) {
            return false;
        }
        if let Some(scaled) = self.rescaled(node) {
            self.held[node.outputs[0]] = Some(scaled);
            return true;
        }
        quant_rule(node).is_some_and(|rule| rule.role == Role::Selects)
            && self.apply_rule(node).is_ok()
    }

    /// The product or quotient of a tensor and a positive number, which is the same integers.
    fn rescaled(&self, node: &Node) -> Option<Quantized> {
        let &[a, b] = &node.inputs[..] else { return None };
        let number = |value| number(self.graph, &self.held, value).map(f64::from);
        let (x, factor) = match (number(a), number(b)) {
            (_, Some(divisor)) if node.is::<Div>() => (a, divisor.recip()),
            (_, Some(factor)) if node.is::<Mul>() => (a, factor),
            (Some(factor), _) if node.is::<Mul>() => (b, factor),
            _ => return None,
        };
        let Quantized { value, ty } = self.held[x].as_ref()?;
        Some(Quantized { value: *value, ty: ty.scaled(factor)? })
    }

    /// The one 8-bit tensor that an elementwise node depends on, if all else that it reads is numbers.
    fn table_source(&self, node: &Node) -> Option<ValueId> {
        may_be_tabled(self.graph, node).then_some(())?;
        let tensors =
            node.inputs.iter().filter(|&&it| number(self.graph, &self.held, it).is_none());
        let mut sources = tensors.map(|&input| {
            // A table holds the function's value for every byte, so any scale will do.
            let is_uniform = |x: &&Quantized| x.ty.is_byte() && x.ty.axis.is_none();
            let bytes = self.held[input].as_ref().filter(is_uniform);
            self.chained[input].or(bytes.map(|it| it.value))
        });
        let source = sources.next()??;
        let keeps_shape = self.graph.sizes(source) == self.graph.sizes(node.outputs[0]);
        (keeps_shape && sources.all(|other| other == Some(source))).then_some(source)
    }

    fn operand(&mut self, value: ValueId) -> Result<Quantized> {
        if let (None, Some(source)) = (&self.held[value], self.chained[value]) {
            let chain = Chain { source, held: &self.held, chained: &self.chained };
            let table = chain.append(self.graph, value, self.subgraphs.closing[value].as_ref())?;
            self.held[value] = Some(table);
        }
        Ok(self.held[value].clone().unwrap_or_else(|| plain(self.graph, value)))
    }

    fn builder(&mut self, node: &Node) -> Builder<'_> {
        Builder::new(self.graph, node.origin.clone())
    }
}
