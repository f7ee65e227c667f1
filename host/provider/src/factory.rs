//! The library's entry points, and the factory that makes a provider for each session.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use tenon_plugin_api::ensure;

use crate::operators::Domains;
use crate::ort::Logger;
use crate::ort::api::{self, ApiBase, Code, Object, Status, Text, check, status};
use crate::ort::tables::OrtEpFactory;
use crate::provider::Provider;
use crate::{NAME, installation};

/// A value of `OrtHardwareDeviceType`.
const PROCESSOR: c_int = 0;

/// ONNX Runtime passes the table's address to each function in it.
#[repr(C)]
struct Factory {
    table: OrtEpFactory,
    domains: Domains,
}

const TABLE: OrtEpFactory = OrtEpFactory {
    ort_version_supported: api::VERSION,
    GetName: name,
    GetVendor: vendor,
    GetSupportedDevices: supported_devices,
    CreateEp: create_provider,
    ReleaseEp: release_provider,
    GetVendorId: vendor_id,
    GetVersion: version,
    ValidateCompiledModelCompatibilityInfo: None,
    CreateAllocator: create_allocator,
    ReleaseAllocator: release_allocator,
    CreateDataTransfer: create_data_transfer,
    IsStreamAware: is_stream_aware,
    CreateSyncStreamForDevice: None,
    GetHardwareDeviceIncompatibilityDetails: None,
    CreateExternalResourceImporterForDevice: None,
    GetNumCustomOpDomains: count_domains,
    GetCustomOpDomains: list_domains,
};

/// Is called when the library is registered.
///
/// # Safety
/// Only ONNX Runtime calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn CreateEpFactories(
    _registration: Text,
    base: &ApiBase,
    _logger: Object,
    factories: *mut Object,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: the table is ONNX Runtime's own.
    if let Err(refusal) = unsafe { api::connect(base) } {
        return refusal;
    }
    status(Code::ProviderFailed, || {
        ensure!(capacity > 0, "ONNX Runtime has no room for a factory");
        installation::settle()?;
        let factory = Box::new(Factory { table: TABLE, domains: Domains::discover()? });
        // SAFETY: both point to room for a result.
        unsafe { (*factories, *count) = (Box::into_raw(factory).cast(), 1) };
        Ok(())
    })
}

/// Is called when the library is unregistered.
///
/// # Safety
/// Only ONNX Runtime calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ReleaseEpFactory(factory: Object) -> Status {
    // SAFETY: it came from `CreateEpFactories`, and is not used again.
    drop(unsafe { Box::from_raw(factory.cast::<Factory>().cast_mut()) });
    ptr::null_mut()
}

/// The provider's name, for any of its tables.
pub extern "C" fn name(_: Object) -> Text {
    NAME.as_ptr()
}

extern "C" fn vendor(_: Object) -> Text {
    c"Tenon".as_ptr()
}

/// Tenon makes no hardware, so it has no PCI number.
extern "C" fn vendor_id(_: Object) -> u32 {
    0
}

extern "C" fn version(_: Object) -> Text {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Tensors cross the boundary in main memory, whichever backends compute. So the one device is the
/// processor.
unsafe extern "C" fn supported_devices(
    factory: Object,
    hardware: *const Object,
    hardware_count: usize,
    devices: *mut Object,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: both lists have the lengths that come with them, and ONNX Runtime takes the new device.
    status(Code::ProviderFailed, || unsafe {
        let mut hardware = (0..hardware_count).map(|index| *hardware.add(index));
        let processor = hardware.find(|&it| api::HardwareDevice_Type(it) == PROCESSOR);
        *count = 0;
        if let Some(processor) = processor.filter(|_| capacity > 0) {
            let create = api::GetEpApi().create_ep_device;
            check(create(factory, processor, ptr::null(), ptr::null(), devices))?;
            *count = 1;
        }
        Ok(())
    })
}

unsafe extern "C" fn create_provider(
    _factory: Object,
    _devices: Object,
    _metadata: Object,
    _device_count: usize,
    options: Object,
    logger: Object,
    out: *mut Object,
) -> Status {
    // SAFETY: the options are live during the call, and the session's logger as long as it runs.
    status(Code::InvalidArgument, || unsafe {
        let provider = Provider::new(&api::configuration(options)?, Logger::dispatch(logger)?)?;
        *out = Box::into_raw(Box::new(provider)).cast();
        Ok(())
    })
}

unsafe extern "C" fn release_provider(_factory: Object, provider: Object) {
    // SAFETY: it came from `create_provider`, and is not used again.
    drop(unsafe { Box::from_raw(provider.cast::<Provider>().cast_mut()) });
}

/// Null stands for ONNX Runtime's own allocator.
unsafe extern "C" fn create_allocator(_: Object, _: Object, _: Object, out: *mut Object) -> Status {
    // SAFETY: it points to room for the result.
    unsafe { *out = ptr::null() };
    ptr::null_mut()
}

extern "C" fn release_allocator(_: Object, _: Object) {}

/// Null says that there is no memory to transfer to.
unsafe extern "C" fn create_data_transfer(_: Object, out: *mut Object) -> Status {
    // SAFETY: it points to room for the result.
    unsafe { *out = ptr::null() };
    ptr::null_mut()
}

extern "C" fn is_stream_aware(_: Object) -> bool {
    false
}

unsafe extern "C" fn count_domains(factory: Object, count: *mut usize) -> Status {
    // SAFETY: the factory is one of this file's, and `count` points to room for the result.
    unsafe { *count = (*factory.cast::<Factory>()).domains.raw().len() };
    ptr::null_mut()
}

unsafe extern "C" fn list_domains(factory: Object, out: *mut Object, capacity: usize) -> Status {
    // SAFETY: the factory is one of this file's, and the list has room for `capacity`.
    unsafe {
        let domains = (*factory.cast::<Factory>()).domains.raw();
        domains.iter().take(capacity).enumerate().for_each(|(index, &it)| *out.add(index) = it);
    }
    ptr::null_mut()
}
