//! The provider of one session: ONNX Runtime asks it which nodes it takes, and has it compile them.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Mutex;

use rustc_hash::FxHashSet;
use tenon_manager::Registry;
use tenon_plugin_api::Result;
use tenon_runtime::SessionOptions;
use tracing::Dispatch;
use tracing::dispatcher::with_default;

use crate::options::Options;
use crate::ort::api::{self, Code, FusionOptions, Object, Status, check, status};
use crate::ort::tables::{OrtEp, OrtNodeComputeInfo};
use crate::ort::{Graph, KernelContext, Node};
use crate::subgraph::{self, Subgraph};
use crate::{factory, groups, support};

/// ONNX Runtime passes the table's address to each function in it.
#[repr(C)]
pub struct Provider {
    table: OrtEp,
    log: Dispatch,
    registry: Registry,
    options: SessionOptions,
    /// The names of the model's own inputs.
    model_inputs: Mutex<FxHashSet<String>>,
}

/// A subgraph as ONNX Runtime holds it.
#[repr(C)]
struct Compiled {
    table: OrtNodeComputeInfo,
    log: Dispatch,
    subgraph: Subgraph,
}

const TABLE: OrtEp = OrtEp {
    ort_version_supported: api::VERSION,
    GetName: factory::name,
    GetCapability: claim,
    Compile: compile,
    ReleaseNodeComputeInfos: release_compiled,
    GetPreferredDataLayout: None,
    ShouldConvertDataLayoutForOp: None,
    SetDynamicOptions: None,
    OnRunStart: None,
    OnRunEnd: None,
    CreateAllocator: None,
    CreateSyncStreamForDevice: None,
    GetCompiledModelCompatibilityInfo: None,
    GetKernelRegistry: None,
    IsConcurrentRunSupported: None,
};

const COMPILED_TABLE: OrtNodeComputeInfo = OrtNodeComputeInfo {
    ort_version_supported: api::VERSION,
    CreateState: create_state,
    Compute: compute,
    ReleaseState: release_state,
};

impl Provider {
    /// Loads the backends now. ONNX Runtime would only log a failure to claim nodes, and go on
    /// without Tenon.
    pub fn new(configuration: &[(String, String)], log: Dispatch) -> Result<Self> {
        let (registry, options) = with_default(&log, || Options::read(configuration)?.load())?;
        Ok(Self { table: TABLE, log, registry, options, model_inputs: Mutex::default() })
    }

    /// The groups of nodes that Tenon takes.
    fn claim<'g>(&self, graph: Graph<'g>) -> Result<Vec<Vec<Node<'g>>>> {
        // Bodies are offered before their node, and taking part of one would rule out taking it whole.
        if graph.is_nested()? {
            return Ok(Vec::new());
        }
        let inputs = graph.inputs()?.into_iter().map(|input| input.name());
        *self.model_inputs.lock()? = inputs.collect::<Result<_>>()?;
        let is_taken = support::taken(graph, &self.registry)?;
        groups::gather(graph, &is_taken)
    }
}

unsafe extern "C" fn claim(provider: Object, graph: Object, support: Object) -> Status {
    // SAFETY: the provider is this file's, and the graph is live during the call.
    let (provider, graph) = unsafe { (&*provider.cast::<Provider>(), Graph::new(graph)) };
    // ONNX Runtime frees the weights that only Tenon's nodes read.
    let options = FusionOptions { version: api::VERSION, drop_constant_initializers: true };
    status(Code::ProviderFailed, || {
        for group in with_default(&provider.log, || provider.claim(graph))? {
            let nodes = Vec::from_iter(group.into_iter().map(Node::raw));
            // SAFETY: the nodes are the graph's, and the list and the options are copied.
            unsafe {
                check((api::GetEpApi().add_nodes_to_fuse)(
                    support,
                    nodes.as_ptr(),
                    nodes.len(),
                    &options,
                ))
            }?;
        }
        Ok(())
    })
}

unsafe extern "C" fn compile(
    provider: Object,
    graphs: *const Object,
    fused_nodes: *const Object,
    count: usize,
    out: *mut Object,
    _context_nodes: Object,
) -> Status {
    // SAFETY: the provider is this file's.
    let provider = unsafe { &*provider.cast::<Provider>() };
    // SAFETY: both lists hold `count` objects, which are live during the call.
    let part =
        |index| unsafe { (Graph::new(*graphs.add(index)), Node::new(*fused_nodes.add(index))) };
    status(Code::ProviderFailed, || {
        let (parts, model_inputs) =
            (Vec::from_iter((0..count).map(part)), provider.model_inputs.lock()?);
        let open = || subgraph::open(&parts, &model_inputs, &provider.registry, &provider.options);
        for (index, subgraph) in with_default(&provider.log, open)?.into_iter().enumerate() {
            let compiled = Compiled { table: COMPILED_TABLE, log: provider.log.clone(), subgraph };
            // SAFETY: the list has room for one result for each graph.
            unsafe { *out.add(index) = Box::into_raw(Box::new(compiled)).cast() };
        }
        Ok(())
    })
}

unsafe extern "C" fn release_compiled(_provider: Object, list: *const Object, count: usize) {
    // SAFETY: the list holds `count` pointers.
    let list = (0..count).map(|index| unsafe { *list.add(index) }.cast::<Compiled>());
    for compiled in list.filter(|it| !it.is_null()) {
        // SAFETY: it came from `compile`, and is not used again.
        drop(unsafe { Box::from_raw(compiled.cast_mut()) });
    }
}

/// A subgraph holds all its state itself.
unsafe extern "C" fn create_state(_compiled: Object, _context: Object, out: *mut Object) -> Status {
    // SAFETY: it points to room for the result.
    unsafe { *out = ptr::null() };
    ptr::null_mut()
}

extern "C" fn release_state(_compiled: Object, _state: Object) {}

unsafe extern "C" fn compute(compiled: Object, _state: Object, context: Object) -> Status {
    // SAFETY: it came from `compile`. The context is live during the call, and a session keeps no
    // tensor that it is lent.
    let (compiled, context) =
        unsafe { (&*compiled.cast::<Compiled>(), KernelContext::new(context)) };
    status(Code::ProviderFailed, || with_default(&compiled.log, || compiled.subgraph.run(&context)))
}
