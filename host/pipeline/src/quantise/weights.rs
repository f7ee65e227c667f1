//! The mode `weights`, in which matrices are stored in blocks and activations stay floats.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_formats::{NamedTensors, onnx};
use tenon_ir::{NodeId, ValueId};
use tenon_plugin_api::{Result, ensure};
use tenon_runtime::Progress;

use super::blocks::{BLOCK_SIZES, Blocks, Feedback, Moments};
use super::edges::constant;
use super::encoding::{Encoding, FLOAT};
use super::search::{Candidate, Spared, spare};
use super::{tables, write};
use crate::config::{Form, Quantise};
use crate::model::{Edge, Model, slices};
use crate::sharing::{are_equal, is_tied};
use crate::tool::{Bench, Decided};
use crate::watch::watch;

const BLOCK_SIZE: usize = 32;

/// A table with fewer rows, or under this part of the largest, keeps 8 bits. Like that of positions,
/// it reaches every sample and saves little.
const LEAST_TABLE_ROWS: usize = 1024;
const LEAST_TABLE_PART: usize = 8;

/// The most memory for the moments of inputs. A larger model takes several passes over the samples.
const MOMENT_BYTES: usize = 2 << 30;

/// Weights that are stored once in blocks, for all the layers and lookups that read them.
struct Matrix {
    value: ValueId,
    /// The axis along which its filters lie. Blocks lie along the other.
    filter_axis: usize,
    nbits: i32,
    edges: Vec<Edge>,
    /// What its layers multiply it by.
    inputs: Vec<ValueId>,
}

impl Matrix {
    fn depth(&self, model: &Model) -> usize {
        model.shape(self.value)[1 - self.filter_axis]
    }

    /// The node that stands for it in a search.
    fn node(&self) -> NodeId {
        self.edges[0].consumer.expect("weights have a consumer")
    }
}

/// All that the mode may quantise.
pub fn edges(model: &Model) -> Vec<Edge> {
    model.layers().map(|layer| layer.weights).chain(model.embeddings()).collect()
}

fn block_size(table: &Quantise) -> usize {
    table.block_size.unwrap_or(BLOCK_SIZE)
}

fn form(table: &Quantise, model: &Model) -> Form {
    let has_extensions = model.graph.nodes().iter().any(|it| it.op.starts_with("com.microsoft::"));
    table.form.unwrap_or(if has_extensions { Form::OnnxRuntime } else { Form::Standard })
}

/// The weights that can be stored in blocks.
fn matrices(table: &Quantise, model: &Model) -> Result<Vec<Matrix>> {
    let usual = table.nbits.unwrap_or(if table.search.is_some() { 4 } else { 8 });
    let size = |edge: Edge| model.elements(edge.value);
    let least_size = model.embeddings().map(size).max().unwrap_or(0) / LEAST_TABLE_PART;
    let mut matrices = Vec::<Matrix>::new();
    for edge in edges(model) {
        let (nbits, layer) = (table.own_nbits(model, edge).unwrap_or(usual), model.layer_of(edge));
        let is_same = |it: &Matrix| match layer {
            Some(layer) => {
                it.filter_axis == layer.filter_axis && are_equal(model, it.edges[0], edge)
            }
            None => match model.layer_of(it.edges[0]) {
                Some(layer) => is_tied(model, edge, layer),
                None => are_equal(model, it.edges[0], edge),
            },
        };
        let is_product = layer.is_some_and(|layer| model.product(layer.node).is_some());
        if nbits == FLOAT || layer.is_some() && !is_product {
            continue;
        }
        let inputs = Vec::from_iter(layer.map(|layer| model.input(layer).value));
        if let Some(shared) = matrices.iter_mut().find(|it| it.nbits == nbits && is_same(it)) {
            shared.edges.push(edge);
            shared.inputs.extend(inputs);
            continue;
        }
        let filter_axis = layer.map_or(0, |layer| layer.filter_axis);
        let matrix = Matrix { value: edge.value, filter_axis, nbits, edges: vec![edge], inputs };
        let is_large = is_product
            || model.shape(edge.value)[0] >= LEAST_TABLE_ROWS && size(edge) >= least_size;
        if is_large && matrix.depth(model).is_multiple_of(block_size(table)) {
            matrices.push(matrix);
        }
    }
    Ok(matrices)
}

pub fn validate(table: &Quantise, model: &Model) -> Result<()> {
    let size = block_size(table);
    ensure!(BLOCK_SIZES.contains(&size), "`block_size` is one of {BLOCK_SIZES:?}, and not {size}");
    let needs_blocks = table.block_size.is_some()
        || table.search.is_some()
        || table.nbits.is_some_and(|nbits| nbits < 8);
    let products = model.graph.node_ids().filter_map(|id| model.product(id));
    let mut depths: Vec<_> =
        products.map(|it| model.shape(it.weights.value)[1 - it.filter_axis]).collect();
    depths.sort_unstable();
    depths.dedup();
    let has_blocks = !matrices(table, model)?.is_empty();
    ensure!(
        has_blocks || !needs_blocks,
        "no weights can take blocks of {size}: the depths of the matrix products are {depths:?}"
    );
    if has_blocks && form(table, model) == Form::Standard {
        onnx::upgrade_for_blocks(&mut model.graph.clone())?;
    }
    Ok(())
}

