//! The functions and constants of `dnnl.h`, `dnnl_threadpool.h` and `dnnl_types.h` that are used.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::Library;
use tenon_plugin_api::{Result, bail, ensure};

/// A pointer to one of oneDNN's opaque objects.
pub type Raw = *mut c_void;
/// A `dnnl_status_t`.
pub type Status = c_int;
/// A `dnnl_dims_t`.
pub type Dims = [i64; 12];

pub const ENGINE_CPU: c_int = 1;
pub const RUNTIME_THREADPOOL: c_uint = 8;
pub const BF16: c_int = 2;
pub const F32: c_int = 3;
pub const S32: c_int = 4;
pub const S8: c_int = 5;
pub const U8: c_int = 6;
/// The bits of a `dnnl_cpu_isa_t` that stand for AVX-VNNI and AVX-512 VNNI.
pub const ISA_VNNI: c_int = 0x8 | 0x40;
/// The bit that stands for AVX-512.
pub const ISA_AVX512: c_int = 0x20;
pub const DATA_TYPE_UNDEF: c_int = 0;
pub const FORMAT_TAG_ANY: c_int = 1;
pub const FORWARD_INFERENCE: c_int = 96;
pub const SCRATCHPAD_MODE_USER: c_int = 1;

pub const USE_GLOBAL_STATS: c_uint = 0x1;
pub const USE_SCALE: c_uint = 0x2;
pub const USE_SHIFT: c_uint = 0x4;
pub const RMS_NORM: c_uint = 0x20;

pub const QUERY_IMPL_INFO_STR: c_int = 8;
pub const QUERY_EXEC_ARG_MD: c_int = 255;

pub const ARG_SRC: c_int = 1;
pub const ARG_SRC_1: c_int = 2;
pub const ARG_DST: c_int = 17;
pub const ARG_WEIGHTS: c_int = 33;
pub const ARG_BIAS: c_int = 41;
pub const ARG_MEAN: c_int = 49;
pub const ARG_VARIANCE: c_int = 50;
pub const ARG_SCALE: c_int = 51;
pub const ARG_SHIFT: c_int = 52;
pub const ARG_SCRATCHPAD: c_int = 80;
pub const ARG_MULTIPLE_SRC: c_int = 1024;
pub const ARG_ATTR_SCALES: c_int = 4096;
pub const ARG_ATTR_ZERO_POINTS: c_int = 8192;
pub const ARG_ATTR_MULTIPLE_POST_OP_BASE: c_int = 32768;

/// A `dnnl_version_t`.
#[repr(C)]
pub struct Version {
    major: c_int,
    pub minor: c_int,
    pub patch: c_int,
    hash: *const c_char,
    pub cpu_runtime: c_uint,
    gpu_runtime: c_uint,
}

/// A `dnnl_exec_arg_t`.
#[repr(C)]
pub struct ExecArg {
    pub arg: c_int,
    pub memory: Raw,
}

/// Declares the table of functions. Each is named as in C, without `dnnl_`.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)+) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)+
        }

        impl Api {
            /// Loads the library for good: it has thread-local objects with destructors.
            pub fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: the file is the oneDNN that the user installed.
                let library = Box::leak(Box::new(unsafe { Library::new(path) }?));
                // SAFETY: each type is the one that the headers declare, and the library stays.
                unsafe { Ok(Self { $($name: *library.get(concat!("dnnl_", stringify!($name)))?,)+ }) }
            }
        }
    };
}

