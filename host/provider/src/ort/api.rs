//! ONNX Runtime's table of functions, and its statuses.
//!
//! The table only ever grows, so a function is known by its position in `struct OrtApi`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use tenon_plugin_api::{Error, Result, abi};

/// The version of the interface that is used, which is the minor version of the oldest release.
pub const VERSION: u32 = 24;

/// Any of ONNX Runtime's opaque objects.
pub type Object = *const c_void;
pub type Text = *const c_char;
/// Null means success.
pub type Status = *mut c_void;

/// Values of `OrtErrorCode`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Code {
    InvalidArgument = 2,
    ProviderFailed = 11,
}

#[repr(C)]
pub struct ApiBase {
    get_api: unsafe extern "C" fn(version: u32) -> *const Object,
    get_version_string: unsafe extern "C" fn() -> Text,
}

/// The first functions of `OrtEpApi`.
#[repr(C)]
pub struct ProviderApi {
    pub create_ep_device: unsafe extern "C" fn(
        factory: Object,
        hardware: Object,
        metadata: Object,
        options: Object,
        out: *mut Object,
    ) -> Status,
    release_ep_device: Object,
    pub add_nodes_to_fuse: unsafe extern "C" fn(
        support: Object,
        nodes: *const Object,
        count: usize,
        options: *const FusionOptions,
    ) -> Status,
}

#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

/// The address of the table.
static TABLE: OnceLock<usize> = OnceLock::new();

static RELEASE: OnceLock<u32> = OnceLock::new();

/// The minor version of the ONNX Runtime that has loaded the provider.
pub fn release() -> u32 {
    *RELEASE.get().unwrap_or(&VERSION)
}

/// Chooses the ONNX Runtime that all other functions call, or gives its status for a refusal.
///
/// # Safety
/// `base` is ONNX Runtime's own.
pub unsafe fn connect(base: &ApiBase) -> Result<(), Status> {
    // SAFETY: every release has these functions, and a table for version 1 that starts with
    // `CreateStatus`.
    unsafe {
        let table = (base.get_api)(VERSION);
        let found = text((base.get_version_string)());
        let reason = if table.is_null() {
            format!("Tenon's provider needs ONNX Runtime 1.{VERSION} or later, and this is {found}")
        } else if *TABLE.get_or_init(|| table.expose_provenance()) != table.addr() {
            "Tenon's provider already serves another copy of ONNX Runtime in this process".into()
        } else {
            let minor = found.split('.').nth(1).and_then(|minor| minor.parse().ok());
            RELEASE.get_or_init(|| minor.unwrap_or(VERSION));
            return Ok(());
        };
        let create: unsafe extern "C" fn(Code, Text) -> Status = *(base.get_api)(1).cast();
        Err(create(Code::ProviderFailed, c_string(&reason).as_ptr()))
    }
}

