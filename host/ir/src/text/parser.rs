//! Reads the text form.

use rustc_hash::FxHashMap;

use super::scanner::{ParseError, Result, Scanner};
use super::{VERSION, implied_captures, literal};
use crate::{Attr, Body, DType, Def, Dim, Graph, Layout, MAX_NESTING, Name, Node, Origin, Tensor};
use crate::{Type, ValueId};

/// The graph that `text` describes. A value whose type is left out has [`Type::Unknown`], and a
/// node with no origin is named after its first result. Operators are not checked.
pub fn parse(text: &str) -> std::result::Result<Graph, ParseError> {
    let s = &mut Scanner::new(text);
    if !version_keyword(s) {
        return Err(s.expected(format_args!("`tenon {VERSION}`")));
    }
    let start = *s;
    let version: u32 = s.number("a version")?;
    if version != VERSION {
        return Err(start.error(format!("this is version {version}; Tenon reads {VERSION}")));
    }
    s.skip_lines();
    if !s.keyword("graph") {
        return Err(s.expected("`graph`"));
    }
    let (graph, _) = Scope::new(None, 0).graph(s)?;
    s.skip_lines();
    if s.peek().is_some() { Err(s.expected("the end of the text")) } else { Ok(graph) }
}

/// Reads a tensor that is written as `f32[2] = [1, 2]`.
pub fn parse_tensor(text: &str) -> std::result::Result<Tensor, ParseError> {
    let s = &mut Scanner::new(text);
    let Type::Static(ty) = value_type(s)? else {
        return Err(s.expected("a type such as `f32[2]`"));
    };
    s.expect("=")?;
    let tensor = literal::parse_tensor(s, &ty)?;
    if s.peek().is_some() { Err(s.expected("the tensor's end")) } else { Ok(tensor) }
}

pub(super) fn version_keyword(s: &mut Scanner) -> bool {
    s.keyword("tenon")
}

/// How the text refers to a value: its name, and a number where that is empty or taken.
#[derive(PartialEq, Eq, Hash)]
struct Label(Name, Option<u64>);

/// A value on the left of `=` or among a graph's inputs.
struct Declaration<'a> {
    place: Scanner<'a>,
    /// `None` for `_`, which nothing can refer to.
    label: Option<Label>,
    ty: Type,
    layout: Layout,
}

/// One graph as it is read. It sees no value of the graphs around it.
struct Scope {
    graph: Graph,
    values: FxHashMap<Label, ValueId>,
    depth: usize,
}

impl Scope {
    fn new(opset: Option<u32>, depth: usize) -> Self {
        Self {
            graph: opset.map_or_else(Graph::normal, Graph::general),
            values: FxHashMap::default(),
            depth,
        }
    }

    /// Reads from `(` to `}`. Also gives the number of inputs after a `|`, if there is one.
    fn graph(mut self, s: &mut Scanner) -> Result<(Graph, Option<usize>)> {
        let captures = self.inputs(s)?;
        if s.keyword("opset") {
            self.graph.opset = Some(s.number("an opset")?);
        } else if s.keyword("normal") {
            self.graph.opset = None;
        }
        s.expect("{")?;
        s.skip_lines();
        while !s.keyword("return") {
            if matches!(s.peek(), None | Some('}')) {
                return Err(s.expected("`return`"));
            }
            self.statement(s)?;
            if !s.eat("\n") && !s.eat(";") {
                return Err(s.expected("the end of the line"));
            }
            s.skip_lines();
        }
        s.list("}", |s| self.output(s))?;
        Ok((self.graph, captures))
    }

    fn inputs(&mut self, s: &mut Scanner) -> Result<Option<usize>> {
        s.expect("(")?;
        let mut own = None;
        s.list(")", |s| {
            if self.depth > 0 && own.is_none() && s.eat("|") {
                own = Some(self.graph.inputs.len());
            }
            let input = self.define(declaration(s)?)?;
            self.graph[input].def = Def::Input;
            self.graph.inputs.push(input);
            Ok(())
        })?;
        Ok(own.map(|own| self.graph.inputs.len() - own))
    }

    fn output(&mut self, s: &mut Scanner) -> Result<()> {
        let value = self.reference(s)?;
        let name = match s.keyword("as") {
            true => s.name("the output's name")?.into(),
            false => self.graph[value].name.clone(),
        };
        self.graph.add_output(name, value);
        Ok(())
    }

    fn statement(&mut self, s: &mut Scanner) -> Result<()> {
        let results = if s.peek() == Some('=') { Vec::new() } else { s.series(declaration)? };
        s.expect("=")?;
        if s.sees_name_before("(") {
            return self.node(s, results);
        }
        let Ok([result @ Declaration { ty: Type::Static(_), .. }]) = <[_; 1]>::try_from(results)
        else {
            return Err(s.expected("`Operator(…)`, or a constant after `name: f32[…] =`"));
        };
        let value = self.define(result)?;
        self.graph[value].def = Def::Constant(literal::parse_tensor(s, self.graph.ty(value))?);
        Ok(())
    }

