//! Writes the text form.

use std::fmt::{self, Formatter};

use rustc_hash::FxHashSet;

use super::literal::{write_attr, write_list, write_series, write_tensor};
use super::scanner::Word;
use super::{VERSION, implied_captures};
use crate::{Def, Dim, Graph, Node, Table, Type, ValueId};

/// Writes the text form, which [`parse`](super::parse) reads back.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write_file(f, self, false)
    }
}

/// The text form with `...` in place of each large constant: for a terminal, not for parsing.
pub fn abridged(graph: &Graph) -> impl fmt::Display {
    fmt::from_fn(|f| write_file(f, graph, true))
}

fn write_file(f: &mut Formatter, graph: &Graph, abridge: bool) -> fmt::Result {
    write!(f, "tenon {VERSION}\ngraph")?;
    Printer::new(graph, abridge, 0).graph(f, None, 0)?;
    writeln!(f)
}

struct Printer<'a> {
    graph: &'a Graph,
    abridge: bool,
    depth: usize,
    labels: Table<ValueId, Option<String>>,
    taken: FxHashSet<&'a str>,
    numbered: usize,
}

impl<'a> Printer<'a> {
    fn new(graph: &'a Graph, abridge: bool, depth: usize) -> Self {
        let (labels, taken) = Default::default();
        Self { graph, abridge, depth, labels, taken, numbered: 0 }
    }

    /// Writes from `(` to `}`, with a `|` before the last `marked` inputs.
    fn graph(&mut self, f: &mut Formatter, outer_opset: Option<u32>, marked: usize) -> fmt::Result {
        let graph = self.graph;
        f.write_str("(")?;
        for (index, &input) in graph.inputs.iter().enumerate() {
            f.write_str(if index > 0 { ", " } else { "" })?;
            f.write_str(if index + marked == graph.inputs.len() { "| " } else { "" })?;
            self.declare(f, input)?;
        }
        match graph.opset {
            _ if graph.opset == outer_opset => writeln!(f, ") {{")?,
            Some(opset) => writeln!(f, ") opset {opset} {{")?,
            None => writeln!(f, ") normal {{")?,
        }
        graph.nodes().iter().try_for_each(|node| self.node(f, node))?;
        self.constants(f, &graph.outputs)?;
        indent(f, self.depth + 1)?;
        f.write_str("return")?;
        for (index, (&output, name)) in graph.outputs.iter().zip(&graph.output_names).enumerate() {
            write!(f, "{}{}", if index > 0 { ", " } else { " " }, self.label(output))?;
            if *name != graph[output].name {
                write!(f, " as {}", Word(name))?;
            }
        }
        writeln!(f)?;
        indent(f, self.depth)?;
        f.write_str("}")
    }

    /// Defines those of `values` that are constants and have not been seen.
    fn constants(&mut self, f: &mut Formatter, values: &[ValueId]) -> fmt::Result {
        for &value in values {
            if let (Some(tensor), None) = (self.graph.constant(value), &self.labels[value]) {
                indent(f, self.depth + 1)?;
                self.declare(f, value)?;
                f.write_str(" = ")?;
                write_tensor(f, tensor, self.abridge)?;
                writeln!(f)?;
            }
        }
        Ok(())
    }

    fn node(&mut self, f: &mut Formatter, node: &Node) -> fmt::Result {
        self.constants(f, &node.inputs)?;
        indent(f, self.depth + 1)?;
        for (index, &output) in node.outputs.iter().enumerate() {
            f.write_str(if index > 0 { ", " } else { "" })?;
            self.declare(f, output)?;
        }
        write!(f, " = {}(", Word(&node.op))?;
        let operands: Vec<_> = node.inputs.iter().map(|&v| self.label(v).to_owned()).collect();
        write_series(f, &operands)?;
        for (index, (name, attr)) in node.attrs.iter().enumerate() {
            write!(f, "{}{}=", if index + operands.len() > 0 { ", " } else { "" }, Word(name))?;
            write_attr(f, name, attr)?;
        }
        for (index, (name, sizes)) in node.free_attrs.iter().enumerate() {
            let is_first = index + operands.len() == 0 && node.attrs.is_empty();
            write!(f, "{}{name}={sizes:?}", if is_first { "" } else { ", " })?;
        }
        f.write_str(")")?;
        self.origin(f, node)?;
        for body in &node.bodies {
            let implied = implied_captures(&node.op, body.graph.inputs.len());
            let marked = if body.captures == implied { 0 } else { body.captures };
            write!(f, " {}", Word(&body.name))?;
            let mut printer = Printer::new(&body.graph, self.abridge, self.depth + 1);
            printer.graph(f, self.graph.opset, marked)?;
        }
        writeln!(f)
    }

    fn origin(&self, f: &mut Formatter, node: &Node) -> fmt::Result {
        let names = &node.origin.names;
        let words = names.iter().map(|name| Word(name));
        let implied = node.outputs.first().map(|&first| &self.graph[first].name);
        if node.origin.op != node.op && !node.origin.op.is_empty() {
            write!(f, " from {}(", Word(&node.origin.op))?;
            write_series(f, words)?;
            f.write_str(")")?;
        } else if !names.is_empty() && !names.iter().eq(implied) {
            f.write_str(" from ")?;
            write_series(f, words)?;
        }
        Ok(())
    }

    fn declare(&mut self, f: &mut Formatter, id: ValueId) -> fmt::Result {
        let value = &self.graph[id];
        f.write_str(self.label(id))?;
        if value.ty != Type::Unknown {
            write_type(f, &value.ty)?;
        }
        if !value.layout.is_plain() {
            f.write_str(" layout ")?;
            write_list(f, value.layout.order(0))?;
        }
        Ok(())
    }

    /// A value's name, with a number where that is empty or taken.
    fn label(&mut self, id: ValueId) -> &str {
        let value = &self.graph[id];
        self.labels[id].get_or_insert_with(|| {
            let mut number = || {
                self.numbered += 1;
                self.numbered
            };
            match &*value.name {
                _ if matches!(value.def, Def::Absent) => "_".into(),
                "" => format!("%{}", number()),
                name if self.taken.insert(name) => Word(name).to_string(),
                name => format!("{}%{}", Word(name), number()),
            }
        })
    }
}

fn write_type(f: &mut Formatter, ty: &Type) -> fmt::Result {
    let Type::Partial(dtype, Some(dims)) = ty else { return write!(f, ": {ty}") };
    let dims = dims.iter().map(|dim| match dim {
        Dim::Free(name) if !name.is_empty() => Word(name).to_string(),
        _ => dim.to_string(),
    });
    write!(f, ": {dtype}")?;
    write_list(f, dims)
}

fn indent(f: &mut Formatter, depth: usize) -> fmt::Result {
    write!(f, "{:1$}", "", 2 * depth)
}