macro_rules! functions {
    ($($position:literal $name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {$(
        #[allow(non_snake_case)]
        pub unsafe fn $name($($argument: $ty),*) $(-> $result)? {
            let table = TABLE.get().expect("`connect` comes before every other call");
            let table = ptr::with_exposed_provenance::<unsafe extern "C" fn($($ty),*) $(-> $result)?>(*table);
            // SAFETY: the table of `VERSION` has this function here. The caller answers for the rest.
            unsafe { (*table.add($position))($($argument),*) }
        }
    )*};
}

// `tests/provider` compares these positions with ONNX Runtime's header.
functions! {
    0 CreateStatus(code: Code, message: Text) -> Status;
    2 GetErrorMessage(status: Status) -> Text;
    26 CreateCustomOpDomain(name: Text, out: *mut Object) -> Status;
    27 CustomOpDomain_Add(domain: Object, operator: Object) -> Status;
    51 GetTensorMutableData(value: Object, out: *mut *mut u8) -> Status;
    55 CastTypeInfoToTensorInfo(ty: Object, out: *mut Object) -> Status;
    56 GetOnnxTypeFromTypeInfo(ty: Object, out: *mut c_int) -> Status;
    60 GetTensorElementType(info: Object, out: *mut c_int) -> Status;
    61 GetDimensionsCount(info: Object, out: *mut usize) -> Status;
    62 GetDimensions(info: Object, out: *mut i64, count: usize) -> Status;
    63 GetSymbolicDimensions(info: Object, out: *mut Text, count: usize) -> Status;
    65 GetTensorTypeAndShape(value: Object, out: *mut Object) -> Status;
    90 KernelContext_GetInput(context: Object, index: usize, out: *mut Object) -> Status;
    91 KernelContext_GetOutput(context: Object, index: usize, dims: *const i64, rank: usize, out: *mut Object) -> Status;
    93 ReleaseStatus(status: Status);
    96 ReleaseValue(value: Object);
    99 ReleaseTensorTypeAndShapeInfo(info: Object);
    101 ReleaseCustomOpDomain(domain: Object);
    247 Logger_LogMessage(logger: Object, level: c_int, message: Text, file: Text, line: c_int, function: Text) -> Status;
    248 Logger_GetLoggingSeverityLevel(logger: Object, out: *mut c_int) -> Status;
    272 ReadOpAttr(attribute: Object, kind: c_int, data: *mut u8, capacity: usize, size: *mut usize) -> Status;
    274 KernelContext_ParallelFor(context: Object, task: unsafe extern "C" fn(Object, usize), count: usize, batches: usize, data: Object) -> Status;
    289 GetValueInfoName(info: Object, out: *mut Text) -> Status;
    290 GetValueInfoTypeInfo(info: Object, out: *mut Object) -> Status;
    298 GetKeyValuePairs(pairs: Object, keys: *mut *const Text, values: *mut *const Text, count: *mut usize);
    300 ReleaseKeyValuePairs(pairs: Object);
    307 HardwareDevice_Type(device: Object) -> c_int;
    317 GetEpApi() -> &'static ProviderApi;
    318 GetTensorSizeInBytes(value: Object, out: *mut usize) -> Status;
    326 ValueInfo_GetInitializerValue(info: Object, out: *mut Object) -> Status;
    331 ValueInfo_IsConstantInitializer(info: Object, out: *mut bool) -> Status;
    336 Graph_GetNumOperatorSets(graph: Object, out: *mut usize) -> Status;
    337 Graph_GetOperatorSets(graph: Object, domains: *mut Text, versions: *mut i64, count: usize) -> Status;
    338 Graph_GetNumInputs(graph: Object, out: *mut usize) -> Status;
    339 Graph_GetInputs(graph: Object, out: *mut Object, count: usize) -> Status;
    340 Graph_GetNumOutputs(graph: Object, out: *mut usize) -> Status;
    341 Graph_GetOutputs(graph: Object, out: *mut Object, count: usize) -> Status;
    342 Graph_GetNumInitializers(graph: Object, out: *mut usize) -> Status;
    343 Graph_GetInitializers(graph: Object, out: *mut Object, count: usize) -> Status;
    344 Graph_GetNumNodes(graph: Object, out: *mut usize) -> Status;
    345 Graph_GetNodes(graph: Object, out: *mut Object, count: usize) -> Status;
    346 Graph_GetParentNode(graph: Object, out: *mut Object) -> Status;
    349 Node_GetName(node: Object, out: *mut Text) -> Status;
    350 Node_GetOperatorType(node: Object, out: *mut Text) -> Status;
    351 Node_GetDomain(node: Object, out: *mut Text) -> Status;
    353 Node_GetNumInputs(node: Object, out: *mut usize) -> Status;
    354 Node_GetInputs(node: Object, out: *mut Object, count: usize) -> Status;
    355 Node_GetNumOutputs(node: Object, out: *mut usize) -> Status;
    356 Node_GetOutputs(node: Object, out: *mut Object, count: usize) -> Status;
    357 Node_GetNumImplicitInputs(node: Object, out: *mut usize) -> Status;
    358 Node_GetImplicitInputs(node: Object, out: *mut Object, count: usize) -> Status;
    359 Node_GetNumAttributes(node: Object, out: *mut usize) -> Status;
    360 Node_GetAttributes(node: Object, out: *mut Object, count: usize) -> Status;
    362 OpAttr_GetTensorAttributeAsOrtValue(attribute: Object, out: *mut Object) -> Status;
    363 OpAttr_GetType(attribute: Object, out: *mut c_int) -> Status;
    364 OpAttr_GetName(attribute: Object, out: *mut Text) -> Status;
    365 Node_GetNumSubgraphs(node: Object, out: *mut usize) -> Status;
    366 Node_GetSubgraphs(node: Object, out: *mut Object, count: usize, names: *mut Text) -> Status;
    368 Node_GetEpName(node: Object, out: *mut Text) -> Status;
    378 GetTensorData(value: Object, out: *mut *const u8) -> Status;
    379 GetSessionOptionsConfigEntries(options: Object, out: *mut Object) -> Status;
    390 TensorTypeAndShape_HasShape(info: Object) -> bool;
}

/// Turns a status that ONNX Runtime has given into a result.
///
/// # Safety
/// It is null or live, and is not used again.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the message is copied before its status is released.
    unsafe {
        let error = Error::new(text(GetErrorMessage(status)));
        ReleaseStatus(status);
        Err(error)
    }
}

/// Calls a function that gives one property of an object.
///
/// # Safety
/// The object is live, and of the kind that the function takes.
pub unsafe fn get<T: Default>(
    function: unsafe fn(Object, *mut T) -> Status,
    object: Object,
) -> Result<T> {
    let mut property = T::default();
    // SAFETY: the caller answers for the object.
    unsafe { check(function(object, &raw mut property)) }?;
    Ok(property)
}

/// Calls a function that fills a list of this length.
///
/// # Safety
/// As for [`get`].
pub unsafe fn list<T: Default + Clone>(
    function: unsafe fn(Object, *mut T, usize) -> Status,
    object: Object,
    count: usize,
) -> Result<Vec<T>> {
    let mut items = vec![T::default(); count];
    if count > 0 {
        // SAFETY: the caller answers for the object, and the list has that length.
        unsafe { check(function(object, items.as_mut_ptr(), count)) }?;
    }
    Ok(items)
}

/// A copy of a C string. Null is the empty one. Bytes that are not UTF-8 are escaped, so that names
/// which differ in them stay different.
///
/// # Safety
/// It is null or live.
pub unsafe fn text(pointer: Text) -> String {
    // SAFETY: the caller answers for it.
    let bytes = if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } }.to_bytes();
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), String::from)
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no zero byte is left")
}

/// Runs the body of a function that ONNX Runtime calls. An error or a panic becomes its status.
pub fn status(code: Code, body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = abi::result(abi::guard(body)) else { return ptr::null_mut() };
    // SAFETY: the message is copied during the call.
    unsafe { CreateStatus(code, c_string(&format!("Tenon: {error}")).as_ptr()) }
}

/// The entries of a session's configuration.
///
/// # Safety
/// `options` are live `OrtSessionOptions`.
pub unsafe fn configuration(options: Object) -> Result<Vec<(String, String)>> {
    let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
    // SAFETY: both lists have `count` strings, which are copied before their owner is released.
    unsafe {
        let pairs = get(GetSessionOptionsConfigEntries, options)?;
        GetKeyValuePairs(pairs, &raw mut keys, &raw mut values, &raw mut count);
        let entries = (0..count).map(|it| (text(*keys.add(it)), text(*values.add(it)))).collect();
        ReleaseKeyValuePairs(pairs);
        Ok(entries)
    }
}
