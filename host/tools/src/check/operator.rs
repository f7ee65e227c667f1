//! Runs a custom operator on every use that it accepts, and compares it with its decomposition,
//! with itself in other layouts, and with what its manifest says of it.

use std::sync::Arc;

use fastrand::Rng;
use tenon_ir::{Attrs, Graph, Layout, Node, Origin, Tensor, TensorType};
use tenon_manager::{CallError, Instance, Operator, Services};
use tenon_ops::{AnyOp, Arrangement, Builder, CustomRule, Definition, View, ViewMut};
use tenon_ops::{arrange, evaluate_graph, permute};
use tenon_plugin_api::kernel::Port;
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{Result, ensure, error};

use super::data::{agree, sample};
use super::findings::Conformance;
use super::uses::{guesses, settings, typings};

pub fn check(operator: &Operator, found: &mut Conformance) {
    let spec = operator.spec();
    let name = spec.declaration.qualified_name();
    let given = spec.examples.iter().map(|it| (it.shapes.clone(), it.attributes.clone(), true));
    let guesses = guesses(&spec.declaration);
    let guessed = settings(spec)
        .into_iter()
        .flat_map(|attrs| guesses.iter().map(move |shapes| (shapes.clone(), attrs.clone(), false)));
    let (claimed, mut refusal, services) = (found.claimed, None, Services::new(2));
    for (shapes, attrs, is_example) in given.chain(guessed) {
        for types in typings(&spec.declaration, &shapes) {
            let mut graph = Graph::normal();
            let outcome = match accept(operator, &attrs, &types) {
                Err(error) if !is_example && !error.is_crash() => {
                    found.declined += 1;
                    refusal.get_or_insert(error);
                    continue;
                }
                Err(error) => Err(error!("on {types:?} with {attrs:?}: {error}")),
                Ok((instance, operands)) => build(&mut graph, &instance, &attrs, &operands)
                    .and_then(|()| examine(&instance, &graph, &operands, &services)),
            };
            found.claimed += 1;
            if let Err(problem) = outcome {
                let graph = Some(&graph).filter(|graph| !graph.outputs.is_empty());
                // Its other faults are likely to be this one again.
                return found.blame(problem.context(&name), graph);
            }
        }
    }
    if let Some(refusal) = refusal.filter(|_| found.claimed == claimed) {
        let advice = "give it `examples` in the manifest";
        found.blame(format!("{name} accepts none of the guesses ({refusal}): {advice}"), None);
    } else if spec.decomposition.is_none() {
        found
            .gaps
            .push(format!("{name} has no decomposition, so it was only compared with itself"));
    }
}

/// The operator with these attributes and some operands of these types, if it accepts them.
fn accept(
    operator: &Operator,
    attrs: &Attrs,
    types: &[TensorType],
) -> Result<(Instance, Vec<Tensor>), CallError> {
    let (ports, random) = (&operator.spec().declaration.inputs, &mut Rng::with_seed(0));
    let (mut operands, mut arrangement) = (Vec::new(), Arrangement::default());
    for (position, ty) in types.iter().enumerate() {
        let decides_shape = Port::at(ports, position).traits.decides_shape;
        let range = if ty.dtype.is_float() {
            "x"
        } else if decides_shape {
            "p"
        } else {
            "i"
        };
        operands.push(sample(range, ty, random)?);
        arrangement.contents.extend(decides_shape.then(|| (position, operands[position].clone())));
    }
    let instance = operator.with(attrs)?.arranged(arrangement)?;
    instance.infer_outputs(&Vec::from_iter(types))?;
    Ok((instance, operands))
}

/// Makes `graph` one node of the operator.
fn build(graph: &mut Graph, instance: &Instance, attrs: &Attrs, operands: &[Tensor]) -> Result<()> {
    let (spec, declaration) = (instance.operator().spec(), &instance.operator().spec().declaration);
    let mut node =
        Node { attrs: spec.complete(attrs), ..Node::new(&declaration.qualified_name(), [], []) };
    arrange(&mut node, instance, instance.arrangement().clone())?;
    let input =
        |(index, it): (usize, &Tensor)| graph.add_input(format!("x{index}"), it.ty().clone());
    let inputs: Vec<_> = operands.iter().enumerate().map(input).collect();
    let origin = Origin::new(node.op.clone(), &*declaration.name);
    let results = Builder::new(graph, origin).apply_like(&node, &inputs)?;
    for (port, result) in declaration.outputs.iter().zip(results) {
        graph[result].name = port.name.as_str().into();
        graph.add_output(&*port.name, result);
    }
    Ok(())
}

