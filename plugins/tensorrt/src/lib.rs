//! Tenon's backend for NVIDIA's TensorRT-RTX, and TensorRT 10 and 11.
//!
//! [`lower`] turns a region into a [`network`]: a list of calls to the C++ class in
//! `templates/layers.hpp`, each of which adds a layer. It needs no library. [`emit`] writes those
//! calls as source, and [`compile`] makes them in this process. Checking a group is a trial
//! lowering, so the backend accepts exactly what it can lower.

mod compile;
mod emit;
mod installation;
mod lower;
mod network;
mod nvinfer;
mod options;
mod profile;
mod templates;
mod weights;

use std::sync::{Arc, OnceLock};

use tenon_kit::custom::Operators;
use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::sdk::{Backend, Blob, Compiled, Config, Device, Fingerprint, Group, Host};
use tenon_plugin_api::sdk::{Pattern, Project, Region, Template};
use tenon_plugin_api::{Result, ensure, export_backend};

use crate::compile::{Compiler, Ranged, Runner};
use crate::installation::Installation;
use crate::lower::Lowerer;
use crate::network::Network;
use crate::options::Options;
use crate::profile::Profile;

struct TensorRt {
    options: Options,
    installation: Installation,
    lowerer: Lowerer,
    host: Host,
    compiler: OnceLock<Result<Arc<Compiler>>>,
}

impl TensorRt {
    fn new(config: Config, host: Host) -> Result<Self> {
        let options = Options::new(config)?;
        Ok(Self {
            installation: Installation::new(config)?,
            lowerer: Lowerer::new(options.precision),
            options,
            host,
            compiler: OnceLock::new(),
        })
    }

    /// Loads the libraries on first use.
    fn compiler(&self) -> Result<&Arc<Compiler>> {
        let load =
            || Compiler::new(&self.installation, &self.options, self.host.clone()).map(Arc::new);
        self.compiler.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    fn lower_to_run(&self, region: Region) -> Result<Network> {
        ensure!(Operators::of(region)?.is_empty(), "plugins run only in an emitted project");
        self.lowerer.lower(region)
    }
}

impl Backend for TensorRt {
    fn patterns(&self) -> Vec<Pattern> {
        self.lowerer.patterns()
    }

    fn check(&self, group: Group) -> Result<()> {
        ensure!(
            self.options.plugins || !Custom::is(group.root()),
            "TensorRT-RTX has no plugins; to emit one for TensorRT 11, set the option `plugins`"
        );
        self.lowerer.check(group)
    }

    fn emit(&self, region: Region) -> Result<Project> {
        region.free_sizes().inspect(|free| profile::pin_open_ranges(free.symbols()));
        emit::emit(region, &self.lowerer.lower(region)?, &self.options, &self.installation)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        let network = self.lower_to_run(region)?;
        let loaded = self.compiler()?.build(&network, Profile::default())?;
        Runner::new(loaded, &network).map(Compiled::new)
    }

    fn takes_free_sizes(&self) -> bool {
        true
    }

    fn template(&self, region: Region) -> Result<Template> {
        let ranged = Arc::new(Ranged::new(self.compiler()?.clone(), self.lower_to_run(region)?));
        let saving = ranged.clone();
        Ok(Template::new(move |symbols| ranged.bind(symbols).map(Compiled::new)).saving(saving))
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        self.compiler().ok().map(|compiler| compiler.fingerprint())
    }

    fn load(&self, region: Region, saved: &Blob) -> Result<Compiled> {
        let network = self.lower_to_run(region)?;
        Runner::new(self.compiler()?.load(&network, saved)?, &network).map(Compiled::new)
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }

    fn probe(&self) -> Result<()> {
        self.compiler().map(drop)
    }
}

export_backend!(TensorRt::new);
