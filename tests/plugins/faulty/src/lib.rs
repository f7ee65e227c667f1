//! A backend for tests of the host. It runs a region of f32 Relus on the host's services, and
//! misbehaves in the call that its options choose.

#![allow(unsafe_code, reason = "some of its faults are those of memory")]

use std::io::Write;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU32, Ordering};

use tenon_plugin_api::sdk::{
    Backend, Blob, Compiled, Executable, Group, Host, KernelKind, Layouts, Pattern, Project,
    Region, Run, Template,
};
use tenon_plugin_api::{DType, Layout, Result, bail, ensure, export_backend, ops};

export_backend!(|config, host| {
    let plan = Plan { call: config.option("call")?, fault: config.option("fault")? };
    plan.enter("create")?;
    Ok(Faulty { plan, host, compiled: AtomicU32::new(0) })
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
            "segfault" => {
                // SAFETY: none. The first page is never mapped, so this ends the process.
                unsafe { std::ptr::without_provenance_mut::<u8>(1).write_volatile(0) };
                Ok(false)
            }
            "abort" => std::process::abort(),
            "hang" => loop {
                std::thread::park();
            },
            "babble" => {
                // SAFETY: none. In an isolated plugin, this is the socket to the host.
                let socket = unsafe { std::fs::File::from_raw_fd(3) };
                std::mem::ManuallyDrop::new(socket).write_all(&[7; 64])?;
                Ok(false)
            }
            _ => Ok(true),
        }
    }
}

struct Faulty {
    plan: Plan,
    host: Host,
    compiled: AtomicU32,
}

impl Faulty {
    fn relu(&self, region: Region) -> Result<Relu> {
        ensure!(region.inputs().len() == 1, "only a region with one input is supported");
        let weights = self.host.packed(b"weights", 4, |_| self.plan.enter("pack").map(drop))?;
        let (plan, host) = (self.plan.clone(), self.host.clone());
        Ok(Relu { plan, host, most: usize::MAX, _weights: weights })
    }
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
        let is_first = self.compiled.fetch_add(1, Ordering::Relaxed) == 0;
        ensure!(!self.plan.enter("compile")? || is_first, "it compiles only once");
        self.relu(region).map(Compiled::new)
    }

    fn takes_free_sizes(&self) -> bool {
        true
    }

    fn template(&self, region: Region) -> Result<Template> {
        let mut relu = self.relu(region)?;
        if self.plan.enter("template")? {
            // A hint leaves no guard.
            let sizes = region.inputs().flat_map(|input| input.sizes());
            relu.most = sizes.map(|size| size.hint() as usize).product();
        }
        Ok(Template::new(move |_| Ok(Compiled::new(relu.clone()))))
    }
}

/// However many Relus a region has, each of its outputs is the Relu of its input.
#[derive(Clone)]
struct Relu {
    plan: Plan,
    host: Host,
    /// How many elements it computes at most.
    most: usize,
    _weights: Blob,
}

impl Executable for Relu {
    /// The input of its first run.
    type Context = Option<Vec<f32>>;

    fn context(&self) -> Result<Self::Context> {
        self.plan.enter("create_context").map(|_| None)
    }

    fn run(&self, first: &mut Self::Context, run: Run) -> Result<()> {
        let fault = if self.plan.enter("run")? { self.plan.fault.as_str() } else { "" };
        let given = run.inputs[0].as_slice::<f32>()?;
        if self.plan.fault == "once" && given.iter().any(|it| it.is_nan()) {
            std::process::abort();
        }
        let input = if fault == "stale" { first.get_or_insert(given.into()) } else { given };
        let bits: Vec<_> = input.iter().map(|_| AtomicU32::new(0)).collect();
        let task = |index: usize| {
            self.plan.enter("task").ok();
            bits[index].store(input[index].clamp(0.0, f32::INFINITY).to_bits(), Ordering::Relaxed);
        };
        let work = || self.host.parallel_for(input.len().min(self.most), task);
        run.profiler.time("relu", "relu", KernelKind::COMPUTE, work)?;
        let count = if fault == "one-output" { 1 } else { usize::MAX };
        for mut output in run.outputs.into_iter().take(count) {
            let output = output.as_mut_slice::<f32>()?;
            let skipped = usize::from(fault == "unwritten");
            for (element, bits) in output.iter_mut().zip(&bits).skip(skipped) {
                *element = f32::from_bits(bits.load(Ordering::Relaxed));
            }
            let victim = match fault {
                "wrong" => output.as_mut_ptr(),
                "overrun" => output.as_mut_ptr_range().end,
                "underrun" => output.as_mut_ptr().wrapping_sub(1),
                "scratch" => run.scratch.as_mut_ptr_range().end.cast(),
                "clobber" => given.as_ptr().cast_mut(),
                _ => continue,
            };
            // SAFETY: none. These faults are only asked for where memory is watched.
            unsafe { victim.write_volatile(-1.) };
        }
        Ok(())
    }
}

impl Drop for Relu {
    fn drop(&mut self) {
        self.plan.enter("drop").ok();
    }
}