    fn node(&mut self, s: &mut Scanner, results: Vec<Declaration>) -> Result<()> {
        let mut node = Node::new(&s.name("an operator")?, [], []);
        s.expect("(")?;
        s.list(")", |s| self.argument(s, &mut node))?;
        for result in results {
            node.outputs.push(self.define(result)?);
        }
        if s.keyword("from") {
            origin(s, &mut node.origin)?;
        } else {
            let first = node.outputs.first().map(|&first| self.graph[first].name.clone());
            node.origin.names.extend(first.filter(|name| !name.is_empty()));
        }
        while s.sees_name_before("(") {
            node.bodies.push(self.body(s, &node.op)?);
        }
        self.graph.push(node);
        Ok(())
    }

    fn argument(&mut self, s: &mut Scanner, node: &mut Node) -> Result<()> {
        let start = *s;
        if s.sees_name_before("=") {
            let name = s.name("an attribute")?;
            s.expect("=")?;
            if matches!(node.attrs.get::<Attr>(&name), Ok(Some(_))) {
                return Err(start.error(format!("attribute `{name}` is given twice")));
            }
            node.attrs.insert(&name, literal::parse_attr(s)?);
        } else if s.keyword("_") {
            node.inputs.push(self.graph.add_value("", Type::Unknown));
        } else {
            node.inputs.push(self.reference(s)?);
        }
        Ok(())
    }

    fn body(&self, s: &mut Scanner, op: &str) -> Result<Body> {
        if self.depth == MAX_NESTING {
            return Err(s.error(format!("graphs are nested more than {MAX_NESTING} deep")));
        }
        let name = s.name("a body")?.into();
        let (graph, captures) = Self::new(self.graph.opset, self.depth + 1).graph(s)?;
        let captures = captures.unwrap_or(implied_captures(op, graph.inputs.len()));
        Ok(Body { name, captures, graph })
    }

    fn reference(&self, s: &mut Scanner) -> Result<ValueId> {
        let start = *s;
        let label = label(s)?;
        let unknown = || start.error(format!("`{label}` is not defined above, in this graph"));
        self.values.get(&label).copied().ok_or_else(unknown)
    }

    fn define(&mut self, Declaration { place, label, ty, layout }: Declaration) -> Result<ValueId> {
        let name = label.as_ref().map_or_else(Name::default, |label| label.0.clone());
        let value = self.graph.add_value(name, ty);
        self.graph[value].layout = layout;
        if let Some(label) = label {
            if self.values.contains_key(&label) {
                return Err(place.error(format!("`{label}` is defined twice")));
            }
            self.values.insert(label, value);
        }
        Ok(value)
    }
}

fn declaration<'a>(s: &mut Scanner<'a>) -> Result<Declaration<'a>> {
    let place = *s;
    let label = if s.keyword("_") { None } else { Some(label(s)?) };
    let ty = if s.eat(":") { value_type(s)? } else { Type::Unknown };
    let layout = if s.keyword("layout") { layout(s)? } else { Layout::plain() };
    Ok(Declaration { place, label, ty, layout })
}

fn label(s: &mut Scanner) -> Result<Label> {
    let name = if s.peek() == Some('%') { String::new() } else { s.name("a value")? };
    let number = s.eat("%").then(|| s.number("a number")).transpose()?;
    Ok(Label(name.into(), number))
}

fn value_type(s: &mut Scanner) -> Result<Type> {
    if s.eat("?") {
        return Ok(Type::Unknown);
    }
    let start = *s;
    let dtype = DType::from_name(s.atom()).ok_or_else(|| start.expected("an element type"))?;
    let dims = s.eat("[").then(|| s.list("]", dim)).transpose()?;
    Ok(Type::declared(dtype, dims))
}

fn dim(s: &mut Scanner) -> Result<Dim> {
    match s.peek() {
        Some('0'..='9') => s.number("a size").map(Dim::Size),
        _ if s.eat("?") => Ok(Dim::Free(Name::default())),
        _ => Ok(Dim::Free(s.name("a size, its name or `?`")?.into())),
    }
}

fn layout(s: &mut Scanner) -> Result<Layout> {
    let start = *s;
    s.expect("[")?;
    let order = s.list("]", |s| s.number("an axis"))?;
    let layout = Layout::new(&order);
    if order.len() > crate::MAX_RANK || !layout.fits(order.len()) {
        return Err(start.error("a layout lists each axis once"));
    }
    Ok(layout)
}

/// Reads `a, b` or `Op(a, b)`.
fn origin(s: &mut Scanner, origin: &mut Origin) -> Result<()> {
    let name = |s: &mut Scanner| s.name("a node's name").map(Name::from);
    if s.sees_name_before("(") {
        origin.op = name(s)?;
        s.expect("(")?;
        origin.names = s.list(")", name)?;
    } else {
        origin.names = s.series(name)?;
    }
    Ok(())
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)?;
        self.1.map_or(Ok(()), |number| write!(f, "%{number}"))
    }
}
