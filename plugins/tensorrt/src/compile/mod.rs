//! Makes a [`Network`] runnable in this process: builds its engine, or fetches it from the cache.

mod bridge;
mod cache;
mod driver;
mod encode;
mod executable;
mod toolchain;

use std::sync::Arc;

use tenon_plugin_api::sdk::{Host, Level};
use tenon_plugin_api::{Result, error};

use self::bridge::{Bridge, Engine};
use self::cache::Entry;
use self::encode::Encoded;
use self::executable::Runner;
use crate::installation::Installation;
use crate::network::Network;
use crate::options::Options;

/// TensorRT, loaded on a machine with a GPU.
pub struct Compiler {
    bridge: Arc<Bridge>,
    /// Tells apart the library, the edition of its headers and the bridge's source.
    bridge_key: blake3::Hash,
    engines: std::path::PathBuf,
    options: Options,
    host: Host,
}

impl Compiler {
    pub fn load(installation: &Installation, options: Options, host: Host) -> Result<Self> {
        let (tensorrt, cuda) = (installation.tensorrt.library()?, installation.cuda.library()?);
        driver::find_gpu(&cuda).map_err(|why| {
            error!("it can emit source and build engines, but not run them: {why}")
        })?;
        let (bridge, bridge_key) = toolchain::load_bridge(installation, [&tensorrt, &cuda], &host)?;
        let engines = installation.cache.join("engines");
        Ok(Self { bridge: Arc::new(bridge), bridge_key, engines, options, host })
    }

    pub fn compile(&self, network: &Network) -> Result<Runner> {
        let calls = Encoded::new(network);
        let platform = self.bridge.describe()?;
        let key =
            format!("{}\n{}\n{:?}\n{platform}", calls.digest(), self.bridge_key, self.options);
        let entry = Entry::new(&self.engines, &key);
        let cached = entry.fetch(|plan| self.bridge.load(plan)).unwrap_or_else(|why| {
            self.host.log(Level::WARNING, &format!("rebuilding {}: {why}", entry.path().display()));
            None
        });
        let engine = match cached {
            Some(engine) => engine,
            None => self.build(&calls, &entry, &platform)?,
        };
        Runner::new(engine, network)
    }

    fn build(&self, calls: &Encoded, entry: &Entry, platform: &str) -> Result<Engine> {
        self.host.log(Level::INFO, &format!("building an engine with {platform}"));
        let plan = self.bridge.build(calls, &self.options.build)?;
        let engine = self.bridge.load(&plan)?;
        if let Err(why) = entry.store(&plan) {
            self.host
                .log(Level::WARNING, &format!("cannot keep {}: {why}", entry.path().display()));
        }
        Ok(engine)
    }
}
