//! The loaded library with its engine, and the streams that run on the host's threads.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tenon_plugin_api::sdk::Host;
use tenon_plugin_api::{Result, ensure, error};

use super::Format;
use super::api::{self, Api, Object};
use super::threadpool::ThreadPool;

/// The oldest oneDNN 3 whose headers the bindings were checked against.
const OLDEST_MINOR_VERSION: i32 = 13;
const REMEDY: &str = "run `tenon setup dnnl`";

/// oneDNN's engine for the processor.
pub struct Engine {
    pub(super) api: Api,
    pub(super) object: Object,
    /// The format of a linear layer's weights, by their shape. Asking oneDNN again is slow.
    pub(super) linear_formats: Mutex<FxHashMap<Vec<i64>, Arc<Format>>>,
    pool: ThreadPool,
}

impl Engine {
    /// Loads the library that `tenon setup` installed in `runtime_dir`.
    pub fn load(runtime_dir: &Path, host: Host) -> Result<Arc<Self>> {
        ensure!(cfg!(target_os = "linux"), "this backend runs models only on Linux");
        let path = runtime_dir.join("lib/libdnnl.so.3");
        let file = path.display();
        ensure!(path.exists(), "oneDNN is not installed in {}: {REMEDY}", runtime_dir.display());
        let api = Api::load(&path).map_err(|error| {
            error!("cannot load {file} ({}): {REMEDY}", error.source().unwrap_or(&error))
        })?;
        // SAFETY: the function returns a pointer to a static.
        let api::Version { minor, patch, cpu_runtime, .. } = *unsafe { &*(api.version)() };
        ensure!(
            minor >= OLDEST_MINOR_VERSION && cpu_runtime == api::RUNTIME_THREADPOOL,
            "{file} (3.{minor}.{patch}) is not a threadpool build of oneDNN \
             3.{OLDEST_MINOR_VERSION} or later: {REMEDY}"
        );
        // SAFETY: there is always a first processor engine.
        let create = |out| unsafe { (api.engine_create)(out, api::ENGINE_CPU, 0) };
        let object = api.create("create an engine", api.engine_destroy, create)?;
        Ok(Arc::new(Self {
            api,
            object,
            linear_formats: Mutex::default(),
            pool: ThreadPool::new(host),
        }))
    }

    pub fn host(&self) -> &Host {
        &self.pool.host
    }

    /// Whether oneDNN may use instructions that sum products of bytes in 32 bits.
    pub fn has_vnni(&self) -> bool {
        self.has_any(api::ISA_VNNI)
    }

    /// Whether it can multiply in bf16, if only by emulation.
    pub fn has_bf16(&self) -> bool {
        self.has_any(api::ISA_AVX512)
    }

    fn has_any(&self, bits: std::ffi::c_int) -> bool {
        // SAFETY: the function takes nothing, and only reads.
        cfg!(target_arch = "x86_64") && unsafe { (self.api.get_effective_cpu_isa)() } & bits != 0
    }

    /// Tells oneDNN how many threads to plan for. It keeps that for each calling thread.
    pub(super) fn announce_threads(&self) -> Result<()> {
        // SAFETY: the function takes any number.
        let status =
            unsafe { (self.api.threadpool_interop_set_max_concurrency)(self.pool.threads()) };
        self.api.check("set the number of threads", status)
    }
}

/// Runs kernels, one at a time, on the host's pool.
pub struct Stream {
    pub(super) object: Object,
    pub(super) engine: Arc<Engine>,
}

impl Stream {
    pub fn new(engine: &Arc<Engine>) -> Result<Self> {
        let (api, pool) = (&engine.api, std::ptr::from_ref(&engine.pool).cast_mut().cast());
        // SAFETY: the stream keeps the engine, and so the pool, alive and in place.
        let create =
            |out| unsafe { (api.threadpool_interop_stream_create)(out, engine.object.raw, pool) };
        let object = api.create("create a stream", api.stream_destroy, create)?;
        Ok(Self { object, engine: engine.clone() })
    }
}
