//! The proxy for an isolated backend's extension `tenon.sizes`.
#![allow(unsafe_code)]

use std::sync::Arc;

use tenon_plugin_api::Result;
use tenon_plugin_api::abi::sizes::{self, GuardedProject, Sizes, Symbols};
use tenon_plugin_api::abi::{self, Blob, Graph, Handle, Outcome, ROption, RSlice, guard};
use tenon_plugin_api::sdk::{FreeGraph, FreeSizes};

use super::backend::{Child, Object, Recipe, Remote, entry_points, executable};
use super::protocol::{BackendRequest, Project};

pub static SIZES: Sizes = Sizes { template, emit };

entry_points! {
    Arc<Remote>;

    fn template(remote, graph: &Graph, free: &sizes::FreeSizes) -> sizes::Template {
        let region = FreeGraph::new(graph.clone(), FreeSizes::from_abi(free)?);
        let template = Template { object: Object::new(remote), region };
        let symbols = template.compile(&mut *remote.child()?)?;
        let this = Handle::new(Arc::new(Arc::new(template)));
        Ok(sizes::Template { this, symbols, bind, save, restore })
    }

    fn emit(remote, graph: &Graph, free: &sizes::FreeSizes) -> GuardedProject {
        let request = |region| BackendRequest::EmitFree { region, free: free.clone() };
        let reply = remote.child()?.show::<(Project, Symbols)>(graph, request)?;
        let (project, symbols) = reply.body;
        Ok(GuardedProject { project: project.into_abi(reply.blobs), symbols })
    }
}

entry_points! {
    Arc<Template>;

    fn bind(template, symbols: RSlice<i64>) -> abi::Executable {
        executable(&template.object.remote, Recipe::Bind(Arc::clone(template), symbols.to_vec()))
    }

    fn save(template) -> ROption<Blob> {
        let Object { remote, id } = &template.object;
        let request = BackendRequest::SaveTemplate { id: *id };
        Ok(remote.child()?.process.exchange::<()>(request, &[])?.blobs.pop().into())
    }

    fn restore(template, saved: &Blob) -> () {
        let Object { remote, id } = &template.object;
        let request = BackendRequest::Restore { id: *id };
        remote.child()?.process.exchange::<()>(request, std::slice::from_ref(saved))?;
        Ok(())
    }
}

/// A template that the child has compiled.
pub struct Template {
    object: Object,
    /// Kept for the next child, should this one die.
    pub region: FreeGraph,
}

impl Template {
    fn compile(&self, child: &mut Child) -> Result<Symbols> {
        let (id, free) = (self.object.id, self.region.free_sizes().to_abi());
        let request = |region| BackendRequest::Template { id, region, free };
        let symbols = child.show(self.region.hinted(), request)?.body;
        child.objects.insert(id);
        Ok(symbols)
    }

    /// Has the child make the executable `id`, and gives the size of its scratch memory.
    pub fn bind(&self, child: &mut Child, id: u64, symbols: &[i64]) -> Result<usize> {
        if !child.objects.contains(&self.object.id) {
            self.compile(child)?;
        }
        let (template, symbols) = (self.object.id, symbols.into());
        Ok(child.process.ask(BackendRequest::Bind { id, template, symbols })?)
    }
}
