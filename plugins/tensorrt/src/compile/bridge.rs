//! The functions of `bridge.cpp`, and owners for what they make.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use libloading::Library;
use tenon_plugin_api::{Error, Result};

use super::encode::Encoded;
use super::memory::Memory;
use crate::options::BuildOptions;

/// A message, or null for success.
pub type Failure = *const c_char;
type Receive = unsafe extern "C" fn(&mut Vec<u8>, *const u8, usize);
type Handle = *mut c_void;

pub struct Bridge {
    /// CUDA's index of the GPU that it builds for and runs on.
    pub device: c_int,
    pub memory: Memory,
    describe: unsafe extern "C" fn(c_int, Receive, &mut Vec<u8>) -> Failure,
    build: unsafe extern "C" fn(
        c_int,
        *const i64,
        usize,
        &BuildOptions,
        Receive,
        &mut Vec<u8>,
    ) -> Failure,
    load: unsafe extern "C" fn(c_int, *const u8, usize, *const u8, usize, &mut Handle) -> Failure,
    kernels: unsafe extern "C" fn(Handle, Receive, &mut Vec<u8>) -> Failure,
    prepare: unsafe extern "C" fn(Handle, &mut Handle) -> Failure,
    run: unsafe extern "C" fn(Handle, *const Binding, usize, usize, *mut c_void) -> Failure,
    free_engine: unsafe extern "C" fn(Handle),
    free_context: unsafe extern "C" fn(Handle, Handle),
}

/// The struct of this name in `engine.hpp`.
#[repr(C)]
pub struct Binding {
    pub name: *const c_char,
    pub data: *mut c_void,
    pub is_on_gpu: bool,
    pub shape: Dims,
}

/// TensorRT's struct of this name.
#[repr(C)]
pub struct Dims {
    pub rank: i32,
    pub sizes: [i64; 8],
}

/// An engine on the GPU.
pub struct Engine {
    bridge: Arc<Bridge>,
    handle: Handle,
}

/// An execution context and its GPU buffers.
pub struct Context {
    engine: Arc<Engine>,
    handle: Handle,
}

// SAFETY: TensorRT lets any thread make contexts from an engine, and nothing else changes one.
unsafe impl Send for Engine {}
// SAFETY: as above.
unsafe impl Sync for Engine {}
// SAFETY: a context selects its GPU on whichever thread uses it.
unsafe impl Send for Context {}

impl Bridge {
    pub fn new(library: &'static Library, device: c_int) -> Result<Self> {
        // SAFETY: the fields have the types of these functions in `bridge.cpp`.
        unsafe {
            Ok(Self {
                device,
                memory: Memory::new(library, device)?,
                describe: *library.get("tenon_describe")?,
                build: *library.get("tenon_build")?,
                load: *library.get("tenon_load")?,
                kernels: *library.get("tenon_kernels")?,
                prepare: *library.get("tenon_prepare")?,
                run: *library.get("tenon_run")?,
                free_engine: *library.get("tenon_free_engine")?,
                free_context: *library.get("tenon_free_context")?,
            })
        }
    }

    /// The library's version and the GPU. It fails if the library does not support that GPU.
    pub fn describe(&self) -> Result<String> {
        let mut text = Vec::new();
        // SAFETY: `receive` is given `text` back.
        unsafe { outcome((self.describe)(self.device, receive, &mut text)) }?;
        Ok(String::from_utf8_lossy(&text).into())
    }

    /// A serialised engine.
    pub fn build(&self, calls: &Encoded, options: &BuildOptions) -> Result<Vec<u8>> {
        let (words, mut plan) = (calls.words(), Vec::new());
        // SAFETY: the words are whole calls, and `calls` keeps the weights that they point to.
        unsafe {
            outcome((self.build)(
                self.device,
                words.as_ptr(),
                words.len(),
                options,
                receive,
                &mut plan,
            ))
        }?;
        Ok(plan)
    }

    /// `kernels` are those of [`Engine::kernels`], or none.
    pub fn load(self: &Arc<Self>, plan: &[u8], kernels: &[u8]) -> Result<Engine> {
        let mut handle = ptr::null_mut();
        // SAFETY: TensorRT copies what it needs of both.
        unsafe {
            outcome((self.load)(
                self.device,
                plan.as_ptr(),
                plan.len(),
                kernels.as_ptr(),
                kernels.len(),
                &mut handle,
            ))
        }?;
        Ok(Engine { bridge: self.clone(), handle })
    }
}

impl Engine {
    pub fn device(&self) -> c_int {
        self.bridge.device
    }

    /// What TensorRT-RTX has compiled for its contexts so far.
    pub fn kernels(&self) -> Result<Vec<u8>> {
        let mut kernels = Vec::new();
        // SAFETY: `receive` is given `kernels` back.
        unsafe { outcome((self.bridge.kernels)(self.handle, receive, &mut kernels)) }?;
        Ok(kernels)
    }
}

impl Context {
    pub fn new(engine: &Arc<Engine>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the context keeps its engine.
        unsafe { outcome((engine.bridge.prepare)(engine.handle, &mut handle)) }?;
        Ok(Self { engine: engine.clone(), handle })
    }

    /// Runs the engine and waits for it. The first `inputs` bindings are read, the others written.
    ///
    /// # Safety
    /// Each binding must have the memory for its shape and for the type of its name, and `stream` must be
    /// a CUDA stream or null.
    pub unsafe fn run(
        &mut self,
        bindings: &[Binding],
        inputs: usize,
        stream: *mut c_void,
    ) -> Result<()> {
        let run = self.engine.bridge.run;
        // SAFETY: the caller vouches for the arguments.
        unsafe { outcome(run(self.handle, bindings.as_ptr(), inputs, bindings.len(), stream)) }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: its contexts are gone, for each of them kept it.
        unsafe { (self.bridge.free_engine)(self.handle) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is this context's own.
        unsafe { (self.engine.bridge.free_context)(self.engine.handle, self.handle) }
    }
}

unsafe extern "C" fn receive(receiver: &mut Vec<u8>, bytes: *const u8, count: usize) {
    // SAFETY: the bridge gives that many bytes.
    receiver.extend_from_slice(unsafe { slice::from_raw_parts(bytes, count) });
}

/// # Safety
/// `failure` must be what this thread's last call to the bridge returned.
pub unsafe fn outcome(failure: Failure) -> Result<()> {
    if failure.is_null() {
        return Ok(());
    }
    // SAFETY: the message lasts until this thread's next call.
    Err(Error::new(unsafe { CStr::from_ptr(failure) }.to_string_lossy()))
}
