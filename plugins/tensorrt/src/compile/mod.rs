//! Makes a [`Network`] runnable in this process: builds its engine, or loads one that the host kept.

mod bridge;
mod contexts;
mod driver;
mod encode;
mod executable;
mod memory;
mod ranged;
mod saved;
mod toolchain;

use std::sync::Arc;

use tenon_plugin_api::sdk::{Fingerprint, Host, Level};
use tenon_plugin_api::{Result, ensure, error};

use self::bridge::Bridge;
use self::contexts::Contexts;
use self::encode::Encoded;
pub use self::executable::Runner;
pub use self::ranged::Ranged;
use self::saved::Saved;
use crate::installation::Installation;
use crate::network::Network;
use crate::options::{BuildOptions, Options};
use crate::profile::Profile;

/// TensorRT, loaded on a machine with a GPU.
pub struct Compiler {
    bridge: Arc<Bridge>,
    /// The library's version and the GPU.
    platform: String,
    options: BuildOptions,
    host: Host,
}

/// An engine that is ready to run.
pub struct Loaded {
    contexts: Contexts,
    profile: Profile,
    /// The bytes for the host to keep, unless it was loaded from those.
    unsaved: Option<Vec<u8>>,
}

impl Compiler {
    pub fn new(installation: &Installation, options: &Options, host: Host) -> Result<Self> {
        let (tensorrt, cuda) = (installation.tensorrt.library()?, installation.cuda.library()?);
        driver::find_gpu(&cuda, options.device).map_err(|why| {
            error!("it can emit source and build engines, but not run them: {why}")
        })?;
        let bridge =
            toolchain::load_bridge(installation, [&tensorrt, &cuda], options.device, &host)?;
        let platform = bridge.describe()?;
        Ok(Self { bridge: Arc::new(bridge), platform, options: options.build, host })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of_code(&format!("{}, bridge {}", self.platform, toolchain::source_hash()))
    }

    pub fn build(&self, network: &Network, profile: Profile) -> Result<Loaded> {
        let (platform, sizes) = (&self.platform, profile.describe(network));
        self.host.log(Level::INFO, &format!("building an engine{sizes} with {platform}"));
        let calls = encode(network, &profile);
        let plan = &self.bridge.build(&calls, &self.options)?;
        let contexts = Contexts::new(self.bridge.load(plan, &[])?)?;
        let (digest, kernels) = (calls.digest(), &contexts.engine.kernels()?);
        let saved = Saved { digest: digest.as_bytes(), profile, kernels, plan };
        Ok(Loaded { contexts, unsaved: Some(saved.to_bytes()), profile: saved.profile })
    }

    pub fn load(&self, network: &Network, bytes: &[u8]) -> Result<Loaded> {
        let Saved { digest, profile, kernels, plan } = Saved::parse(bytes)?;
        let is_same = profile.is_for(network) && encode(network, &profile).digest() == *digest;
        ensure!(is_same, "the saved engine has other layers");
        let contexts = Contexts::new(self.bridge.load(plan, kernels)?)?;
        Ok(Loaded { contexts, profile, unsaved: None })
    }
}

fn encode(network: &Network, profile: &Profile) -> Encoded {
    Encoded::new(network.calls.iter().chain(&profile.calls(network)))
}
