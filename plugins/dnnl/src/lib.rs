//! Tenon's backend for [oneDNN](https://uxlfoundation.github.io/oneDNN/).
//!
//! [`lower`] turns a region into a [`program`]: a list of oneDNN primitives over strided tensors.
//! It needs no library. [`compile`] makes that program runnable through the [`onednn`] bindings,
//! and [`emit`] writes it as C++. Checking a group and choosing its layouts are trial lowerings,
//! so the backend accepts exactly what it can lower.

mod bind;
mod compile;
mod emit;
mod lower;
mod onednn;
mod program;
mod tensor;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tenon_plugin_api::sdk::{
    Backend, Compiled, Config, Group, Host, Layouts, Pattern, Project, Region, Template,
};
use tenon_plugin_api::{Result, ensure, export_backend};

use crate::lower::{Lowerer, Settings};
use crate::onednn::Engine;
use crate::program::Program;

struct Dnnl {
    lowerer: Lowerer,
    bf16: bool,
    host: Host,
    runtime_dir: PathBuf,
    engine: OnceLock<Result<Arc<Engine>>>,
}

impl Dnnl {
    fn new(config: Config, host: Host) -> Result<Self> {
        let (finite_math, emits) = (config.option("finite_math")?, config.only_emits());
        Ok(Self {
            lowerer: Lowerer::new(Settings {
                finite_math,
                exact_integers: true,
                bf16: false,
                emits,
            }),
            bf16: config.option::<String>("precision")? == "bf16",
            host,
            runtime_dir: config.runtime_dir().into(),
            engine: OnceLock::new(),
        })
    }

    /// Loads the library on first use.
    fn engine(&self) -> Result<Arc<Engine>> {
        self.engine.get_or_init(|| Engine::load(&self.runtime_dir, self.host.clone())).clone()
    }

    fn lower_to_run(&self, region: Region) -> Result<(Program, Arc<Engine>)> {
        let engine = self.engine()?;
        let (exact_integers, bf16) = (engine.has_vnni(), self.bf16);
        let settings = Settings { exact_integers, bf16, emits: false, ..self.lowerer.settings };
        Ok((self.lowerer.lower(region, settings)?, engine))
    }
}

impl Backend for Dnnl {
    fn patterns(&self) -> Vec<Pattern> {
        self.lowerer.patterns()
    }

    fn check(&self, group: Group) -> Result<()> {
        self.lowerer.try_group(group).map(drop)
    }

    fn infer_layout(&self, group: Group) -> Result<Layouts> {
        self.lowerer.try_group(group)
    }

    fn emit(&self, region: Region) -> Result<Project> {
        ensure!(!self.bf16, "an emitted project computes in f32");
        let settings = Settings { emits: true, ..self.lowerer.settings };
        emit::emit(region, &self.lowerer.lower(region, settings)?, &self.runtime_dir)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        let (program, engine) = self.lower_to_run(region)?;
        compile::compile(program, engine).map(Compiled::new)
    }

    fn takes_free_sizes(&self) -> bool {
        true
    }

    /// oneDNN makes its kernels for one size, so each binding does that.
    fn template(&self, region: Region) -> Result<Template> {
        let (program, engine) = self.lower_to_run(region)?;
        Ok(Template::new(move |symbols| {
            compile::compile(program.at(symbols), engine.clone()).map(Compiled::new)
        }))
    }

    fn probe(&self) -> Result<()> {
        let engine = self.engine()?;
        ensure!(!self.bf16 || engine.has_bf16(), "oneDNN needs AVX-512 for bf16");
        Ok(())
    }
}

export_backend!(Dnnl::new);
