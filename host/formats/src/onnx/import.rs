//! Turns a decoded ONNX model into a graph in general form.

use std::path::PathBuf;

use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Graph, MAX_NESTING, Name, Node, Origin, Tensor, Type, ValueId};
use tenon_plugin_api::{Result, bail, ensure, error};

use super::external::{ExternalData, Location};
use super::functions::{Functions, Survey, qualified_name};
use super::scope::{Argument, Level, Levels, Place, Scope};
use super::support::{CONTROL_FLOW, is_built_in};
use super::{Catalog, attributes, bind, metadata, narrow_gather, order, proto, tensors, types};
use crate::disk::Access;
use crate::metadata::Metadata;
use crate::{Interface, foreign};

/// Protocol Buffers' own limit on a message. Larger models keep their weights in external data.
pub(super) const MAX_FILE_BYTES: usize = i32::MAX as usize;

/// How much inlining may add to a model: each node counts its bytes and [`NODE_BYTES`].
const MAX_INLINED_BYTES: usize = 1 << 30;
const NODE_BYTES: usize = 1 << 10;

/// Before this version of the format, every initialiser had to be listed among the inputs.
pub(super) const FIRST_OVERRIDABLE_VERSION: i64 = 4;

/// What an ONNX file holds.
pub struct Imported {
    /// Its graph, whose constants refer to the file's bytes and to its external data.
    pub graph: Graph,
    /// What it says about itself.
    pub metadata: Metadata,
    /// What it declares besides.
    pub interface: Interface,
    /// The files that hold its external data, relative to its folder.
    pub external_data: Vec<PathBuf>,
}

/// Imports the bytes of a model. Only one that has a `location` can have external data.
pub fn import(
    bytes: Bytes,
    location: Option<(Location, Access)>,
    catalog: &dyn Catalog,
) -> Result<Imported> {
    import_model(&decode(bytes)?, location, catalog)
}

/// Imports a model that was put together in memory.
pub fn import_decoded(model: &proto::Model, catalog: &dyn Catalog) -> Result<Graph> {
    Ok(import_model(model, None, catalog)?.graph)
}

fn import_model(
    model: &proto::Model,
    location: Option<(Location, Access)>,
    catalog: &dyn Catalog,
) -> Result<Imported> {
    let graph = graph_of(model)?;
    let interface = interface(graph, model.ir_version);
    let functions = Functions::new(model)?;
    let mut importer = Importer {
        survey: functions.survey(model, graph, catalog)?,
        functions,
        external: ExternalData::new(location),
        levels: Levels::default(),
        given_names: FxHashSet::default(),
        open_calls: 0,
        inlined_bytes: 0,
    };
    let mut graph = importer.graph(graph, Scope::default())?.graph;
    bind(&mut graph, catalog)?;
    let external_data = importer.external.into_locations();
    Ok(Imported { graph, metadata: metadata::read(model), interface, external_data })
}

pub(super) fn graph_of(model: &proto::Model) -> Result<&proto::Graph> {
    model.graph.as_ref().ok_or_else(|| error!("is not an ONNX model: it has no graph"))
}

fn interface(graph: &proto::Graph, ir_version: i64) -> Interface {
    let mut interface = Interface::default();
    let stored = FxHashSet::from_iter(graph.initializers.iter().map(|tensor| &tensor.name));
    for input in graph.inputs.iter().filter(|_| ir_version >= FIRST_OVERRIDABLE_VERSION) {
        if stored.contains(&input.name)
            && let Ok(ty) = types::declared(input)
        {
            interface.overridable.push((input.name.clone(), ty));
        }
    }
    for port in graph.inputs.iter().chain(&graph.outputs) {
        let shape = types::tensor_of(port).and_then(|tensor| tensor.shape.as_ref());
        let dims = shape.into_iter().flat_map(|shape| shape.dims.iter().enumerate());
        let marked = dims.filter(|(_, dim)| dim.symbol == "?");
        interface.question_marks.extend(marked.map(|(axis, _)| (port.name.clone(), axis)));
    }
    interface
}

