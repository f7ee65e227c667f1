//! A backend for tests of the host. It runs a region of f32 Relus on the host's services, and
//! misbehaves in the call that its options choose.

use std::sync::atomic::{AtomicU32, Ordering};

use tenon_plugin_api::sdk::{Backend, Blob, Compiled, Executable, Group, Host, KernelKind};
use tenon_plugin_api::sdk::{Layouts, Pattern, Project, Region, Run};
use tenon_plugin_api::{DType, Layout, Result, bail, ensure, export_backend, ops};

export_backend!(|config, host| {
    let plan = Plan { call: config.option("call")?, fault: config.option("fault")? };
    plan.enter("create")?;
    Ok(Faulty { plan, host })
});

#[derive(Clone)]
struct Plan {
    call: String,
    fault: String,
}

impl Plan {
    /// Panics or fails if this is the chosen call, or else says whether to answer nonsense.
    fn enter(&self, call: &str) -> Result<bool> {
        match self.fault.as_str() {
            _ if self.call != call => Ok(false),
            "panic" => panic!("planted in {call}"),
            "error" => bail!("planted in {call}"),
            _ => Ok(true),
        }
    }
}

struct Faulty {
    plan: Plan,
    host: Host,
}

impl Backend for Faulty {
    fn probe(&self) -> Result<()> {
        self.plan.enter("probe").map(drop)
    }

    fn patterns(&self) -> Vec<Pattern> {
        let empty = Pattern { name: "empty".into(), nodes: Default::default() };
        if self.plan.enter("patterns") == Ok(true) { vec![empty] } else { Vec::new() }
    }

    fn check(&self, group: Group) -> Result<()> {
        self.plan.enter("check")?;
        group.root().decode::<ops::Relu>()?;
        group.require_dtypes(&[DType::F32])
    }

    fn infer_layout(&self, group: Group) -> Result<Layouts> {
        let order: &[usize] = if self.plan.enter("infer_layout")? { &[7, 7] } else { &[] };
        Ok(Layouts::uniform(group, &Layout::new(order)))
    }

    fn emit(&self, _region: Region) -> Result<Project> {
        let path = if self.plan.enter("emit")? { "../relu.txt" } else { "relu.txt" };
        Ok(Project::default().file(path, "max(x, 0)"))
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        self.plan.enter("compile")?;
        ensure!(region.inputs().len() == 1, "only a region with one input is supported");
        let weights = self.host.packed(b"weights", 4, |_| self.plan.enter("pack").map(drop))?;
        let (plan, host) = (self.plan.clone(), self.host.clone());
        Ok(Compiled::new(Relu { plan, host, _weights: weights }))
    }
}

/// However many Relus a region has, each of its outputs is the Relu of its input.
struct Relu {
    plan: Plan,
    host: Host,
    _weights: Blob,
}

impl Executable for Relu {
    type Context = ();

    fn context(&self) -> Result<()> {
        self.plan.enter("create_context").map(drop)
    }

    fn run(&self, _context: &mut (), run: Run) -> Result<()> {
        self.plan.enter("run")?;
        let input = run.inputs[0].as_slice::<f32>()?;
        let bits: Vec<_> = input.iter().map(|_| AtomicU32::new(0)).collect();
        let task = |index: usize| {
            self.plan.enter("task").ok();
            bits[index].store(input[index].max(0.0).to_bits(), Ordering::Relaxed);
        };
        let work = || self.host.parallel_for(input.len(), task);
        run.profiler.time("relu", "relu", KernelKind::COMPUTE, work)?;
        for mut output in run.outputs {
            for (element, bits) in output.as_mut_slice::<f32>()?.iter_mut().zip(&bits) {
                *element = f32::from_bits(bits.load(Ordering::Relaxed));
            }
        }
        Ok(())
    }
}

impl Drop for Relu {
    fn drop(&mut self) {
        self.plan.enter("drop").ok();
    }
}
