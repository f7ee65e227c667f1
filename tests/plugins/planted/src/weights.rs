//! Weights in the order that a kernel reads them: packed once if constant, else in each run.

use std::borrow::Cow;

use tenon_plugin_api::Result;
use tenon_plugin_api::sdk::{Blob, Value, ValueId};

use crate::bug::Bug;
use crate::program::{Builder, Values};
use crate::walk::Walk;

pub enum Weights {
    Packed(Blob),
    Live(ValueId, Walk),
}

impl Weights {
    /// `format` names the order in the cache's key. `scale` is folded into a constant.
    pub fn new(
        builder: &mut Builder,
        value: Value,
        order: Walk,
        format: &str,
        scale: f32,
    ) -> Result<Self> {
        let Some(host) = builder.host.filter(|_| value.is_constant()) else {
            return Ok(Self::Live(value.id(), order));
        };
        let key = format!("planted {format} {:?} {:?}", value.shape(), value.key()?);
        let blob = host.packed(key.as_bytes(), value.byte_size(), |bytes| {
            let source = value.to_vec::<f32>()?;
            for (position, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
                *word = (source[order.at(position)] * scale).to_ne_bytes();
            }
            Ok(())
        })?;
        if builder.bug == Bug::PackingOverwritesConstant {
            let packed = blob.as_chunks().0.iter().map(|&word| f32::from_ne_bytes(word));
            builder.constants.insert(value.id(), packed.collect());
        }
        Ok(Self::Packed(blob))
    }

    /// The element at each position of the packed order.
    pub fn reader(&self, values: &Values) -> impl Fn(usize) -> f32 {
        let words: Cow<[[u8; 4]]> = match self {
            Self::Packed(blob) => blob.as_chunks().0.into(),
            Self::Live(id, order) => {
                let source = values.floats(*id);
                (0..source.len()).map(|position| source[order.at(position)].to_ne_bytes()).collect()
            }
        };
        move |position| f32::from_ne_bytes(words[position])
    }
}
