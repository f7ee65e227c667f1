//! A group of ONNX Runtime's nodes as a session of Tenon's, which runs on ONNX Runtime's tensors.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;
use tenon_formats::disk::map_copy;
use tenon_ir::{Tensor, TensorType, Type};
use tenon_manager::{Registry, lend_pool};
use tenon_plugin_api::{Result, error};
use tenon_runtime::{Error, Session, SessionOptions, check_dimension, check_ranges};

use crate::ort::{Graph, KernelContext, Node, Value};
use crate::translate::Translator;

pub struct Subgraph {
    /// Its outputs are in the order of those of ONNX Runtime's node.
    session: Session,
    /// Where each of the session's inputs is among those of ONNX Runtime's node.
    positions: Vec<usize>,
}

/// Opens each graph, which comes with the node that ONNX Runtime replaces it by.
pub fn open(
    parts: &[(Graph, Node)],
    model_inputs: &FxHashSet<String>,
    registry: &Registry,
    options: &SessionOptions,
) -> Result<Vec<Subgraph>> {
    let import = |&(graph, fused): &(Graph, Node)| import(graph, fused, model_inputs, registry);
    let models = parts.iter().map(import).collect::<Result<Vec<_>>>()?;
    let options = share_options(options, &models)?;
    let open = |((model, options), (_, fused)): ((tenon_ir::Graph, _), &(_, Node))| {
        let (nodes, name) = (model.nodes().len(), fused.name()?);
        tracing::info!("Tenon runs {nodes} nodes as `{name}`");
        let session = Session::new(model, options)?;
        let given = fused.reads()?.into_iter().map(|it| it.name()).collect::<Result<Vec<_>>>()?;
        let position = |(name, _)| {
            given
                .iter()
                .position(|it| it == name)
                .ok_or_else(|| error!("ONNX Runtime does not pass `{name}`"))
        };
        Ok(Subgraph { positions: session.inputs().map(position).collect::<Result<_>>()?, session })
    };
    models.into_iter().zip(options).zip(parts).map(open).collect()
}

fn import(
    graph: Graph,
    fused: Node,
    model_inputs: &FxHashSet<String>,
    registry: &Registry,
) -> Result<tenon_ir::Graph> {
    let copy = |value: &Value| Ok(map_copy(value.bytes()?));
    let mut model =
        Translator::new(graph, registry, &copy)?.import(&graph.nodes()?, &fused.writes()?)?;
    // ONNX Runtime holds only the model's own inputs to their declared shapes.
    for input in model.inputs.clone() {
        let input = &mut model[input];
        if let Some(dtype) = input.ty.dtype().filter(|_| !model_inputs.contains(&*input.name)) {
            input.ty = Type::declared(dtype, None);
        }
    }
    Ok(model)
}

/// The options of each subgraph, which has the rules and ranges that name something in it. One that
/// fits none is an error.
fn share_options(all: &SessionOptions, models: &[tenon_ir::Graph]) -> Result<Vec<SessionOptions>> {
    if let [model] = models {
        check_ranges(model, &all.passes.ranges)?;
        return Ok(vec![all.clone()]);
    }
    if let Some(rule) =
        all.policy.rules.iter().find(|rule| !models.iter().any(|it| rule.matches_graph(it)))
    {
        return Err(Error::IdleRule(rule.to_string()).into());
    }
    for name in all.passes.ranges.keys() {
        models.iter().map(|model| check_dimension(model, name)).reduce(Result::or).transpose()?;
    }
    let own = |model| {
        let mut options = all.clone();
        options.policy.rules.retain(|rule| rule.matches_graph(model));
        options.passes.ranges.retain(|name, _| check_dimension(model, name).is_ok());
        check_ranges(model, &options.passes.ranges)?;
        Ok(options)
    };
    models.iter().map(own).collect()
}

impl Subgraph {
    pub fn run(&self, context: &KernelContext) -> Result<()> {
        let inputs = self.session.inputs().zip(&self.positions);
        let inputs = inputs.map(|((name, _), &position)| Ok((name, context.input(position)?)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;

        let failure = OnceCell::new();
        let pool = |count, body: &(dyn Fn(usize) + Sync)| {
            if let Err(error) = context.parallel_for(count, body) {
                failure.get_or_init(|| error);
            }
        };
        let allocate = |index, ty: &TensorType| Ok(context.output(index, ty)?);
        let results = lend_pool(&pool, || self.session.run_allocating(&inputs, &allocate))?;
        failure.into_inner().map_or_else(|| deliver(results, context), Err)
    }
}

/// Copies the results that were not computed where ONNX Runtime wants them, such as constants.
fn deliver(results: Vec<(String, Tensor)>, context: &KernelContext) -> Result<()> {
    let mut copies = Vec::new();
    for (index, (name, result)) in results.into_iter().enumerate() {
        let output = context.output(index, result.ty());
        let output = output.map_err(|error| error.context(format_args!("output `{name}`")))?;
        if output.location() != result.location() {
            // The result may be an input, whose memory the caller has bound to an output too.
            copies.push((output, result.detached()?));
        }
    }
    for (mut output, result) in copies {
        output.bytes_mut().expect("it is new and writable").copy_from_slice(result.bytes());
    }
    Ok(())
}
