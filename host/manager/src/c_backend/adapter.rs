//! The SDK's traits, in terms of a backend's table.
#![allow(unsafe_code, clippy::needless_update)]

use std::sync::Arc;

use tenon_plugin_api::abi::{self, Blob, Pattern, Update};
use tenon_plugin_api::ops::Reorder;
use tenon_plugin_api::sdk::{self, Compiled, Fingerprint, FreeGraph, Group, Layouts, Project};
use tenon_plugin_api::sdk::{Region, Run, Template};
use tenon_plugin_api::{Result, ensure, error};

use super::device::Device;
use super::host::Answer;
use super::library::{Instance, Object, Table, call};
use super::raw;
use super::view::View;

/// Makes an instance of the backend.
pub fn create(table: Table, config: &abi::Config, host: abi::Host) -> Result<abi::Backend> {
    let instance = Arc::new(Instance::new(table, config, host.into())?);
    let patterns = call!(instance, patterns())?.patterns;
    Ok(sdk::wrap_backend(Adapter { device: Device::of(&instance)?, instance, patterns }))
}

struct Adapter {
    instance: Arc<Instance>,
    patterns: Vec<Pattern>,
    device: Option<Device>,
}

fn check(instance: &Instance, group: Group) -> Result<()> {
    ensure!(instance.table.check.is_some(), "its table has no `check`");
    let mut view = View::default();
    let group = view.group(group)?;
    call!(instance, check(group)).map(drop)
}

/// The executable that `make` fills in for a region.
fn executable(
    instance: &Arc<Instance>,
    region: Region,
    template: Option<Arc<Object>>,
    make: impl FnOnce(*const raw::Region, *mut raw::Executable) -> Result<Answer>,
) -> Result<Compiled> {
    ensure!(instance.table.run.is_some(), "its table has no `run`");
    let (mut view, mut made) = (View::default(), raw::Executable::default());
    let Answer { kept, updates, .. } = make(view.region(region)?, &raw mut made)?;
    let (instance, release) = (instance.clone(), instance.table.release);
    let object = Object { instance, pointer: made.object, release, _kept: kept, _parent: template };
    Ok(Compiled::new(Program {
        object: Arc::new(object),
        scratch_bytes: made.scratch_bytes,
        updates,
    }))
}

/// Calls `show` with a region that has free sizes, and leaves no guard itself.
fn with_hints<T>(region: Region, show: impl FnOnce(*const raw::Region) -> Result<T>) -> Result<T> {
    let (hinted, mut view) = (FreeGraph::of(region), View::with_free_sizes(region));
    show(view.region(Region::new(hinted.hinted()))?)
}

impl sdk::Backend for Adapter {
    fn patterns(&self) -> Vec<Pattern> {
        self.patterns.clone()
    }

    fn check(&self, group: Group) -> Result<()> {
        check(&self.instance, group)
    }

    fn infer_layout(&self, group: Group) -> Result<Layouts> {
        let mut view = View::default();
        let shown = view.group(group)?;
        let wishes = call!(self.instance, infer_layout(shown))?.layouts;
        wishes.into_iter().try_fold(Layouts::plain(), |layouts, (id, layout)| {
            let value = group.inputs().chain(group.root().outputs()).find(|it| it.id() == id);
            let value =
                value.ok_or_else(|| error!("value {id} is no input or output of the group"))?;
            Ok(layouts.with(value, layout))
        })
    }

    fn gives_rewrites(&self) -> bool {
        self.instance.table.rewrite.is_some()
    }

