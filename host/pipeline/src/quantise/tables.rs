//! Embedding tables, and those that are tied to the weights of a language model's last layer.

use rustc_hash::FxHashMap;
use tenon_ir::Tensor;
use tenon_plugin_api::Result;

use super::encoding::{Encoding, short_scale};
use super::settings::Settings;
use crate::model::{Edge, Model};
use crate::sharing::is_tied;

/// A table's encoding, with a scale for each row.
pub fn encode(settings: Settings, table: &Tensor) -> Result<Encoding> {
    let mut encoding = settings.encode_constant(table, Some(0))?;
    encoding.scale.iter_mut().for_each(|scale| *scale = short_scale(*scale));
    Ok(encoding)
}

/// Has each tied table round as its layer does, so that the two can be stored once.
pub fn tie(model: &Model, encodings: &mut FxHashMap<Edge, Encoding>) {
    for table in model.embeddings() {
        let Some(layer) = model.layers().find(|&layer| is_tied(model, table, layer)) else {
            continue;
        };
        if let [Some(own), Some(other)] = encodings.get_disjoint_mut([&table, &layer.weights])
            && other.axis.is_some()
            && own.nbits == other.nbits
        {
            other.balanced = false;
            *own = Encoding { axis: Some(0), ..other.clone() };
        }
    }
}
