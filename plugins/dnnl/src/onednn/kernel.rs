//! Primitives that are ready to run, and the memory objects that one run passes to them.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use tenon_plugin_api::{Result, bail, ensure};

use super::api::{self, ExecArg, Object};
use super::signature::describe;
use super::{Engine, Format, Signature, Stream};
use crate::program::Primitive;

/// A primitive with its code generated. Several threads may run it at once.
pub struct Kernel {
    object: Object,
    /// What it reads, then its result, then its scratchpad.
    arguments: Vec<(c_int, Format)>,
    /// oneDNN's name for the implementation that it chose.
    pub implementation: String,
}

impl Kernel {
    pub fn new(engine: &Engine, signature: &Signature) -> Result<Self> {
        if signature.primitive == Primitive::Reorder {
            let from = Format::strided(engine, &signature.sources[0])?;
            return Self::reorder(engine, &from, &Format::strided(engine, &signature.result)?);
        }
        let mut kernel =
            Self::create(engine, &signature.descriptor(engine)?, signature.arguments())?;
        // The descriptor does not know the formats of parameters.
        for (number, format) in &mut kernel.arguments {
            if let Some(desc) = signature.parameter(*number) {
                *format = Format::strided(engine, desc)?;
            }
        }
        Ok(kernel)
    }

    /// A copy from one format to another.
    pub fn reorder(engine: &Engine, from: &Format, to: &Format) -> Result<Self> {
        let descriptor = describe(engine, &Primitive::Reorder, &[from], &[], to)?;
        let mut kernel = Self::create(engine, &descriptor, vec![api::ARG_SRC])?;
        // For a slice, oneDNN's own figure counts the gap after the last element too.
        kernel.arguments[0].1.bytes = from.bytes;
        Ok(kernel)
    }

    fn create(engine: &Engine, descriptor: &Object, reads: Vec<c_int>) -> Result<Self> {
        let api = &engine.api;
        // SAFETY: the descriptor is alive, and the primitive keeps a copy of it.
        let create = |out| unsafe { (api.primitive_create)(out, descriptor.raw) };
        let object = api.create("create a primitive", api.primitive_destroy, create)?;
        let mut name: *const c_char = null();
        // SAFETY: this query writes a pointer to a string that the descriptor owns.
        let implementation = unsafe {
            let out = (&raw mut name).cast();
            let status =
                (api.primitive_desc_query)(descriptor.raw, api::QUERY_IMPL_INFO_STR, 0, out);
            api.check("name a primitive", status)?;
            CStr::from_ptr(name).to_string_lossy().into_owned()
        };
        let numbers = reads.into_iter().chain([api::ARG_DST, api::ARG_SCRATCHPAD]);
        let arguments =
            numbers.map(|number| Ok((number, Format::of_argument(engine, descriptor, number)?)));
        Ok(Self { object, arguments: arguments.collect::<Result<_>>()?, implementation })
    }

    /// The format in which it reads its weights.
    pub fn weights(&self) -> &Format {
        &self.arguments[1].1
    }

    /// How much memory it needs to work in.
    pub fn scratchpad_bytes(&self) -> usize {
        self.arguments.last().map_or(0, |(_, format)| format.bytes)
    }

    /// Memory objects for one run at a time.
    pub fn arguments(&self, engine: &Engine) -> Result<Arguments> {
        let api = &engine.api;
        let mut arguments = Arguments { list: Vec::new(), objects: Vec::new() };
        for &(arg, ref format) in &self.arguments {
            // SAFETY: both objects are alive, and a null handle allocates nothing.
            let create = |out| unsafe {
                (api.memory_create)(out, format.raw(), engine.object.raw, null_mut())
            };
            let object = api.create("create a memory object", api.memory_destroy, create)?;
            arguments.list.push(ExecArg { arg, memory: object.raw });
            arguments.objects.push(object);
        }
        Ok(arguments)
    }

    /// Computes `result`. `reads` gives the bytes of each tensor that the step reads, or `None`
    /// for one that is in the result's memory. `arguments` must have come from this kernel.
    pub fn run<'a>(
        &self,
        stream: &mut Stream,
        arguments: &mut Arguments,
        reads: impl Iterator<Item = Option<&'a [u8]>>,
        [result, scratchpad]: [&mut [u8]; 2],
    ) -> Result<()> {
        let api = &stream.engine.api;
        let writes = [result, scratchpad].map(std::ptr::from_mut);
        let reads = reads
            .map(|bytes| bytes.map_or(writes[0], |bytes| std::ptr::from_ref(bytes).cast_mut()));
        let mut memory = reads.chain(writes);
        for ((_, format), argument) in self.arguments.iter().zip(&arguments.list) {
            let bytes = memory.next().filter(|bytes| bytes.len() >= format.bytes);
            let Some(bytes) = bytes else {
                bail!("an operand has less than {} bytes", format.bytes)
            };
            // SAFETY: the memory object is this run's own.
            let status = unsafe { (api.memory_set_data_handle)(argument.memory, bytes.cast()) };
            api.check("bind an operand", status)?;
        }
        ensure!(memory.next().is_none(), "a kernel was given too many operands");
        let (count, list) = (arguments.list.len() as c_int, arguments.list.as_ptr());
        // SAFETY: each operand is as large as its format, only the last two are written, and the
        // stream is synchronous, so all stay borrowed until the work is done.
        let status =
            unsafe { (api.primitive_execute)(self.object.raw, stream.object.raw, count, list) };
        api.check("run a primitive", status)
    }
}

/// The memory objects of one [`Kernel`].
pub struct Arguments {
    list: Vec<ExecArg>,
    objects: Vec<Object>,
}

// SAFETY: `list` points only to `objects`, which are `Send`.
unsafe impl Send for Arguments {}
