//! Puts constants into the form that kernels read, once for all plans of a session.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_kit::chain::{BufferId, Buffers, Home, Slot};
use tenon_plugin_api::memory::{ALIGNMENT, Buffer};
use tenon_plugin_api::sdk::Blob;
use tenon_plugin_api::{Result, bail};

use crate::onednn::{Engine, Format, Kernel, Stream};
use crate::program::Constant;
use crate::tensor::{ELEMENT_BYTES, Tensor, numbers, sizes};

/// The constant buffers of a program, and the means to repack them.
pub struct Constants {
    keys: FxHashMap<BufferId, Vec<u8>>,
    stream: Stream,
    engine: Arc<Engine>,
}

impl Constants {
    pub fn new(engine: &Arc<Engine>, constants: &FxHashMap<BufferId, Constant>) -> Result<Self> {
        let keys =
            constants.iter().map(|(&buffer, constant)| (buffer, constant.key.clone())).collect();
        Ok(Self { keys, stream: Stream::new(engine)?, engine: engine.clone() })
    }

    pub fn holds(&self, tensor: &Tensor) -> bool {
        self.keys.contains_key(&tensor.buffer)
    }

    /// Where a kernel can read a tensor. A constant that is not aligned for vectors is copied.
    pub fn aligned(&self, buffers: &mut Buffers, tensor: &Tensor) -> Result<Slot> {
        let Some(key) = self.keys.get(&tensor.buffer) else { return Ok(tensor.slot()) };
        let data = data(buffers, tensor)?;
        if data.as_ptr().addr() % ALIGNMENT == 0 {
            return Ok(tensor.slot());
        }
        let copy = self.engine.host().packed(key, data.len(), |copy| {
            copy.copy_from_slice(data);
            Ok(())
        })?;
        Ok(Slot { offset: tensor.slot().offset, ..buffers.constant(copy) })
    }

    /// Does a copy of a constant now, which makes its result a constant too.
    pub fn fold(&mut self, buffers: &mut Buffers, from: &Tensor, to: &Tensor) -> Result<()> {
        let format = Format::strided(&self.engine, &to.desc)?;
        let copy = self.pack(buffers, from, &format)?;
        buffers.rehome(to.buffer, Home::Constant(copy));
        self.keys.insert(to.buffer, self.key(from, &format)?);
        Ok(())
    }

    /// A constant in another format.
    pub fn pack(&mut self, buffers: &Buffers, tensor: &Tensor, format: &Format) -> Result<Blob> {
        let key = self.key(tensor, format)?;
        let Self { engine, stream, .. } = self;
        engine.host().packed(&key, format.bytes, |packed| {
            let mut source = &data(buffers, tensor)?[tensor.slot().offset..];
            let mut copy;
            if source.as_ptr().addr() % ELEMENT_BYTES != 0 {
                copy = Buffer::zeroed(source.len())?;
                copy.copy_from_slice(source);
                source = &copy;
            }
            let kernel = Kernel::reorder(engine, &Format::strided(engine, &tensor.desc)?, format)?;
            let mut scratchpad = Buffer::zeroed(kernel.scratchpad_bytes())?;
            let mut arguments = kernel.arguments(engine)?;
            kernel.run(
                stream,
                &mut arguments,
                [Some(source)].into_iter(),
                [packed, &mut scratchpad],
            )
        })
    }

    /// Names a view of a constant in a format.
    fn key(&self, tensor: &Tensor, format: &Format) -> Result<Vec<u8>> {
        let view = numbers(
            &[&sizes![&tensor.offset, tensor.rank()], tensor.shape(), &tensor.desc.strides]
                .concat(),
        );
        let (contents, format) = (&self.keys[&tensor.buffer], format.fingerprint(&self.engine)?);
        Ok([&contents[..], bytemuck::cast_slice(&view), &format].concat())
    }
}

fn data<'a>(buffers: &'a Buffers, tensor: &Tensor) -> Result<&'a Blob> {
    match buffers.home(tensor.buffer) {
        Home::Constant(data) => Ok(data),
        _ => bail!("the tensor is not a constant"),
    }
}
