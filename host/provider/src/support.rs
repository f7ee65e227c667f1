//! Decides which nodes Tenon takes, by opening each as a model of its own.

use tenon_ir::{Dim, Type};
use tenon_manager::Registry;
use tenon_ops::{Determinacy, onnx_operator};
use tenon_passes::check_model;
use tenon_plugin_api::{Result, bail, ensure};

use crate::ort::{Graph, Node, Value, ValueInfo, api};
use crate::translate::Translator;

/// What free sizes are set to, to find the faults that do not depend on them.
const TRIAL_SIZES: [usize; 3] = [1, 32, 48];

/// The first release of ONNX Runtime that gives a subgraph the values which only its bodies read.
const PASSES_CAPTURES: u32 = 27;

/// Whether Tenon takes each of the graph's nodes. The log gets the reason for each that it leaves.
pub fn taken(graph: Graph, registry: &Registry) -> Result<Vec<bool>> {
    #[allow(unsafe_code)]
    // SAFETY: the graph owns its initialisers, and `check` keeps nothing that it imports.
    let lend = |value: &Value| unsafe { value.lend_bytes() };
    let translator = Translator::new(graph, registry, &lend)?;
    let is_taken = |node: Node| {
        if !node.provider()?.is_empty() {
            return Ok(false);
        }
        let Err(reason) = check(node, &translator) else { return Ok(true) };
        let (op, name) = (node.op()?, node.name()?);
        tracing::info!("Tenon leaves {op} `{name}` to ONNX Runtime: {reason}");
        Ok(false)
    };
    graph.nodes()?.into_iter().map(is_taken).collect()
}

fn check(node: Node, translator: &Translator) -> Result<()> {
    // Any of a node's values may come to lie on the boundary.
    if let Some(value) = first_non_tensor(node)? {
        bail!("`{}` is not known to be a tensor", value.name()?);
    }
    for value in node.captures()? {
        ensure!(
            api::release() >= PASSES_CAPTURES || value.is_constant()?,
            "a body reads `{}`, which takes ONNX Runtime 1.{PASSES_CAPTURES}",
            value.name()?
        );
    }
    check_bodies(node, translator)?;
    check_alone(node, translator)
}

fn first_non_tensor(node: Node<'_>) -> Result<Option<ValueInfo<'_>>> {
    for value in [node.reads()?, node.writes()?].concat() {
        if value.tensor()?.is_none() {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// Opening a model looks only into the bodies that are certain to run.
fn check_bodies(node: Node, translator: &Translator) -> Result<()> {
    for (_, body) in node.bodies()? {
        for inner in body.nodes()? {
            check_bodies(inner, translator)?;
            // A model cannot take or give a sequence, so importing the outer node is all that checks
            // those operators.
            if first_non_tensor(inner)?.is_none() {
                check_alone(inner, translator)?;
            }
        }
    }
    Ok(())
}

fn check_alone(node: Node, translator: &Translator) -> Result<()> {
    let mut model = translator.import(&[node], &node.writes()?)?;
    // Tenon repeats a seeded series in each run, where ONNX Runtime continues it.
    let mut operators = model.nodes().iter().filter_map(|node| onnx_operator(&node.op));
    ensure!(operators.all(|op| op.determinacy != Determinacy::Random), "it is random");
    tenon_ops::infer_types(&mut model)?;
    check_model(&model)?;
    if model.inputs.iter().all(|&input| model[input].ty.as_static().is_some()) {
        return Ok(());
    }
    // Only lowering finds an attribute that Tenon lacks, and it needs sizes. Made-up ones may not fit
    // the node, but an error about sizes shows them, and so differs between trials.
    let first = check_at(&model, TRIAL_SIZES[0]);
    let is_lasting =
        first.is_err() && TRIAL_SIZES[1..].iter().all(|&it| check_at(&model, it) == first);
    if is_lasting { first } else { Ok(()) }
}

/// Checks a model with one number for all its free sizes.
fn check_at(model: &tenon_ir::Graph, size: usize) -> Result<()> {
    let mut trial = model.clone();
    let fix = |dim| if let Dim::Free(_) = dim { Dim::Size(size) } else { dim };
    for &input in &model.inputs {
        if let Some((dtype, dims)) = model[input].ty.dtype().zip(model[input].ty.dims()) {
            trial[input].ty = Type::declared(dtype, Some(dims.into_iter().map(fix).collect()));
        }
    }
    Ok(check_model(&trial)?)
}