pub fn decide(table: &Quantise, bench: &Bench) -> Result<Decided<Encoding>> {
    let (model, matrices) = (bench.model, matrices(table, bench.model)?);
    let form = form(table, model);
    let mut arrays = round(table, bench, &matrices)?;

    let in_blocks: FxHashSet<_> = matrices.iter().flat_map(|it| &it.edges).collect();
    let others = edges(model).into_iter().filter(|edge| !in_blocks.contains(edge));
    let others = others.map(|edge| Ok((edge, by_channel(table, model, edge)?)));
    let mut others = others.collect::<Result<_>>()?;
    tables::tie(model, &mut others);
    let plan = |spared: &Spared| {
        let mut decisions = Vec::from_iter(others.clone());
        for (index, matrix) in matrices.iter().enumerate() {
            let nbits = if spared.contains(&matrix.node()) { 8 } else { matrix.nbits };
            let encoding = Encoding {
                nbits,
                block_size: Some(block_size(table)),
                array: Some(array_name(index, nbits)),
                form: Some(form),
                ..Encoding::default()
            };
            decisions.extend(matrix.edges.iter().map(|&edge| (edge, encoding.clone())));
        }
        decisions.sort_by_key(|(edge, _)| edge.consumer);
        decisions
    };
    let Some(budget) = table.search else { return Ok((plan(&Spared::default()), arrays)) };

    let cost = |it: &Matrix| model.elements(it.value) as u64;
    let narrow = matrices.iter().filter(|matrix| matrix.nbits < 8);
    let candidates: Vec<_> =
        narrow.map(|it| Candidate { node: it.node(), cost: cost(it) }).collect();
    let build = |spared: &Spared| write::apply(model, &plan(spared), &arrays);
    let decisions = plan(&spare(bench, budget, &candidates, "in 8 bits", &build)?);
    let used: FxHashSet<_> = decisions.iter().filter_map(|(_, it)| it.array.as_deref()).collect();
    arrays.retain(|(name, _)| name.split_once('/').is_some_and(|(array, _)| used.contains(array)));
    Ok((decisions, arrays))
}

fn array_name(index: usize, nbits: i32) -> String {
    format!("{index}-{nbits}bit")
}

/// Weights that cannot take blocks get a scale for each filter, and 8 bits unless a strategy differs.
fn by_channel(table: &Quantise, model: &Model, edge: Edge) -> Result<Encoding> {
    let mut settings = table.settings(model, edge)?;
    settings.nbits =
        table.own_nbits(model, edge).or(table.nbits.filter(|&it| it == FLOAT)).unwrap_or(8);
    if settings.nbits == FLOAT {
        return Ok(Encoding::float());
    }
    let weights = constant(model, edge, &[])?.expect("it is a constant");
    let encoding = match model.layer_of(edge) {
        None => tables::encode(settings, &weights),
        Some(layer) => settings
            .encode_constant(&weights, Some(layer.filter_axis))
            .map(|it| Encoding { balanced: true, ..it }),
    };
    encoding.map_err(|why| why.context(model.name(edge)))
}

/// Every matrix in blocks, and for a search in 8 bits too.
fn round(table: &Quantise, bench: &Bench, matrices: &[Matrix]) -> Result<NamedTensors> {
    let (model, mut arrays) = (bench.model, NamedTensors::new());
    let mut progress = Progress::new("rounding weights", matrices.len());
    let mut moments = FxHashMap::default();
    for (index, matrix) in matrices.iter().enumerate() {
        if matrix.inputs.iter().any(|input| !moments.contains_key(input)) {
            moments.clear();
            moments = measure(bench, &matrices[index..])?;
        }
        let mut rounded = || {
            let weights = model.graph.constant(matrix.value).expect("it is a constant");
            let filters = slices(weights, matrix.filter_axis)?.concat();
            ensure!(filters.iter().all(|it| it.is_finite()), "it holds a NaN or an infinity");
            let seen: Vec<_> = matrix.inputs.iter().map(|input| &moments[input]).collect();
            let is_looked_up = matrix.edges.len() > matrix.inputs.len();
            let feedback = Feedback::new(matrix.depth(model), &seen, is_looked_up)?;
            let wide = Some(8).filter(|_| table.search.is_some() && matrix.nbits < 8);
            for nbits in [matrix.nbits].into_iter().chain(wide) {
                let blocks =
                    Blocks::round(&filters, &feedback, nbits, block_size(table), bench.services)?;
                arrays.extend(blocks.into_arrays(&array_name(index, nbits)));
            }
            Ok(())
        };
        rounded()
            .map_err(|why: tenon_plugin_api::Error| why.context(model.name(matrix.edges[0])))?;
        progress.step();
    }
    Ok(arrays)
}

/// The moments of the inputs of as many of the first matrices as memory allows.
fn measure(bench: &Bench, matrices: &[Matrix]) -> Result<FxHashMap<ValueId, Moments>> {
    let (mut observers, mut bytes) = (Vec::<(ValueId, Moments)>::new(), 0);
    for matrix in matrices {
        let depth = matrix.depth(bench.model);
        for &input in &matrix.inputs {
            if observers.iter().all(|&(value, _)| value != input) {
                observers.push((input, Moments::new(depth)));
                bytes += depth * depth * size_of::<f32>();
            }
        }
        if bytes > MOMENT_BYTES {
            break;
        }
    }
    watch(bench, "calibrating", &mut observers, Moments::add)?;
    Ok(observers.into_iter().collect())
}
