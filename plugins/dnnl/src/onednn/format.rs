//! Memory descriptors.

use std::ffi::c_int;

use tenon_plugin_api::{DType, Result, ensure};

use super::Engine;
use super::api::{self, Object, Raw, dims};
use crate::tensor::{Desc, numbers, sizes};

const WHAT: &str = "describe a tensor";

/// A tensor's shape and its arrangement in memory, which may be a blocked one of oneDNN's own.
pub struct Format {
    pub(super) object: Object,
    /// How far the elements reach.
    pub bytes: usize,
}

impl Format {
    /// The format of a strided tensor. oneDNN has no scalars, so one gets an axis.
    pub fn strided(engine: &Engine, desc: &Desc) -> Result<Self> {
        if desc.rank() == 0 {
            return Self::strided(engine, &Desc::plain(&sizes![1]).of(desc.dtype));
        }
        let (rank, shape, strides) =
            (desc.rank() as c_int, dims(&numbers(&desc.shape))?, dims(&numbers(&desc.strides))?);
        let create = engine.api.memory_desc_create_with_strides;
        // SAFETY: both arrays have `rank` items or more.
        let format = Self::new(engine, |out| unsafe {
            create(out, rank, &shape, data_type(desc), &strides)
        })?;
        Ok(Self { bytes: desc.reach(), ..format })
    }

    /// Asks a primitive to choose the format.
    pub(super) fn any(engine: &Engine, desc: &Desc) -> Result<Self> {
        let (rank, shape) = (desc.rank() as c_int, dims(&numbers(&desc.shape))?);
        let create = engine.api.memory_desc_create_with_tag;
        // SAFETY: the array has `rank` items or more.
        Self::new(engine, |out| unsafe {
            create(out, rank, &shape, data_type(desc), api::FORMAT_TAG_ANY)
        })
    }

    /// The format that a primitive descriptor has for one of its arguments.
    pub(super) fn of_argument(
        engine: &Engine,
        descriptor: &Object,
        argument: c_int,
    ) -> Result<Self> {
        let api = &engine.api;
        // SAFETY: the descriptor is alive.
        let found = unsafe {
            (api.primitive_desc_query_md)(descriptor.raw, api::QUERY_EXEC_ARG_MD, argument)
        };
        ensure!(!found.is_null(), "oneDNN's primitive has no argument {argument}");
        // SAFETY: what the query found lives as long as the descriptor.
        Self::new(engine, |out| unsafe { (api.memory_desc_clone)(out, found) })
    }

    /// Bytes that differ between any two formats that differ.
    pub fn fingerprint(&self, engine: &Engine) -> Result<Vec<u8>> {
        let (api, mut len) = (&engine.api, 0);
        // SAFETY: without a buffer the function only gives the length.
        api.check(WHAT, unsafe {
            (api.memory_desc_get_blob)(std::ptr::null_mut(), &mut len, self.raw())
        })?;
        let mut blob = vec![0; len];
        // SAFETY: the buffer has that length.
        api.check(WHAT, unsafe {
            (api.memory_desc_get_blob)(blob.as_mut_ptr(), &mut len, self.raw())
        })?;
        Ok(blob)
    }

    pub(super) fn raw(&self) -> Raw {
        self.object.raw
    }

    fn new(engine: &Engine, create: impl FnOnce(*mut Raw) -> api::Status) -> Result<Self> {
        let object = engine.api.create(WHAT, engine.api.memory_desc_destroy, create)?;
        // SAFETY: the descriptor was just made.
        let bytes = unsafe { (engine.api.memory_desc_get_size)(object.raw) };
        Ok(Self { object, bytes })
    }
}

fn data_type(desc: &Desc) -> c_int {
    match desc.dtype {
        DType::U8 => api::U8,
        DType::I8 => api::S8,
        DType::I32 => api::S32,
        DType::BF16 => api::BF16,
        _ => api::F32,
    }
}
