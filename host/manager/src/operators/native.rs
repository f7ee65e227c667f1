//! Calls an operator's functions through the C interface, in this process.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::Library;
use serde::{Deserialize, Serialize};
use tenon_plugin_api::kernel::{Call, Declaration, Spec, raw};
use tenon_plugin_api::{Attr, Layout, Result, bail, ensure, error};

use super::Functions;
use crate::error::CallError;
use crate::library::is_cut_short;

/// Where an operator's table is, and what the manifest expects of it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Entry {
    library: PathBuf,
    symbol: String,
    signature: String,
    attribute_names: Vec<String>,
}

impl Entry {
    pub fn new(library: &Path, declaration: &Declaration) -> Self {
        Self {
            library: library.into(),
            symbol: declaration.symbol.clone(),
            signature: declaration.signature(),
            attribute_names: declaration.attributes.iter().map(|(name, _)| name.clone()).collect(),
        }
    }
}

/// The table of one operator, whose library is never unloaded.
pub struct Native {
    infer_outputs: raw::Function,
    compute: raw::Function,
    infer_scratch: Option<raw::Function>,
    infer_layouts: Option<raw::Function>,
    attribute_names: Vec<CString>,
}

impl Native {
    pub fn open(entry: &Entry) -> Result<Self> {
        let Entry { library: path, symbol, signature, attribute_names } = entry;
        let file = path.display();
        ensure!(!is_cut_short(path).unwrap_or(false), "{file} is cut short");
        // SAFETY: a plugin is code that the user has chosen to run.
        let library = unsafe { Library::new(path) }.map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            error!("not a library that loads here: {}", cause.unwrap_or(error.to_string()))
        })?;
        // SAFETY: the manifest says that this symbol is an entry point.
        let entry = unsafe { library.get::<raw::EntryPoint>(symbol.as_str()) }.map(|entry| *entry);
        std::mem::forget(library);
        let entry = entry.map_err(|_| error!("{file} does not export `{symbol}`"))?;
        // SAFETY: as above.
        let table = unsafe { read_table(entry(), signature) };
        let table = table.map_err(|error| error.context(format_args!("`{symbol}` in {file}")))?;
        let (Some(infer_outputs), Some(compute)) = (table.infer_outputs, table.compute) else {
            bail!("`{symbol}` in {file} needs both `infer_outputs` and `compute`");
        };
        let raw::Operator { infer_scratch, infer_layouts, .. } = table;
        let names = attribute_names.iter().map(|name| CString::new(name.as_str()));
        let attribute_names = names.collect::<Result<_, _>>()?;
        Ok(Self { infer_outputs, compute, infer_scratch, infer_layouts, attribute_names })
    }

    /// Calls a function on the inputs and then the outputs, and gives its `scratch_bytes`.
    fn call(
        &self,
        function: raw::Function,
        attributes: &[Attr],
        (inputs, outputs): (&mut [raw::Tensor], &mut [raw::Tensor]),
        scratch: &mut [u8],
    ) -> Result<usize, CallError> {
        let strings = attributes.iter().map(Strings::of).collect::<Result<Vec<_>>>()?;
        let attributes = self.attribute_names.iter().zip(attributes).zip(&strings);
        let attributes: Vec<_> =
            attributes.map(|((name, value), strings)| encode(name, value, strings)).collect();
        let mut call = raw::Call {
            size: size_of::<raw::Call>(),
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len(),
            inputs: inputs.as_mut_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_mut_ptr(),
            output_count: outputs.len(),
            scratch: scratch.as_mut_ptr().cast(),
            scratch_bytes: scratch.len(),
            stream: ptr::null_mut(),
            message: [0; raw::MAX_MESSAGE],
        };
        // SAFETY: everything that the call points to outlives it.
        let status = unsafe { function(&raw mut call) };
        match call.message.split(|&byte| byte == 0).next().unwrap_or_default() {
            _ if status == 0 => Ok(call.scratch_bytes),
            [] => Err(error!("failed with status {status}").into()),
            message => Err(CallError::from_abi(String::from_utf8_lossy(message).into())),
        }
    }
}