fn examine(
    instance: &Instance,
    graph: &Graph,
    inputs: &[Tensor],
    services: &Arc<Services>,
) -> Result<()> {
    let outputs = evaluate_graph(graph, inputs)?;
    let oracle = "in another run: it may use memory that it has not written";
    agree(&outputs, &evaluate_graph(graph, inputs)?, oracle)?;

    let mut parts = graph.clone();
    let node = parts.take_nodes(0).remove(0);
    let mut builder = Builder::new(&mut parts, node.origin);
    if let Some(results) = instance.decomposition(&mut builder, &node.inputs)? {
        parts.outputs = results;
        agree(&outputs, &evaluate_graph(&parts, inputs)?, "by its decomposition")?;
    }

    let reversed = |rank| Layout::new(&Vec::from_iter((0..rank).rev()));
    let offers: [&dyn Fn(usize) -> Layout; 3] =
        [&|_| Layout::plain(), &Layout::channels_last, &reversed];
    offers
        .into_iter()
        .try_for_each(|offer| in_layouts(instance, inputs, &outputs, offer, services))?;
    match instance.operator().spec().quantization {
        Some(rule) => obeys(rule, graph, inputs, &outputs),
        None => Ok(()),
    }
}

/// Runs the kernel on several threads, in the layouts that it chooses when its inputs come in those of `offer`.
fn in_layouts(
    instance: &Instance,
    inputs: &[Tensor],
    expected: &[Tensor],
    offer: &dyn Fn(usize) -> Layout,
    services: &Arc<Services>,
) -> Result<()> {
    let offered = inputs.iter().map(|it| Instance::spec(it.ty(), &offer(it.shape().len())));
    let plain = expected.iter().map(|it| Instance::spec(it.ty(), &Layout::plain()));
    let mut specs: Vec<_> = offered.chain(plain).collect();
    let layouts = instance.layouts(&specs[..inputs.len()], &specs[inputs.len()..])?;
    let instance = instance.for_runs(&vec![None; inputs.len()], Some(services.clone()))?;
    specs.iter_mut().zip(&layouts).for_each(|(spec, layout)| spec.layout = layout.clone());
    let lay_out = |(it, layout): (&Tensor, &Layout)| permute(it, &layout.order(it.shape().len()));
    let tensors = inputs.iter().chain(expected).zip(&layouts).map(lay_out);
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let (inputs, expected) = tensors.split_at(inputs.len());
    let zeros = expected.iter().map(|tensor| Tensor::zeros(tensor.ty().clone()));
    let mut outputs = zeros.collect::<Result<Vec<_>>>()?;
    let views = outputs.iter_mut().zip(expected).map(|(output, like)| ViewMut {
        ty: like.ty(),
        bytes: output.bytes_mut().expect("a new tensor is not shared"),
    });
    let (read, written) = specs.split_at(inputs.len());
    let mut scratch = Buffer::zeroed(instance.scratch_bytes(read, written)?)?;
    let inputs: Vec<_> = inputs.iter().map(View::new).collect();
    let ran = instance.run_views(&specs, &inputs, &mut Vec::from_iter(views), &mut scratch);
    ran.and_then(|()| agree(&outputs, expected, "when all is row-major, on one thread"))
        .map_err(|error| error.context(format_args!("in the layouts {layouts:?}")))
}

/// Checks the manifest's `quantization`.
fn obeys(rule: CustomRule, graph: &Graph, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let elements =
        |it: &Tensor| it.bytes().chunks(it.dtype().size()).map(Vec::from).collect::<Vec<_>>();
    match rule {
        CustomRule::Elementwise => {
            let backwards = |tensors: &[Tensor]| {
                let reverse = |it: &Tensor| {
                    let bytes: Vec<_> = elements(it).into_iter().rev().flatten().collect();
                    Tensor::from_bytes(it.ty().clone(), &bytes)
                };
                tensors.iter().map(reverse).collect::<Result<Vec<_>>>()
            };
            let moved = backwards(&evaluate_graph(graph, &backwards(inputs)?)?)?;
            agree(outputs, &moved, "when the elements are given backwards")
                .map_err(|why| error!("its `quantization` is `elementwise`, but {why}"))
        }
        CustomRule::Selects => {
            let given: Vec<_> = inputs.iter().flat_map(elements).collect();
            let floats = outputs.iter().filter(|output| output.dtype().is_float());
            let is_given = floats.flat_map(elements).all(|element| given.contains(&element));
            ensure!(is_given, "its `quantization` is `selects`, but it makes numbers of its own");
            Ok(())
        }
    }
}
