//! One backend's region of a template, and the two ways in which it gets its sizes.

use tenon_ir::Graph;
use tenon_manager::{Backend, Executable, Template};
use tenon_partition::to_free_abi;
use tenon_plugin_api::sdk::FreeGraph;

use crate::Result;

/// Where its backend's template does not hold, or there is none, it is compiled for each size.
pub struct FreeRegion {
    backend: Backend,
    graph: FreeGraph,
    template: Option<Template>,
}

impl FreeRegion {
    pub fn new(backend: Backend, body: &Graph) -> Result<Self> {
        let mut region = Self { backend, graph: to_free_abi(body)?, template: None };
        if region.is_free() && region.backend.takes_free_sizes() {
            let template = region.backend.template(&region.graph);
            region.template = template
                .inspect_err(|why| tracing::debug!("{why}; it is compiled for each size"))
                .ok();
        }
        Ok(region)
    }

    pub fn node_count(&self) -> usize {
        self.graph.hinted().nodes.len()
    }

    /// All that the values of the symbols decide in it.
    pub fn numbers(&self, symbols: &[i64]) -> Vec<i64> {
        self.graph.free_sizes().numbers(symbols)
    }

    /// The name of its backend, if that must accept it again at these values of the symbols.
    pub fn backend_to_ask(&self, symbols: &[i64]) -> Option<&str> {
        (self.is_free() && self.template_for(symbols).is_none()).then(|| self.backend.name())
    }

    pub fn bind(&self, symbols: &[i64]) -> Result<Executable> {
        if let Some(template) = self.template_for(symbols) {
            return Ok(template.bind(symbols)?);
        }
        if let Some(guard) =
            self.template.as_ref().and_then(|it| it.symbols().broken_guard(symbols))
        {
            let backend = self.backend.name();
            tracing::debug!("{backend} compiles a region again, because {guard} does not hold");
        }
        Ok(self.graph.at(symbols, |graph| self.backend.compile(graph))?)
    }

    fn template_for(&self, symbols: &[i64]) -> Option<&Template> {
        self.template.as_ref().filter(|template| template.symbols().admit(symbols))
    }

    fn is_free(&self) -> bool {
        !self.graph.free_sizes().sizes().is_empty()
    }
}