/// # Safety
/// `table` must be null, or what an entry point of any version returned.
unsafe fn read_table(table: *const raw::Operator, declared: &str) -> Result<raw::Operator> {
    ensure!(!table.is_null(), "it returns no table");
    // SAFETY: every version starts with these two fields.
    let [abi, size] = unsafe { *table.cast::<[u32; 2]>() };
    ensure!(abi == raw::ABI, "it was built for ABI {abi}, and this Tenon has {}", raw::ABI);
    ensure!(size as usize >= size_of::<raw::Operator>(), "its table has only {size} bytes");
    // SAFETY: the table is at least this large.
    let table = unsafe { *table };
    if !table.signature.is_null() {
        // SAFETY: a signature is a C string.
        let built = unsafe { CStr::from_ptr(table.signature) }.to_string_lossy();
        ensure!(built == declared, "it was built for {built}, not {declared}: build it again");
    }
    Ok(table)
}

impl Functions for Native {
    fn infer_outputs(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        count: usize,
    ) -> Result<Vec<Spec>, CallError> {
        let mut inputs = tensors(inputs)?;
        let mut outputs = vec![inputs[0]; count];
        self.call(self.infer_outputs, attrs, (&mut inputs, &mut outputs), &mut [])?;
        Ok(outputs.iter().map(raw::Tensor::plain_spec).collect::<Result<_>>()?)
    }

    fn infer_layouts(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<Vec<Layout>, CallError> {
        let Some(function) = self.infer_layouts else {
            return Ok(vec![Layout::plain(); inputs.len() + outputs.len()]);
        };
        let (mut inputs, mut outputs) = (tensors(inputs)?, tensors(outputs)?);
        self.call(function, attrs, (&mut inputs, &mut outputs), &mut [])?;
        inputs.iter().chain(&outputs).map(|tensor| Ok(tensor.spec()?.layout)).collect()
    }

    fn scratch_bytes(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<usize, CallError> {
        let Some(function) = self.infer_scratch else { return Ok(0) };
        self.call(function, attrs, (&mut tensors(inputs)?, &mut tensors(outputs)?), &mut [])
    }

    fn compute(&self, attrs: &[Attr], call: Call) -> Result<(), CallError> {
        let tensor = |spec: &Spec, data: *mut u8, len: usize| {
            ensure!(len == spec.byte_size(), "{len} bytes are not a tensor of {spec:?}");
            Ok(raw::Tensor { data: data.cast(), ..raw::Tensor::new(spec)? })
        };
        let inputs = call.inputs.iter();
        let inputs = inputs.map(|it| tensor(it.spec, it.bytes.as_ptr().cast_mut(), it.bytes.len()));
        let outputs = call.outputs.iter_mut();
        let outputs = outputs.map(|it| tensor(it.spec, it.bytes.as_mut_ptr(), it.bytes.len()));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        self.call(self.compute, attrs, (&mut inputs, &mut outputs), call.scratch).map(drop)
    }
}

fn tensors(specs: &[Spec]) -> Result<Vec<raw::Tensor>> {
    specs.iter().map(raw::Tensor::new).collect()
}

/// An attribute's texts as C reads them.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn of(value: &Attr) -> Result<Self> {
        let texts = match value {
            Attr::Text(text) => std::slice::from_ref(text),
            Attr::Texts(texts) => texts,
            _ => &[],
        };
        let owned = texts.iter().map(|text| CString::new(text.as_str()));
        let owned = owned.collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }
}

fn encode(name: &CStr, value: &Attr, Strings { pointers, .. }: &Strings) -> raw::Attribute {
    use raw::Attribute as A;
    let (kind, count, items): (_, _, *const c_void) = match value {
        Attr::Float(item) => (A::FLOAT, 1, ptr::from_ref(item).cast()),
        Attr::Int(item) => (A::INT, 1, ptr::from_ref(item).cast()),
        Attr::Text(_) => (A::STRING, 1, pointers.as_ptr().cast()),
        Attr::Floats(items) => (A::FLOATS, items.len(), items.as_ptr().cast()),
        Attr::Ints(items) => (A::INTS, items.len(), items.as_ptr().cast()),
        Attr::Texts(_) => (A::STRINGS, pointers.len(), pointers.as_ptr().cast()),
    };
    A { name: name.as_ptr(), kind, count, items }
}