/// Fails for a file that is too large to be ONNX.
pub(crate) fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_FILE_BYTES as u64, "is not an ONNX model: those end at 2 GiB");
    Ok(())
}

pub(super) fn decode(bytes: Bytes) -> Result<proto::Model> {
    foreign::refuse(&bytes)?;
    check_size(bytes.len() as u64)?;
    proto::Model::decode(bytes).map_err(|error| match error.to_string() {
        cause if cause.contains("recursion limit") => {
            error!("graphs are nested more than {MAX_NESTING} deep")
        }
        cause => error!("is cut short, or is not an ONNX model ({cause})"),
    })
}

struct Importer<'m> {
    functions: Functions<'m>,
    survey: Survey<'m>,
    external: ExternalData<'m>,
    levels: Levels,
    /// The names that were made up for nodes.
    given_names: FxHashSet<Name>,
    open_calls: usize,
    inlined_bytes: usize,
}

/// What a node's outputs stand for.
type Results = Vec<Option<Place>>;

impl Importer<'_> {
    fn graph<'a>(&mut self, graph: &'a proto::Graph, mut scope: Scope<'a>) -> Result<Level> {
        ensure!(
            self.levels.depth() <= MAX_NESTING,
            "graphs are nested more than {MAX_NESTING} deep"
        );
        self.levels.open(self.survey.opset);
        self.initializers(graph, &mut scope)?;
        // An input that has an initialiser is a constant.
        let inputs: Vec<_> =
            graph.inputs.iter().filter(|input| !scope.defines(&input.name)).collect();
        for input in inputs {
            let ty = self.declared("input", input)?;
            let value = self.levels.graph().add_input(scope.qualify(&input.name), ty);
            scope.define(&input.name, Some(self.levels.place(value)))?;
        }
        self.nodes(&graph.nodes, &mut scope)?;
        graph.outputs.iter().try_for_each(|output| self.output(output, &scope))?;
        Ok(self.levels.close())
    }

    fn initializers<'a>(&mut self, graph: &'a proto::Graph, scope: &mut Scope<'a>) -> Result<()> {
        let dense = graph.initializers.iter().map(|tensor| (tensor, None));
        let sparse = graph.sparse_initializers.iter().map(|sparse| (&sparse.values, Some(sparse)));
        for (stored, sparse) in dense.chain(sparse) {
            let name = &stored.name;
            let tensor = match sparse {
                None => tensors::dense(stored, &mut self.external),
                Some(sparse) => tensors::sparse(sparse, &mut self.external),
            };
            let tensor =
                tensor.map_err(|error| error.context(format_args!("initialiser `{name}`")))?;
            scope.define(name, Some(self.constant(scope.qualify(name), tensor, Some(stored))))?;
        }
        Ok(())
    }

    fn constant(&mut self, name: Name, tensor: Tensor, stored: Option<&proto::Tensor>) -> Place {
        let value = self.levels.graph().add_constant(name, tensor);
        let mut place = self.levels.place(value);
        let code = stored.map(|stored| stored.data_type);
        place.widened_from = code.filter(|&code| tensors::packing(code).is_some());
        place
    }

    /// Only a body may take and give what is not a tensor.
    fn declared(&self, role: &str, info: &proto::ValueInfo) -> Result<Type> {
        match types::declared(info) {
            Err(_) if self.levels.depth() > 1 => Ok(Type::Unknown),
            ty => ty.map_err(|error| error.context(format_args!("{role} `{}`", info.name))),
        }
    }

    fn output(&mut self, output: &proto::ValueInfo, scope: &Scope) -> Result<()> {
        let ty = self.declared("output", output).map_err(|error| {
            match types::holds_strings(output) {
                true => error!("{error}; a classifier can be trained on integer labels"),
                false => error,
            }
        })?;
        let value =
            self.operand(&output.name, scope, false).map_err(|error| error.context("output"))?;
        let graph = self.levels.graph();
        ensure!(scope.find(&output.name)?.is_some(), "output `{}` is left out", output.name);
        if graph.producer(value).is_some() {
            graph[value].ty = ty;
        }
        graph.add_output(output.name.as_str(), value);
        Ok(())
    }

    fn operand(&mut self, name: &str, scope: &Scope, may_be_widened: bool) -> Result<ValueId> {
        match scope.find(name)? {
            None => Ok(self.levels.graph().add_value("", Type::Unknown)),
            Some(Place { widened_from: Some(code), .. }) if !may_be_widened => {
                bail!(
                    "`{name}`: {}, except by DequantizeLinear, GatherBlockQuantized and Cast",
                    types::unsupported(code)
                )
            }
            Some(place) => Ok(self.levels.reach(place)),
        }
    }

    fn nodes<'a>(&mut self, nodes: &'a [proto::Node], scope: &mut Scope<'a>) -> Result<()> {
        for node in order::sorted(nodes)? {
            let origin = Origin::new(node.op.as_str(), self.node_name(node, scope));
            let define = |results: Results, scope: &mut Scope<'a>| {
                let mut outputs = node.outputs.iter().zip(results);
                outputs.try_for_each(|(name, place)| scope.define(name, place))
            };
            (self.node(node, &origin, scope).and_then(|results| define(results, scope)))
                .map_err(|error| error.context(format_args!("{} `{}`", node.op, node.label())))?;
        }
        Ok(())
    }

    /// The model's name for a node, or else one that no other node has.
    fn node_name(&mut self, node: &proto::Node, scope: &Scope) -> Name {
        let label = scope.qualify(node.label());
        let mut name = label.clone();
        let mut number = self.given_names.len();
        while node.name.is_empty()
            && (self.survey.node_names.contains(&*name) || !self.given_names.insert(name.clone()))
        {
            name = format!("{label}_{number}").into();
            number += 1;
        }
        name
    }

    fn node(&mut self, node: &proto::Node, origin: &Origin, scope: &Scope) -> Result<Results> {
        let arguments = scope.resolve(&node.attributes)?;
        if self.open_calls > 0 {
            let attributes = arguments.iter().map(|(_, argument)| argument.attribute.encoded_len());
            let names = origin.name().len() * (1 + node.outputs.len());
            self.inlined_bytes +=
                NODE_BYTES + names + node.encoded_len() + attributes.sum::<usize>();
            let within = self.inlined_bytes <= MAX_INLINED_BYTES;
            ensure!(within, "inlining functions adds more than a million nodes or 1 GiB");
        }
        match self.functions.callee(node) {
            Some(function) => self.call(node, origin, function, arguments, scope),
            None if node.op == "Constant" && is_built_in(node) => {
                let ([(name, Argument { attribute, .. })], [], [output]) =
                    (&arguments[..], &node.inputs[..], &node.outputs[..])
                else {
                    bail!("must have one attribute, one output and no input");
                };
                let tensor = attributes::constant(name, attribute, &mut self.external)?;
                let stored = attribute.tensor.as_deref();
                Ok(vec![Some(self.constant(scope.qualify(output), tensor, stored))])
            }
            None => self.operator(node, origin, arguments, scope),
        }
    }

    fn operator(
        &mut self,
        stored: &proto::Node,
        origin: &Origin,
        arguments: Vec<(&str, Argument)>,
        scope: &Scope,
    ) -> Result<Results> {
        let op = &*qualified_name(stored);
        let mut node = Node { origin: origin.clone(), ..Node::new(op, [], []) };
        let table = stored.inputs.first().filter(|_| op == narrow_gather::OP);
        let table = table.map(|name| scope.find(name)).transpose()?.flatten();
        let is_narrow_gather = table.is_some_and(|place| place.widened_from.is_some());
        for (index, name) in stored.inputs.iter().enumerate() {
            let is_exact = matches!((op, index), ("DequantizeLinear", 0 | 2) | ("Cast", 0))
                || (is_narrow_gather && [0, 3].contains(&index));
            node.inputs.push(self.operand(name, scope, is_exact)?);
        }
        let mut bodies = Vec::new();
        for (name, Argument { attribute, scope }) in arguments {
            match (&attribute.graph, &attribute.tensor) {
                _ if attributes::is_ignored(op, name) => {}
                (Some(graph), _) if CONTROL_FLOW.contains(&op) => {
                    bodies.push((name, self.graph(graph, Scope::of_body(scope))?));
                }
                (_, Some(tensor)) if (op, name) == ("ConstantOfShape", "value") => {
                    types::dtype(tensor.data_type)?;
                    let tensor = tensors::dense(tensor, &mut self.external)?;
                    node.inputs.push(self.levels.graph().add_constant("", tensor));
                }
                (_, Some(tensor)) if node.op.contains("::") => {
                    types::dtype(tensor.data_type)?;
                    let tensor = tensors::dense(tensor, &mut self.external)?;
                    node.attrs
                        .insert(name, tenon_ir::Attr::Text(tenon_ir::text::tensor_text(&tensor)));
                }
                _ => node.attrs.insert(name, attributes::plain(name, attribute)?),
            }
        }
        let captures;
        (node.bodies, captures) = self.levels.share_captures(bodies);
        node.inputs.extend(captures);
        let graph = self.levels.graph();
        let outputs = listed_outputs(stored).iter();
        node.outputs =
            outputs.map(|name| graph.add_value(scope.qualify(name), Type::Unknown)).collect();
        let results = node.outputs.iter().map(|&output| Some(self.levels.place(output))).collect();
        match is_narrow_gather {
            true => narrow_gather::push(self.levels.graph(), node)?,
            false => _ = self.levels.graph().push(node),
        }
        Ok(results)
    }

    fn call(
        &mut self,
        node: &proto::Node,
        origin: &Origin,
        function: &proto::Function,
        given: Vec<(&str, Argument)>,
        caller: &Scope,
    ) -> Result<Results> {
        ensure!(
            self.open_calls < MAX_NESTING,
            "functions call each other more than {MAX_NESTING} deep"
        );
        let (inputs, outputs) = (function.inputs.len(), function.outputs.len());
        ensure!(node.inputs.len() <= inputs, "its function takes only {inputs} inputs");
        ensure!(node.outputs.len() <= outputs, "its function gives only {outputs} outputs");
        let nowhere = Scope::default();
        let default = |attribute| Argument { attribute, scope: &nowhere };
        let mut arguments: FxHashMap<_, _> =
            function.defaults.iter().map(|a| (a.name.as_str(), default(a))).collect();
        for (name, argument) in given {
            let has_default = arguments.insert(name, argument).is_some();
            let is_known = has_default || function.attributes.iter().any(|known| known == name);
            ensure!(is_known, "attribute `{name}` is not understood");
        }
        let prefix = format!("{}/", origin.name());
        let mut scope = Scope::of_call(&prefix, &arguments);
        for (index, input) in function.inputs.iter().enumerate() {
            scope.define(
                input,
                node.inputs.get(index).map_or(Ok(None), |name| caller.find(name))?,
            )?;
        }
        self.open_calls += 1;
        self.nodes(&function.nodes, &mut scope)?;
        self.open_calls -= 1;
        function.outputs.iter().map(|output| scope.find(output)).collect()
    }
}

/// A node's outputs without those that are left out at the end, unless their number has a meaning.
fn listed_outputs(node: &proto::Node) -> &[String] {
    if node.op == "Split" || CONTROL_FLOW.contains(&&*node.op) {
        return &node.outputs;
    }
    let last = node.outputs.iter().rposition(|name| !name.is_empty());
    &node.outputs[..last.map_or(0, |last| last + 1)]
}
