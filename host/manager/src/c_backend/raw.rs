//! The types of `tenon_backend.h`, which documents each field.

use std::ffi::{c_char, c_void};

use tenon_plugin_api::abi::{DLDevice, Transfer};
use tenon_plugin_api::kernel::raw::{Attribute, MAX_MESSAGE, Task};
use tenon_plugin_api::sizes::Size;

pub const ABI: u32 = 1;
pub const SYMBOL: &str = "tenon_backend";

pub type EntryPoint = unsafe extern "C" fn() -> *const Backend;
pub type Object = *mut c_void;
pub type Text = *const c_char;

/// A pointer to the first item, and a count.
#[repr(C)]
pub struct List<T>(pub *const T, pub usize);

#[repr(C)]
pub struct Value {
    pub id: usize,
    pub name: Text,
    pub dtype: i32,
    pub rank: i32,
    pub shape: *const i64,
    pub layout: *const i32,
    pub strides: *const i64,
    pub elements: i64,
    pub bytes: usize,
    pub data: *const u8,
    pub key: *const u8,
    pub sizes: *const *const Size,
}

#[repr(C)]
pub struct Node {
    pub op: Text,
    pub name: Text,
    pub attributes: List<Attribute>,
    pub inputs: List<*const Value>,
    pub outputs: List<*const Value>,
    pub attribute_sizes: *const *const *const Size,
}

#[repr(C)]
pub struct Group {
    pub pattern: Text,
    pub nodes: List<*const Node>,
    pub root: *const Node,
    pub inputs: List<*const Value>,
}

#[repr(C)]
pub struct Region {
    pub groups: List<*const Group>,
    pub inputs: List<*const Value>,
    pub outputs: List<*const Value>,
    pub values: List<*const Value>,
    pub symbols: List<Text>,
}

#[repr(C)]
#[derive(Default)]
pub struct Executable {
    pub object: Object,
    pub scratch_bytes: usize,
}

#[repr(C)]
pub struct Run {
    pub executable: Object,
    pub context: Object,
    pub inputs: *const *mut c_void,
    pub outputs: *const *mut c_void,
    pub scratch: *mut u8,
    pub stream: *mut c_void,
}

#[repr(C)]
pub struct PatternNode {
    pub ops: Text,
    pub inputs: [i32; 8],
}

#[repr(C)]
pub struct Notation {
    pub names: *const Text,
    pub floor_div: Text,
}

#[repr(C)]
pub struct Call {
    pub size: usize,
    pub host: *const Host,
    pub backend: Object,
    pub frame: *const c_void,
    pub message: [u8; MAX_MESSAGE],
}

pub type Fill = unsafe extern "C" fn(*mut Call, Object, *mut u8) -> i32;

#[repr(C)]
pub struct Host {
    pub size: usize,
    pub threads: usize,
    pub option: unsafe extern "C" fn(*mut Call, Text) -> Text,
    pub setting: unsafe extern "C" fn(*mut Call, Text) -> Text,
    pub log: unsafe extern "C" fn(*mut Call, i32, Text),
    pub parallel_for: unsafe extern "C" fn(*mut Call, usize, Task, Object),
    pub keep: unsafe extern "C" fn(*mut Call, *const Value) -> *const u8,
    pub packed: unsafe extern "C" fn(*mut Call, *const u8, usize, usize, Fill, Object) -> *const u8,
    pub add_pattern: unsafe extern "C" fn(*mut Call, Text, *const PatternNode, usize),
    pub set_layout: unsafe extern "C" fn(*mut Call, *const Value, *const i32),
    pub write: unsafe extern "C" fn(*mut Call, *const u8, usize),
    pub add_file: unsafe extern "C" fn(*mut Call, Text, *const u8, usize),
    pub add_command: unsafe extern "C" fn(*mut Call, *const Text, usize),
    pub add_update: unsafe extern "C" fn(*mut Call, usize, usize),
    pub time: unsafe extern "C" fn(*mut Call, Text, Text, i32, Task, Object),
    pub is_within: unsafe extern "C" fn(*mut Call, *const Size, i64, i64) -> bool,
    pub is_multiple_of: unsafe extern "C" fn(*mut Call, *const Size, i64) -> bool,
    pub are_equal: unsafe extern "C" fn(*mut Call, *const Size, *const Size) -> bool,
    pub size_text: unsafe extern "C" fn(*mut Call, *const Size, Notation) -> Text,
    pub guard_text: unsafe extern "C" fn(*mut Call, usize, Notation) -> Text,
}

/// An optional function of a backend, with its arguments after the call.
macro_rules! function {
    ($($argument:ty),*) => { Option<unsafe extern "C" fn(*mut Call $(, $argument)*) -> i32> };
}

pub type Release = function!(Object);

#[repr(C)]
pub struct Backend {
    pub abi: u32,
    pub size: u32,
    pub create: function!(),
    pub destroy: function!(),
    pub probe: function!(),
    pub patterns: function!(),
    pub check: function!(*const Group),
    pub infer_layout: function!(*const Group),
    pub rewrite: function!(*const Group),
    pub cost: function!(*const Group, *mut f32),
    pub emit: function!(*const Region),
    pub compile: function!(*const Region, *mut Executable),
    pub release: Release,
    pub create_context: function!(Object, *mut Object),
    pub release_context: Release,
    pub run: function!(*const Run),
    pub fingerprint: function!(*mut bool),
    pub save: function!(Object),
    pub load: function!(*const Region, *const u8, usize, *mut Executable),
    pub make_template: function!(*const Region, *mut Object),
    pub bind: function!(Object, *const Region, *const i64, *mut Executable),
    pub release_template: Release,
    pub emit_free: function!(*const Region),
    pub locate: function!(*mut DLDevice),
    pub allocate: function!(usize, *mut Object),
    pub free_memory: Release,
    pub create_stream: function!(*mut Object),
    pub release_stream: Release,
    pub copy: function!(*const Transfer, Object),
    pub wait: function!(Object),
}
