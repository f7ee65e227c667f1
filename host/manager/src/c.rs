//! What the two C interfaces share: libraries, tables that hold their size, attributes and messages.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{c_char, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::path::Path;

use libloading::Library;
use tenon_plugin_api::attrs::AttrValue;
use tenon_plugin_api::kernel::{TensorAttr, raw};
use tenon_plugin_api::{Attr, Result, ensure, error};

use crate::error::CallError;

/// Loads a library for good.
pub fn open_library(path: &Path) -> Result<&'static Library> {
    ensure!(!is_cut_short(path).unwrap_or(false), "{} is cut short", path.display());
    // SAFETY: a plugin is code that the user has chosen to run.
    let library = unsafe { Library::new(path) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        error!("not a library that loads here: {}", cause.unwrap_or(error.to_string()))
    })?;
    Ok(Box::leak(Box::new(library)))
}

/// Whether a 64-bit ELF file ends before its section table, as after an interrupted copy. The
/// system's loader would map the missing part and end the process with a bus error.
fn is_cut_short(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut words = [[0; 8]; 8];
    file.read_exact(words.as_flattened_mut())?;
    let section_table = u64::from_le_bytes(words[5]);
    Ok(words[0].starts_with(b"\x7fELF\x02\x01") && file.metadata()?.len() <= section_table)
}

/// A copy of a table that starts with its ABI and its size, which is at least `least` bytes. The
/// fields that it is too short for are zero.
///
/// # Safety
/// `table` must be null, or point to such a table. Zero must be a value of each field of a `T`.
pub unsafe fn read_table<T>(table: *const T, own_abi: u32, least: usize) -> Result<T> {
    ensure!(!table.is_null(), "it returns no table");
    // SAFETY: every version starts with these two fields.
    let [abi, size] = unsafe { *table.cast::<[u32; 2]>() };
    ensure!(abi == own_abi, "it was built for ABI {abi}, and this Tenon has {own_abi}");
    ensure!(size as usize >= least, "its table has only {size} bytes");
    let (mut copy, known) = (MaybeUninit::<T>::zeroed(), size_of::<T>().min(size as usize));
    // SAFETY: both have that many bytes, and the caller vouches for the zeros.
    unsafe {
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(table.cast(), known);
        Ok(copy.assume_init())
    }
}

/// What a function meant by its status and its message.
pub fn outcome(status: i32, message: &[u8]) -> Result<(), CallError> {
    match message.split(|&byte| byte == 0).next().unwrap_or_default() {
        _ if status == 0 => Ok(()),
        [] => Err(error!("failed with status {status}").into()),
        message => Err(CallError::from_abi(String::from_utf8_lossy(message).into())),
    }
}

/// Holds what C is given pointers to.
#[derive(Default)]
pub struct Keeper(Vec<Box<dyn Any>>);

impl Keeper {
    /// The address of the first item, for as long as the keeper lives.
    pub fn list<T: 'static>(&mut self, items: impl IntoIterator<Item = T>) -> *const T {
        let items = Vec::from_iter(items);
        let first = items.as_ptr();
        self.0.push(Box::new(items));
        first
    }

    /// A text, up to any zero byte in it.
    pub fn text(&mut self, text: &str) -> *const c_char {
        self.list(text.bytes().chain([0])).cast()
    }
}

/// A list of attributes as C reads it.
#[derive(Default)]
pub struct Attributes {
    list: Vec<raw::Attribute>,
    kept: Keeper,
}

impl Attributes {
    /// If `is_tensor`, the value must be a [`TensorAttr`].
    pub fn push(&mut self, name: &str, value: &Attr, is_tensor: bool) -> Result<()> {
        use raw::Attribute as A;
        let kept = &mut self.kept;
        let mut texts = |texts: &[String]| {
            let pointers = Vec::from_iter(texts.iter().map(|text| kept.text(text)));
            kept.list(pointers).cast()
        };
        let (kind, count, items): (_, _, *const c_void) = match value {
            _ if is_tensor => {
                let tensor = TensorAttr::from_attr(value)?;
                let data = tensor.tensor().bytes.as_ptr().cast_mut().cast();
                let described = raw::Tensor { data, ..raw::Tensor::new(tensor.tensor().spec)? };
                kept.list([tensor]);
                (A::TENSOR, 1, kept.list([described]).cast())
            }
            Attr::Float(item) => (A::FLOAT, 1, kept.list([*item]).cast()),
            Attr::Int(item) => (A::INT, 1, kept.list([*item]).cast()),
            Attr::Text(text) => (A::STRING, 1, texts(std::slice::from_ref(text))),
            Attr::Floats(items) => (A::FLOATS, items.len(), kept.list(items.clone()).cast()),
            Attr::Ints(items) => (A::INTS, items.len(), kept.list(items.clone()).cast()),
            Attr::Texts(items) => (A::STRINGS, items.len(), texts(items)),
        };
        self.list.push(A { name: kept.text(name), kind, count, items });
        Ok(())
    }
}

impl Deref for Attributes {
    type Target = [raw::Attribute];

    fn deref(&self) -> &[raw::Attribute] {
        &self.list
    }
}