    fn rewrite(&self, group: Group) -> Result<Option<String>> {
        let mut view = View::default();
        let group = view.group(group)?;
        let text = String::from_utf8(call!(self.instance, rewrite(group))?.bytes)?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    fn gives_costs(&self) -> bool {
        self.instance.table.cost.is_some()
    }

    fn cost(&self, group: Group) -> Result<f32> {
        let (mut view, mut cost) = (View::default(), 1.);
        let group = view.group(group)?;
        call!(self.instance, cost(group, &raw mut cost)).map(|_| cost)
    }

    fn emit(&self, region: Region) -> Result<Project> {
        let table = &self.instance.table;
        if let Some(free) = region.free_sizes().filter(|_| table.emit_free.is_some()) {
            let symbols = Some(free.symbols());
            let emit = |region| call!(self.instance, emit_free(region), symbols: symbols);
            return Ok(with_hints(region, emit)?.project);
        }
        ensure!(table.emit.is_some(), "this backend does not write source code");
        // Describing a region with numbers pins its free sizes.
        let mut view = View::default();
        let region = view.region(region)?;
        Ok(call!(self.instance, emit(region))?.project)
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        ensure!(self.instance.table.compile.is_some(), "this backend does not run models");
        let compile = |region, made| call!(self.instance, compile(region, made));
        executable(&self.instance, region, None, compile)
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        let (table, mut is_code) = (&self.instance.table, true);
        table.fingerprint.and(table.save).and(table.load)?;
        let answer = call!(self.instance, fingerprint(&raw mut is_code));
        let text = self.instance.warn("fingerprint", answer)?.bytes.escape_ascii().to_string();
        Some(Fingerprint { text: text.into(), is_code })
    }

    fn load(&self, region: Region, saved: &Blob) -> Result<Compiled> {
        let load =
            |region, made| call!(self.instance, load(region, saved.as_ptr(), saved.len(), made));
        executable(&self.instance, region, None, load)
    }

    fn takes_free_sizes(&self) -> bool {
        self.instance.table.make_template.is_some() || self.instance.table.emit_free.is_some()
    }

    fn template(&self, region: Region) -> Result<Template> {
        let (instance, mut pointer) = (self.instance.clone(), raw::Object::default());
        let is_able = instance.table.make_template.is_some() && instance.table.bind.is_some();
        ensure!(is_able, "this backend compiles each size by itself");
        let symbols = region.free_sizes().map(|free| free.symbols());
        let make =
            |region| call!(instance, make_template(region, &raw mut pointer), symbols: symbols);
        let (kept, release) = (with_hints(region, make)?.kept, instance.table.release_template);
        let template = Arc::new(Object { instance, pointer, release, _kept: kept, _parent: None });
        let graph = FreeGraph::of(region);
        Ok(Template::new(move |symbols| {
            graph.at(symbols, |graph| {
                let (instance, region) = (&template.instance, Region::new(graph));
                let mut chosen = region.groups().filter(|group| !group.root().is::<Reorder>());
                chosen.try_for_each(|group| check(instance, group))?;
                let (from, symbols) = (template.pointer, symbols.as_ptr());
                let bind = |region, made| call!(instance, bind(from, region, symbols, made));
                executable(instance, region, Some(template.clone()), bind)
            })
        }))
    }

    fn device(&self) -> Option<&dyn sdk::Device> {
        Some(self.device.as_ref()?)
    }

    fn probe(&self) -> Result<()> {
        call!(self.instance, probe()).map(drop)
    }
}

struct Program {
    object: Arc<Object>,
    scratch_bytes: usize,
    updates: Vec<Update>,
}

impl sdk::Executable for Program {
    type Context = Object;

    fn context(&self) -> Result<Object> {
        let (instance, mut pointer) = (self.object.instance.clone(), raw::Object::default());
        let kept = call!(instance, create_context(self.object.pointer, &raw mut pointer))?.kept;
        let release = instance.table.create_context.and(instance.table.release_context);
        Ok(Object { instance, pointer, release, _kept: kept, _parent: Some(self.object.clone()) })
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn run(&self, context: &mut Object, run: Run) -> Result<()> {
        let inputs = Vec::from_iter(run.inputs.iter().map(|input| input.dlpack().data));
        let outputs = Vec::from_iter(run.outputs.iter().map(|output| output.dlpack().data));
        let shown = raw::Run {
            executable: self.object.pointer,
            context: context.pointer,
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            scratch: run.scratch.as_mut_ptr(),
            stream: run.stream,
        };
        call!(self.object.instance, run(&raw const shown), profiler: run.profiler).map(drop)
    }

    fn updates(&self) -> Vec<Update> {
        self.updates.clone()
    }

    fn save(&self) -> Result<Vec<u8>> {
        Ok(call!(self.object.instance, save(self.object.pointer))?.bytes)
    }
}
