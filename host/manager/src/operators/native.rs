//! Calls an operator's functions through the C interface, in this process.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_plugin_api::kernel::{Call, Declaration, Input, Scalar, Spec, Threads, raw};
use tenon_plugin_api::{Attr, Layout, Result, ensure, error};

use super::{Bound, Functions};
use crate::c::{Attributes, open_library, outcome, read_table};
use crate::error::CallError;

/// Where an operator's table is, and what the manifest expects of it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Entry {
    library: PathBuf,
    symbol: String,
    signature: String,
    /// The name of each, and whether it is a tensor.
    attributes: Vec<(String, bool)>,
}

impl Entry {
    pub fn new(library: &Path, declaration: &Declaration) -> Self {
        let attributes = declaration.attributes.iter();
        Self {
            library: library.into(),
            symbol: declaration.symbol.clone(),
            signature: declaration.signature(),
            attributes: attributes
                .map(|it| (it.0.clone(), it.1.scalar == Scalar::Tensor))
                .collect(),
        }
    }
}

/// The table of one operator, whose library is never unloaded.
pub struct Native {
    table: raw::Operator,
    attributes: Vec<(String, bool)>,
}

// SAFETY: the table holds functions that any thread may call, and a text that nothing writes.
unsafe impl Send for Native {}
// SAFETY: as above.
unsafe impl Sync for Native {}

impl Native {
    pub fn open(entry: &Entry) -> Result<Self> {
        let Entry { library: path, symbol, signature, attributes } = entry;
        let file = path.display();
        // SAFETY: the manifest says that this symbol is an entry point.
        let entry = unsafe { open_library(path)?.get::<raw::EntryPoint>(symbol.as_str()) };
        let entry = entry.map_err(|_| error!("{file} does not export `{symbol}`"))?;
        // SAFETY: as above.
        let table = unsafe { checked_table(entry(), signature) };
        let table = table.map_err(|error| error.context(format_args!("`{symbol}` in {file}")))?;
        ensure!(
            table.infer_outputs.and(table.compute).is_some(),
            "`{symbol}` in {file} needs both `infer_outputs` and `compute`"
        );
        Ok(Self { table, attributes: attributes.clone() })
    }
}

/// # Safety
/// `table` must be null, or what an entry point of any version returned.
unsafe fn checked_table(table: *const raw::Operator, declared: &str) -> Result<raw::Operator> {
    // SAFETY: the caller's promise.
    let table =
        unsafe { read_table(table, raw::ABI, std::mem::offset_of!(raw::Operator, prepare))? };
    if !table.signature.is_null() {
        // SAFETY: a signature is a C string.
        let built = unsafe { CStr::from_ptr(table.signature) }.to_string_lossy();
        ensure!(built == declared, "it was built for {built}, not {declared}: build it again");
    }
    Ok(table)
}

impl Functions for Native {
    fn prepares(&self) -> bool {
        self.table.prepare.is_some()
    }

    fn bind(
        self: Arc<Self>,
        values: &Arc<[Attr]>,
        prepare: Option<&[Input]>,
    ) -> Result<Arc<dyn Bound>, CallError> {
        let mut attributes = Attributes::default();
        for ((name, is_tensor), value) in self.attributes.iter().zip(&**values) {
            attributes.push(name, value, *is_tensor)?;
        }
        let mut bound = NativeUse { native: self, attributes, state: None };
        if let Some(inputs) = prepare {
            let tensors = (&mut tensors_of(inputs)?[..], &mut [][..]);
            let call =
                bound.call(bound.native.table.prepare, tensors, &mut [], Threads::default())?;
            bound.state = Some(call.extras.state);
        }
        Ok(Arc::new(bound))
    }
}

/// An operator with its attributes as C reads them.
struct NativeUse {
    native: Arc<Native>,
    attributes: Attributes,
    /// What `prepare` has made, if it was called.
    state: Option<*mut c_void>,
}

// SAFETY: the attributes are never written, and the interface lets any threads share a state.
unsafe impl Send for NativeUse {}
// SAFETY: as above.
unsafe impl Sync for NativeUse {}

