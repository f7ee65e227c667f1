//! The tables of functions that a provider gives to ONNX Runtime, as of [`VERSION`](super::api::VERSION).
//!
//! `tests/provider` compares the order of their fields with ONNX Runtime's header, whose names they
//! have.
#![allow(non_snake_case)]

use std::ffi::c_int;

use super::api::{Object, Status, Text};

/// An optional function that Tenon leaves out.
pub type Absent = Option<extern "C" fn()>;

#[repr(C)]
pub struct OrtEpFactory {
    pub ort_version_supported: u32,
    pub GetName: extern "C" fn(Object) -> Text,
    pub GetVendor: extern "C" fn(Object) -> Text,
    pub GetSupportedDevices: unsafe extern "C" fn(
        Object,
        *const Object,
        usize,
        *mut Object,
        usize,
        *mut usize,
    ) -> Status,
    pub CreateEp:
        unsafe extern "C" fn(Object, Object, Object, usize, Object, Object, *mut Object) -> Status,
    pub ReleaseEp: unsafe extern "C" fn(Object, Object),
    pub GetVendorId: extern "C" fn(Object) -> u32,
    pub GetVersion: extern "C" fn(Object) -> Text,
    pub ValidateCompiledModelCompatibilityInfo: Absent,
    pub CreateAllocator: unsafe extern "C" fn(Object, Object, Object, *mut Object) -> Status,
    pub ReleaseAllocator: extern "C" fn(Object, Object),
    pub CreateDataTransfer: unsafe extern "C" fn(Object, *mut Object) -> Status,
    pub IsStreamAware: extern "C" fn(Object) -> bool,
    pub CreateSyncStreamForDevice: Absent,
    pub GetHardwareDeviceIncompatibilityDetails: Absent,
    pub CreateExternalResourceImporterForDevice: Absent,
    pub GetNumCustomOpDomains: unsafe extern "C" fn(Object, *mut usize) -> Status,
    pub GetCustomOpDomains: unsafe extern "C" fn(Object, *mut Object, usize) -> Status,
}

#[repr(C)]
pub struct OrtEp {
    pub ort_version_supported: u32,
    pub GetName: extern "C" fn(Object) -> Text,
    pub GetCapability: unsafe extern "C" fn(Object, Object, Object) -> Status,
    pub Compile: unsafe extern "C" fn(
        Object,
        *const Object,
        *const Object,
        usize,
        *mut Object,
        Object,
    ) -> Status,
    pub ReleaseNodeComputeInfos: unsafe extern "C" fn(Object, *const Object, usize),
    pub GetPreferredDataLayout: Absent,
    pub ShouldConvertDataLayoutForOp: Absent,
    pub SetDynamicOptions: Absent,
    pub OnRunStart: Absent,
    pub OnRunEnd: Absent,
    pub CreateAllocator: Absent,
    pub CreateSyncStreamForDevice: Absent,
    pub GetCompiledModelCompatibilityInfo: Absent,
    pub GetKernelRegistry: Absent,
    pub IsConcurrentRunSupported: Absent,
}

#[repr(C)]
pub struct OrtNodeComputeInfo {
    pub ort_version_supported: u32,
    pub CreateState: unsafe extern "C" fn(Object, Object, *mut Object) -> Status,
    pub Compute: unsafe extern "C" fn(Object, Object, Object) -> Status,
    pub ReleaseState: extern "C" fn(Object, Object),
}

/// The table as of version [`OrtCustomOp::VERSION`], which has all that declaring an operator takes.
#[repr(C)]
pub struct OrtCustomOp {
    pub version: u32,
    pub CreateKernel: Absent,
    pub GetName: unsafe extern "C" fn(Object) -> Text,
    pub GetExecutionProviderType: extern "C" fn(Object) -> Text,
    pub GetInputType: unsafe extern "C" fn(Object, usize) -> c_int,
    pub GetInputTypeCount: unsafe extern "C" fn(Object) -> usize,
    pub GetOutputType: unsafe extern "C" fn(Object, usize) -> c_int,
    pub GetOutputTypeCount: unsafe extern "C" fn(Object) -> usize,
    pub KernelCompute: Absent,
    pub KernelDestroy: extern "C" fn(Object),
    pub GetInputCharacteristic: unsafe extern "C" fn(Object, usize) -> c_int,
    pub GetOutputCharacteristic: unsafe extern "C" fn(Object, usize) -> c_int,
    pub GetInputMemoryType: extern "C" fn(Object, usize) -> c_int,
    pub GetVariadicInputMinArity: extern "C" fn(Object) -> c_int,
    pub GetVariadicInputHomogeneity: extern "C" fn(Object) -> c_int,
    pub GetVariadicOutputMinArity: extern "C" fn(Object) -> c_int,
    pub GetVariadicOutputHomogeneity: extern "C" fn(Object) -> c_int,
    pub CreateKernelV2: extern "C" fn(Object, Object, Object, *mut Object) -> Status,
    pub KernelComputeV2: extern "C" fn(Object, Object) -> Status,
}

impl OrtCustomOp {
    pub const VERSION: u32 = 16;
}
