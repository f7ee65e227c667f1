//! The child process of one isolated plugin, and the requests that the host makes of it.

use std::process::Command;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::error;
use tenon_transport::{ChildProcess, Message};

use super::protocol::{Request, SERVE_FLAG, VERSION};
use crate::error::CallError;
use crate::program::program;

/// How long a child has for its destructors.
const FAREWELL: Duration = Duration::from_secs(2);

/// A child that has loaded a plugin. Dropping it unloads the plugin and ends the child.
pub struct PluginProcess {
    child: ChildProcess,
    timeout: Duration,
}

impl PluginProcess {
    /// Starts a child and sends it the request that loads its plugin. Each call may take `timeout`.
    pub fn start(load: Request, timeout: Duration) -> Result<Self, CallError> {
        let program = program();
        let mut command = Command::new(&program);
        command.args([SERVE_FLAG, VERSION]);
        command.args(tracing::enabled!(tracing::Level::DEBUG).then_some("--verbose"));
        let child = ChildProcess::spawn(command).map_err(|why| {
            error!("cannot start {program:?} (TENON_PROGRAM names another): {why}")
        })?;
        let mut process = Self { child, timeout };
        process.ask::<()>(load)?;
        Ok(process)
    }

    /// Whether it can take another call.
    pub fn is_alive(&self) -> bool {
        self.child.is_alive()
    }

    /// The answer to a request that has no blobs either way.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: impl Into<Request>,
    ) -> Result<T, CallError> {
        Ok(self.exchange(request, &[])?.body)
    }

    /// The answer to a request. The error is the plugin's own, or says how the child ended.
    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        request: impl Into<Request>,
        blobs: &[Blob],
    ) -> Result<Message<T>, CallError> {
        let reply: Message<Result<T, CallError>> =
            self.child.call(&request.into(), blobs, self.timeout)?;
        Ok(Message { body: reply.body?, blobs: reply.blobs })
    }
}

impl Drop for PluginProcess {
    fn drop(&mut self) {
        self.timeout = self.timeout.min(FAREWELL);
        if self.is_alive()
            && let Err(error) = self.ask::<()>(Request::Unload)
        {
            tracing::debug!("while unloading an isolated plugin: {error}");
        }
    }
}
