//! Bundles: a graph, its weights, its placement and its packed weights, in one file that is mapped.
//! `docs/formats.md` gives the layout.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tenon_ir::{DType, Def, Graph, Tensor, TensorType, ValueId, text};
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::memory::ALIGNMENT;
use tenon_plugin_api::{Result, ensure, error};

use crate::disk::{FileError, release_mapped_pages, write_atomically};
use crate::metadata::Metadata;

const MAGIC: &[u8; 8] = b"TENON\x1a\r\n";
const FORMAT: u64 = 1;
/// The magic, the format, the file's length and the header's.
const PREFIX_BYTES: usize = 32;
/// How much is checked before its pages are let go again.
const CHECKED_BYTES: usize = 8 << 20;

/// What a bundle holds.
pub struct Bundle {
    /// The model, whose constants have been [named](name_constants).
    pub graph: Graph,
    /// What the model says about itself.
    pub metadata: Metadata,
    /// How it is run.
    pub recipe: Recipe,
}

/// How a bundle's model is run.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Recipe {
    /// Tells this bundle's constants from any other's.
    pub id: String,
    /// The backends in order of priority, each with the build that packed its weights.
    pub backends: Vec<(String, String)>,
    /// The kind of processor that the weights were packed for.
    pub processor: String,
    /// The type that backends were asked to multiply in.
    pub precision: Option<String>,
    /// The placement rules, as the user wrote them.
    pub rules: Vec<String>,
    /// The backend that tuning chose for each node.
    pub preferences: BTreeMap<String, String>,
    /// The optimisation level that it was simplified at.
    pub opt_level: u8,
    /// The passes that were skipped.
    pub disabled_passes: Vec<String>,
    /// The pass option of this name.
    pub use_qat: bool,
    /// The ranges of sizes that it was planned for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ranges: BTreeMap<String, RangeInclusive<usize>>,
    /// The weights as the backends packed them.
    #[serde(skip)]
    pub packed: Vec<Packed>,
}

/// Weights in a backend's own format.
#[derive(Clone)]
pub struct Packed {
    /// The backend that packed them.
    pub backend: String,
    /// What it asks for them by.
    pub key: Vec<u8>,
    /// The weights.
    pub bytes: Blob,
}

#[derive(Deserialize, Serialize)]
struct Header {
    /// The text form, in which each constant is its index in `constants`.
    graph: String,
    /// The element type and the shape of each of the first blocks.
    constants: Vec<(String, Vec<usize>)>,
    /// The backend, the size of the key and the size of the weights, which are two blocks.
    packed: Vec<(String, usize, usize)>,
    recipe: Recipe,
    #[serde(default)]
    metadata: Metadata,
}

pub(crate) fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Calls `change` on every constant, in an order that depends only on the graph.
fn change_constants(
    graph: &mut Graph,
    change: &mut dyn FnMut(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    let ids: Vec<ValueId> = graph.value_ids().collect();
    for id in ids {
        if let Some(tensor) = graph.constant(id).map(&mut *change).transpose()? {
            (graph[id].ty, graph[id].def) = (tensor.ty().clone().into(), Def::Constant(tensor));
        }
    }
    let mut ids = graph.node_ids();
    ids.try_for_each(|id| {
        graph[id].bodies.iter_mut().try_for_each(|body| change_constants(&mut body.graph, change))
    })
}

/// Gives the constants the keys that they will have when the bundle is opened, so that weights
/// which are packed now are found then. Returns the bundle's id.
pub fn name_constants(graph: &mut Graph) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    graph
        .constants()
        .for_each(|it| _ = hasher.update(it.ty().to_string().as_bytes()).update(it.bytes()));
    let (id, mut indices) = (hasher.finalize().to_hex().to_string(), 0usize..);
    change_constants(graph, &mut |tensor| {
        Ok(named(tensor.clone(), &id, indices.next().unwrap_or_default()))
    })?;
    Ok(id)
}

fn named(tensor: Tensor, id: &str, index: usize) -> Tensor {
    tensor.with_key(Tensor::derive_key((id, index)))
}

