//! Tenon's built-in backend for the processor. Linking this crate registers it.
//!
//! [`lower`] turns a region into a list of [`kernels`] over strided [`tensor`]s, and fuses as it
//! goes. Each kernel is written once, over the vectors of [`simd`]. Checking a node is a trial
//! lowering, so the backend accepts exactly what it can run.

mod caches;
mod kernels;
mod lower;
mod simd;
mod tensor;
mod walk;

use std::sync::Arc;

use tenon_plugin_api::sdk::{
    self, Backend, Compiled, Config, FreeGraph, Group, Host, Region, Rules, Template,
};
use tenon_plugin_api::{Result, abi};

use crate::kernels::Machine;
use crate::lower::Builder;
use crate::simd::Isa;

#[derive(Clone)]
struct Cpu {
    rules: Arc<Rules<Builder>>,
    machine: Machine,
    logs_tasks: bool,
}

impl Cpu {
    fn new(config: Config, host: Host) -> Result<Self> {
        let isa = Isa::named(&config.option::<String>("isa")?, config.option("vnni")?)?;
        let logs_tasks = config.option("log_tasks")?;
        Ok(Self { rules: Arc::new(Rules::collect()), machine: Machine::new(isa, host), logs_tasks })
    }
}

impl Backend for Cpu {
    fn check(&self, group: Group) -> Result<()> {
        self.rules.check(group)?;
        self.rules.rehearse(&mut Builder::rehearsal(self.machine.clone(), group)?, group)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        let mut builder = Builder::new(self.machine.clone(), region);
        self.rules.generate(&mut builder, region)?;
        if self.logs_tasks {
            builder.log_tasks();
        }
        builder.finish(region).map(Compiled::new)
    }

    fn takes_free_sizes(&self) -> bool {
        true
    }

    /// Kernels, tiles and what is fused all follow from the sizes, so each binding chooses them.
    /// That needs no guard: lowering refuses the sizes that `check` would, and finds the weights
    /// packed.
    fn template(&self, region: Region) -> Result<Template> {
        let (cpu, graph) = (self.clone(), FreeGraph::of(region));
        Ok(Template::new(move |symbols| graph.at(symbols, |graph| cpu.compile(Region::new(graph)))))
    }
}

extern "C" fn create_backend(config: &abi::Config, host: abi::Host) -> abi::Outcome<abi::Backend> {
    sdk::create_backend(config, host, Cpu::new)
}

inventory::submit! {
    abi::BuiltIn { manifest: include_str!("../../../manifests/cpu.toml"), create_backend }
}
