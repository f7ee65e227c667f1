//! An engine's execution contexts, which its runs share at all sizes.
//!
//! A context holds GPU memory for the engine's largest shapes, so there are only as many as there
//! have been runs at once.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tenon_plugin_api::Result;

use super::bridge::{Context, Engine};

pub struct Contexts {
    pub engine: Arc<Engine>,
    idle: Mutex<Vec<Context>>,
    returned: Condvar,
}

impl Contexts {
    /// Makes the first context, which compiles kernels and allocates memory. If that fails now, the
    /// host can still place the nodes elsewhere.
    pub fn new(engine: Engine) -> Result<Self> {
        let engine = Arc::new(engine);
        let idle = Mutex::new(vec![Context::new(&engine)?]);
        Ok(Self { engine, idle, returned: Condvar::new() })
    }

    /// Lends a context. If all are in use and the GPU has no room for another, it waits for one.
    pub fn with<T>(&self, work: impl FnOnce(&mut Context) -> T) -> T {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut context = spare.or_else(|| Context::new(&self.engine).ok()).unwrap_or_else(|| {
            let idle = self.returned.wait_while(idle(), |idle| idle.is_empty());
            idle.unwrap_or_else(PoisonError::into_inner).pop().expect("one has been returned")
        });
        let result = work(&mut context);
        idle().push(context);
        self.returned.notify_one();
        result
    }
}