functions! {
    version() -> *const Version;
    status2str(Status) -> *const c_char;
    get_effective_cpu_isa() -> c_int;
    engine_create(*mut Raw, c_int, usize) -> Status;
    engine_destroy(Raw) -> Status;
    threadpool_interop_set_max_concurrency(c_int) -> Status;
    threadpool_interop_stream_create(*mut Raw, Raw, Raw) -> Status;
    stream_destroy(Raw) -> Status;

    memory_desc_create_with_strides(*mut Raw, c_int, &Dims, c_int, &Dims) -> Status;
    memory_desc_create_with_tag(*mut Raw, c_int, &Dims, c_int, c_int) -> Status;
    memory_desc_clone(*mut Raw, Raw) -> Status;
    memory_desc_get_size(Raw) -> usize;
    memory_desc_get_blob(*mut u8, *mut usize, Raw) -> Status;
    memory_desc_destroy(Raw) -> Status;
    memory_create(*mut Raw, Raw, Raw, *mut c_void) -> Status;
    memory_set_data_handle(Raw, *mut c_void) -> Status;
    memory_destroy(Raw) -> Status;

    post_ops_create(*mut Raw) -> Status;
    post_ops_append_sum(Raw, f32, i32, c_int) -> Status;
    post_ops_append_eltwise(Raw, c_int, f32, f32) -> Status;
    post_ops_append_binary(Raw, c_int, Raw) -> Status;
    post_ops_destroy(Raw) -> Status;
    primitive_attr_create(*mut Raw) -> Status;
    primitive_attr_set_scratchpad_mode(Raw, c_int) -> Status;
    primitive_attr_set_post_ops(Raw, Raw) -> Status;
    primitive_attr_set_scales_mask(Raw, c_int, c_int) -> Status;
    primitive_attr_set_zero_points_mask(Raw, c_int, c_int) -> Status;
    primitive_attr_destroy(Raw) -> Status;

    reorder_primitive_desc_create(*mut Raw, Raw, Raw, Raw, Raw, Raw) -> Status;
    convolution_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, c_int, Raw, Raw, Raw, Raw, &Dims, &Dims, &Dims, &Dims, Raw
    ) -> Status;
    deconvolution_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, c_int, Raw, Raw, Raw, Raw, &Dims, &Dims, &Dims, &Dims, Raw
    ) -> Status;
    matmul_primitive_desc_create(*mut Raw, Raw, Raw, Raw, Raw, Raw, Raw) -> Status;
    pooling_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, c_int, Raw, Raw, &Dims, &Dims, &Dims, &Dims, &Dims, Raw
    ) -> Status;
    eltwise_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, c_int, Raw, Raw, f32, f32, Raw
    ) -> Status;
    binary_primitive_desc_create(*mut Raw, Raw, c_int, Raw, Raw, Raw, Raw) -> Status;
    softmax_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, c_int, Raw, Raw, c_int, Raw
    ) -> Status;
    reduction_primitive_desc_create(*mut Raw, Raw, c_int, Raw, Raw, f32, f32, Raw) -> Status;
    concat_primitive_desc_create(*mut Raw, Raw, Raw, c_int, c_int, *const Raw, Raw) -> Status;
    batch_normalization_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, Raw, Raw, f32, c_uint, Raw
    ) -> Status;
    group_normalization_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, Raw, Raw, i64, f32, c_uint, Raw
    ) -> Status;
    layer_normalization_forward_primitive_desc_create(
        *mut Raw, Raw, c_int, Raw, Raw, Raw, f32, c_uint, Raw
    ) -> Status;

    primitive_desc_query(Raw, c_int, c_int, *mut c_void) -> Status;
    primitive_desc_query_md(Raw, c_int, c_int) -> Raw;
    primitive_desc_destroy(Raw) -> Status;
    primitive_create(*mut Raw, Raw) -> Status;
    primitive_execute(Raw, Raw, c_int, *const ExecArg) -> Status;
    primitive_destroy(Raw) -> Status;
}

impl Api {
    /// Turns the status of an attempt to do `what` into a result.
    pub fn check(&self, what: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any status.
        let reason = unsafe { CStr::from_ptr((self.status2str)(status)) };
        bail!("oneDNN could not {what}: {}", reason.to_string_lossy())
    }

    /// Calls a function that makes an object, which `destroy` will free.
    pub fn create(
        &self,
        what: &str,
        destroy: unsafe extern "C" fn(Raw) -> Status,
        create: impl FnOnce(*mut Raw) -> Status,
    ) -> Result<Object> {
        let mut raw = std::ptr::null_mut();
        let status = create(&raw mut raw);
        self.adopt(what, status, raw, destroy)
    }

    /// Takes over an object that a function made, if its status says that it did.
    pub fn adopt(
        &self,
        what: &str,
        status: Status,
        raw: Raw,
        destroy: unsafe extern "C" fn(Raw) -> Status,
    ) -> Result<Object> {
        self.check(what, status).map(|()| Object { raw, destroy })
    }
}

/// One of oneDNN's objects, freed on drop.
pub struct Object {
    pub raw: Raw,
    destroy: unsafe extern "C" fn(Raw) -> Status,
}

// SAFETY: no object is tied to a thread.
unsafe impl Send for Object {}
// SAFETY: engines, descriptors and primitives are immutable. Streams and memory objects are not,
// and their wrappers change them only through `&mut self`.
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this is the object's own destructor, and it is called once.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// A list as a `dnnl_dims_t`.
pub fn dims<T: Copy + TryInto<i64>>(values: &[T]) -> Result<Dims> {
    let mut dims = Dims::default();
    ensure!(values.len() <= dims.len(), "oneDNN takes at most {} axes", dims.len());
    for (dim, &value) in dims.iter_mut().zip(values) {
        let Ok(value) = value.try_into() else { bail!("a size does not fit in 64 bits") };
        *dim = value;
    }
    Ok(dims)
}