impl NativeUse {
    /// Calls a function, if the table has it, on the inputs and then the outputs.
    fn call(
        &self,
        function: Option<raw::Function>,
        (inputs, outputs): (&mut [raw::Tensor], &mut [raw::Tensor]),
        scratch: &mut [u8],
        threads: Threads,
    ) -> Result<raw::WholeCall, CallError> {
        let call = raw::Call {
            size: size_of::<raw::WholeCall>(),
            attributes: self.attributes.as_ptr(),
            attribute_count: self.attributes.len(),
            inputs: inputs.as_mut_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_mut_ptr(),
            output_count: outputs.len(),
            scratch: scratch.as_mut_ptr().cast(),
            scratch_bytes: scratch.len(),
            stream: ptr::null_mut(),
            message: [0; raw::MAX_MESSAGE],
        };
        let extras = raw::Extras {
            state: self.state.unwrap_or_default(),
            threads: threads.count(),
            pool: (&raw const threads).cast_mut().cast(),
            parallel_for: Some(parallel_for),
        };
        let mut whole = raw::WholeCall { call, extras };
        // SAFETY: everything that the call points to outlives it.
        let status = function.map_or(0, |function| unsafe { function((&raw mut whole).cast()) });
        outcome(status, &whole.call.message).map(|()| whole)
    }
}

unsafe extern "C" fn parallel_for(
    pool: *mut c_void,
    count: usize,
    task: raw::Task,
    data: *mut c_void,
) {
    let data = data.expose_provenance();
    // SAFETY: the pool is that of the call, and whoever hands over a task lets any thread call it.
    // A task in C does not panic.
    _ = unsafe {
        (*pool.cast::<Threads>())
            .parallel_for(count, |index| task(ptr::with_exposed_provenance_mut(data), index))
    };
}

impl Drop for NativeUse {
    fn drop(&mut self) {
        let release = self.native.table.release.filter(|_| self.state.is_some());
        if let Err(error) = self.call(release, (&mut [], &mut []), &mut [], Threads::default()) {
            tracing::warn!("an operator's `release` failed: {error}");
        }
    }
}

impl Bound for NativeUse {
    fn infer_outputs(&self, inputs: &[Input], wanted: &[bool]) -> Result<Vec<Spec>, CallError> {
        let (mut inputs, absent) = (tensors_of(inputs)?, raw::Tensor::new(&Spec::absent())?);
        let first = raw::Tensor { data: ptr::null_mut(), ..inputs[0] };
        let mut outputs = Vec::from_iter(wanted.iter().map(|&it| if it { first } else { absent }));
        let tensors = (&mut inputs[..], &mut outputs[..]);
        self.call(self.native.table.infer_outputs, tensors, &mut [], Threads::default())?;
        let spec =
            |(it, &is_wanted): (&raw::Tensor, _)| if is_wanted { it } else { &absent }.plain_spec();
        Ok(outputs.iter().zip(wanted).map(spec).collect::<Result<_>>()?)
    }

    fn infer_layouts(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<Vec<Layout>, CallError> {
        let function @ Some(_) = self.native.table.infer_layouts else {
            return Ok(vec![Layout::plain(); inputs.len() + outputs.len()]);
        };
        let (mut inputs, mut outputs) = (described(inputs)?, described(outputs)?);
        self.call(function, (&mut inputs, &mut outputs), &mut [], Threads::default())?;
        inputs.iter().chain(&outputs).map(|tensor| Ok(tensor.spec()?.layout)).collect()
    }

    fn scratch_bytes(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<usize, CallError> {
        let tensors = (&mut described(inputs)?[..], &mut described(outputs)?[..]);
        let done =
            self.call(self.native.table.infer_scratch, tensors, &mut [], Threads::default())?;
        Ok(done.call.scratch_bytes)
    }

    fn compute(&self, Call { inputs, outputs, scratch, threads }: Call) -> Result<(), CallError> {
        let tensor = |spec: &Spec, data: *mut u8, len: usize| {
            ensure!(len == spec.byte_size(), "{len} bytes are not a tensor of {spec:?}");
            let data = if spec.is_absent() { ptr::null_mut() } else { data.cast() };
            Ok(raw::Tensor { data, ..raw::Tensor::new(spec)? })
        };
        let inputs = inputs.iter();
        let inputs = inputs.map(|it| tensor(it.spec, it.bytes.as_ptr().cast_mut(), it.bytes.len()));
        let outputs = outputs.iter_mut();
        let outputs = outputs.map(|it| tensor(it.spec, it.bytes.as_mut_ptr(), it.bytes.len()));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        self.call(self.native.table.compute, (&mut inputs, &mut outputs), scratch, threads)
            .map(drop)
    }
}

fn described(specs: &[Spec]) -> Result<Vec<raw::Tensor>> {
    specs.iter().map(raw::Tensor::new).collect()
}

/// Those with no bytes have no data.
fn tensors_of(inputs: &[Input]) -> Result<Vec<raw::Tensor>> {
    let tensor = |Input { spec, bytes }: &Input| {
        let data = if bytes.is_empty() { ptr::null() } else { bytes.as_ptr() };
        Ok(raw::Tensor { data: data.cast_mut().cast(), ..raw::Tensor::new(spec)? })
    };
    inputs.iter().map(tensor).collect()
}