/// Writes a bundle, atomically.
pub fn write_bundle(path: &Path, bundle: &Bundle) -> Result<(), FileError> {
    let Bundle { graph, metadata, recipe } = bundle;
    write_atomically(path, |file| {
        let (mut outline, mut constants) = (graph.clone(), Vec::new());
        change_constants(&mut outline, &mut |tensor| {
            constants.push(tensor.clone());
            Ok(Tensor::scalar(constants.len() as u64 - 1))
        })?;
        let header = serde_json::to_vec(&Header {
            graph: outline.to_string(),
            constants: constants
                .iter()
                .map(|it| (it.dtype().name().into(), it.shape().into()))
                .collect(),
            packed: recipe
                .packed
                .iter()
                .map(|it| (it.backend.clone(), it.key.len(), it.bytes.len()))
                .collect(),
            recipe: recipe.clone(),
            metadata: metadata.clone(),
        })?;
        let packed = recipe.packed.iter().flat_map(|it| [&it.key[..], &it.bytes]);
        let blocks: Vec<_> = constants.iter().map(Tensor::bytes).chain(packed).collect();
        let end = |at: usize, block: &&[u8]| at.next_multiple_of(ALIGNMENT) + block.len();
        let length = blocks.iter().fold(PREFIX_BYTES + header.len(), end) + size_of::<u32>();
        let numbers = [FORMAT, length as u64, header.len() as u64].map(u64::to_le_bytes);
        let start = [MAGIC, numbers.as_flattened(), &header].concat();

        let (mut checksum, mut at) = (crc32fast::Hasher::new(), 0usize);
        for block in [&start[..]].into_iter().chain(blocks) {
            for part in [&[0; ALIGNMENT][..at.next_multiple_of(ALIGNMENT) - at], block] {
                checksum.update(part);
                file.write_all(part)?;
                at += part.len();
            }
        }
        Ok(file.write_all(&checksum.finalize().to_le_bytes())?)
    })
}

/// Reads a bundle, whose weights are then views of `bytes`.
pub(crate) fn read(bytes: &Bytes) -> Result<Bundle> {
    let prefix = bytes.get(..PREFIX_BYTES).ok_or_else(|| error!("the bundle is cut short"))?;
    let [_, format, length, header_length]: [u64; 4] = bytemuck::pod_read_unaligned(prefix);
    ensure!(
        format == FORMAT,
        "the bundle's format is {format}, and this Tenon reads format {FORMAT}"
    );
    ensure!(
        length <= bytes.len() as u64,
        "the bundle is cut short: it has {} of its {length} bytes",
        bytes.len()
    );
    let (contents, stated) = bytes.split_at(bytes.len() - size_of::<u32>());
    let mut checksum = crc32fast::Hasher::new();
    for part in contents.chunks(CHECKED_BYTES) {
        checksum.update(part);
        release_mapped_pages();
    }
    ensure!(
        checksum.finalize().to_le_bytes() == stated,
        "the bundle is damaged: its checksum is wrong"
    );

    let mut at = PREFIX_BYTES;
    let mut next = |len: usize| {
        let range = at..at.saturating_add(len);
        ensure!(range.end <= contents.len(), "the bundle is damaged: a block lies outside it");
        at = range.end.next_multiple_of(ALIGNMENT);
        Ok(bytes.slice(range))
    };
    let Header { graph, constants, packed, mut recipe, metadata } =
        serde_json::from_slice(&next(header_length as usize)?)?;
    let mut tensors = Vec::new();
    for (dtype, shape) in constants {
        let ty = TensorType::new(
            DType::from_name(&dtype).ok_or_else(|| error!("`{dtype}` is no type"))?,
            shape,
        );
        ty.check_limits()?;
        let data = next(ty.byte_size())?;
        tensors.push(named(Tensor::shared(ty, data)?, &recipe.id, tensors.len()));
    }
    for (backend, key, len) in packed {
        let (key, bytes) = (next(key)?.into(), next(len)?);
        // A bundle in memory may lie anywhere, and its weights are then packed again.
        if bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            recipe.packed.push(Packed { backend, key, bytes: Blob::new(bytes) });
        }
    }
    let mut graph = text::parse(&graph)?;
    change_constants(&mut graph, &mut |index| {
        let found =
            index.to_vec::<u64>()?.first().and_then(|&index| tensors.get(index as usize).cloned());
        found.ok_or_else(|| error!("the bundle is damaged: a constant is missing"))
    })?;
    Ok(Bundle { graph, metadata, recipe })
}
