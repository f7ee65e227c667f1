//! Tenon's backend for NVIDIA's TensorRT-RTX and TensorRT 11.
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
mod templates;
mod weights;

use std::sync::OnceLock;

use tenon_kit::custom::Operators;
use tenon_plugin_api::kernel::Custom;
use tenon_plugin_api::sdk::{Backend, Compiled, Config, Group, Host, Pattern, Project, Region};
use tenon_plugin_api::{Result, ensure, export_backend};

use crate::compile::Compiler;
use crate::installation::Installation;
use crate::lower::Lowerer;
use crate::options::Options;

struct TensorRt {
    options: Options,
    installation: Installation,
    lowerer: Lowerer,
    host: Host,
    compiler: OnceLock<Result<Compiler>>,
}

impl TensorRt {
    fn new(config: Config, host: Host) -> Result<Self> {
        let options = Options::new(config)?;
        Ok(Self {
            options,
            installation: Installation::new(config)?,
            lowerer: Lowerer::new(options.precision),
            host,
            compiler: OnceLock::new(),
        })
    }

    /// Loads the libraries on first use.
    fn compiler(&self) -> Result<&Compiler> {
        let load = || Compiler::load(&self.installation, self.options, self.host.clone());
        self.compiler.get_or_init(load).as_ref().map_err(Clone::clone)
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
        emit::emit(region, &self.lowerer.lower(region)?, self.options, &self.installation)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        ensure!(Operators::of(region)?.is_empty(), "plugins run only in an emitted project");
        self.compiler()?.compile(&self.lowerer.lower(region)?).map(Compiled::new)
    }

    fn probe(&self) -> Result<()> {
        self.compiler().map(drop)
    }
}

export_backend!(TensorRt::new);
