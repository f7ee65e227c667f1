//! What the host asks of a child, and what it is told. A reply is a `Result<T, CallError>`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_plugin_api::abi::sizes::FreeSizes;
use tenon_plugin_api::abi::{self, KernelKind, KernelTime, Operand};
use tenon_plugin_api::kernel::Spec;
use tenon_plugin_api::{DType, Layout, Result, bail};
use tenon_transport::Message;

use super::graph::{Attribute, Parcel};
use super::strings;
use super::tensors::Places;
use crate::operators::Entry;

/// The first argument of a child. The second is [`VERSION`].
pub const SERVE_FLAG: &str = "--serve-plugin";

/// The protocol is private, so both ends must be one version of Tenon.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What the host asks of a child.
#[derive(Deserialize, Serialize)]
#[allow(clippy::large_enum_variant, reason = "each is only sent")]
pub enum Request {
    LoadBackend(Load),
    LoadOperator(Entry),
    Unload,
    Backend(BackendRequest),
    Operator(OperatorRequest),
}

/// A call of a backend. Each says what it is answered with, if that is more than `()`.
#[derive(Deserialize, Serialize)]
pub enum BackendRequest {
    Probe {
        tries_device: bool,
    },
    /// A list of [`Pattern`].
    Patterns,
    /// The reason for declining the graph's one group, if there is one.
    Check(Parcel),
    /// A list of values, each with its order of axes.
    InferLayout(Parcel),
    /// A [`Project`].
    Emit(Parcel),
    /// The size of the scratch memory. The last blob is the saved executable, if there is one.
    Compile {
        id: u64,
        region: Parcel,
        is_saved: bool,
    },
    /// Whether it has the extension with this name.
    Offers(String),
    /// The replacement for the graph's one group, if there is one.
    Rewrite(Parcel),
    /// A number.
    Cost(Parcel),
    /// Its text, and whether it is that of code.
    Fingerprint,
    /// One blob.
    Save {
        id: u64,
    },
    /// A [`Project`] and its symbols.
    EmitFree {
        region: Parcel,
        free: FreeSizes,
    },
    /// The template's symbols.
    Template {
        id: u64,
        region: Parcel,
        free: FreeSizes,
    },
    /// The size of the scratch memory.
    Bind {
        id: u64,
        template: u64,
        symbols: Vec<i64>,
    },
    /// One blob, or none if the template has nothing new.
    SaveTemplate {
        id: u64,
    },
    /// Comes with one blob.
    Restore {
        id: u64,
    },
    /// Says where the tensors of a compiled region's runs are.
    Attach {
        id: u64,
        places: Places,
    },
    /// A list of [`Timed`].
    Run {
        id: u64,
        profile: bool,
    },
    /// Drops an executable or a template.
    Release {
        id: u64,
    },
}

/// What is asked about a custom operator. Each says what it is answered with, if that is more than `()`.
#[derive(Deserialize, Serialize)]
pub enum OperatorRequest {
    /// Whether it has `prepare`.
    Prepares,
    /// Makes a use of it. The contents of the inputs to prepare are the blobs.
    Bind {
        id: u64,
        attributes: Vec<Attribute>,
        prepare: Option<Vec<Tensor>>,
    },
    Call(u64, OperatorCall),
    Release(u64),
}

/// A call of one use of an operator. A pair of lists is its inputs and its outputs.
#[derive(Deserialize, Serialize)]
pub enum OperatorCall {
    /// A [`Tensor`] for each flag, which says whether it is wanted. The inputs' contents are the blobs.
    InferOutputs(Vec<Tensor>, Vec<bool>),
    /// An order of axes for each tensor.
    InferLayouts([Vec<Tensor>; 2]),
    /// The size of the scratch memory.
    InferScratch([Vec<Tensor>; 2]),
    Compute {
        tensors: [Vec<Tensor>; 2],
        places: Places,
        threads: usize,
    },
}

impl From<BackendRequest> for Request {
    fn from(request: BackendRequest) -> Self {
        Self::Backend(request)
    }
}

impl From<OperatorRequest> for Request {
    fn from(request: OperatorRequest) -> Self {
        Self::Operator(request)
    }
}

/// What a child answers when a call succeeds.
pub type Answer = Message<Value>;

/// An answer with no blobs.
pub fn answer(body: impl Serialize) -> Result<Answer> {
    Ok(Message { body: serde_json::to_value(body)?, blobs: Vec::new() })
}

/// A [`Spec`].
#[derive(Clone, Deserialize, Serialize)]
pub struct Tensor {
    dtype: i64,
    shape: Vec<usize>,
    layout: Vec<usize>,
}

impl Tensor {
    pub fn new(spec: &Spec) -> Self {
        Self { dtype: spec.dtype.code(), shape: spec.shape.clone(), layout: spec.layout.order(0) }
    }

    pub fn list<'a>(specs: impl IntoIterator<Item = &'a Spec>) -> Vec<Self> {
        specs.into_iter().map(Self::new).collect()
    }

    pub fn specs(tensors: Vec<Self>) -> Result<Vec<Spec>> {
        let spec = |Self { dtype, shape, layout }| match DType::from_code(dtype) {
            Some(dtype) => Ok(Spec { dtype, shape, layout: Layout::new(&layout) }),
            None if dtype == DType::ABSENT.code() => Ok(Spec::absent()),
            None => bail!("{dtype} is not an element type"),
        };
        tensors.into_iter().map(spec).collect()
    }
}

/// How to make an instance of a backend.
#[derive(Clone, Deserialize, Serialize)]
pub struct Load {
    pub(super) name: String,
    /// None for a built-in.
    library: Option<PathBuf>,
    options: Vec<(String, String)>,
    settings: Vec<(String, String)>,
    pub(super) threads: usize,
}

impl Load {
    pub fn new(name: &str, library: Option<PathBuf>, config: &abi::Config, threads: usize) -> Self {
        let [options, settings] = [&config.options, &config.settings]
            .map(|pairs| pairs.iter().map(|it| (it.0.to_string(), it.1.to_string())).collect());
        Self { name: name.into(), library, options, settings, threads }
    }

    pub(super) fn into_parts(self) -> (String, Option<PathBuf>, abi::Config) {
        let [options, settings] = [self.options, self.settings].map(|pairs| {
            pairs.into_iter().map(|(key, value)| (key.into(), value.into()).into()).collect()
        });
        (self.name, self.library, abi::Config { options, settings })
    }
}

/// An [`abi::Pattern`]: each node has its operators and its operands.
#[derive(Deserialize, Serialize)]
pub struct Pattern {
    name: String,
    nodes: Vec<(Vec<String>, Vec<Wanted>)>,
}

#[derive(Deserialize, Serialize)]
enum Wanted {
    Any,
    Constant,
    Node(usize),
}

impl Pattern {
    pub fn new(pattern: &abi::Pattern) -> Result<Self> {
        let wanted = |&operand: &Operand| match operand.as_node() {
            Some(index) => Ok(Wanted::Node(index)),
            None if operand == Operand::ANY => Ok(Wanted::Any),
            None if operand == Operand::CONSTANT => Ok(Wanted::Constant),
            None => bail!("pattern `{}` has the unknown {operand:?}", pattern.name),
        };
        let node = |node: &abi::PatternNode| {
            Ok((
                strings::from_abi(&node.ops),
                node.inputs.iter().map(wanted).collect::<Result<_>>()?,
            ))
        };
        let nodes = pattern.nodes.iter().map(node).collect::<Result<_>>()?;
        Ok(Self { name: pattern.name.to_string(), nodes })
    }

    pub fn into_abi(self) -> abi::Pattern {
        let operand = |wanted| match wanted {
            Wanted::Any => Operand::ANY,
            Wanted::Constant => Operand::CONSTANT,
            Wanted::Node(index) => Operand::node(index),
        };
        let nodes = self.nodes.into_iter().map(|(ops, inputs)| abi::PatternNode {
            ops: strings::into_abi(ops),
            inputs: inputs.into_iter().map(operand).collect(),
        });
        abi::Pattern { name: self.name.into(), nodes: nodes.collect() }
    }
}

/// An [`abi::Project`]. Its files' contents are the message's blobs.
#[derive(Deserialize, Serialize)]
pub struct Project {
    paths: Vec<String>,
    build: Vec<Vec<String>>,
}

impl Project {
    pub fn new(project: abi::Project) -> (Self, Vec<abi::Blob>) {
        let files = project.files.into_iter().map(|file| (String::from(file.path), file.contents));
        let (paths, blobs) = files.unzip();
        (
            Self {
                paths,
                build: project.build.iter().map(|words| strings::from_abi(words)).collect(),
            },
            blobs,
        )
    }

    pub fn into_abi(self, blobs: Vec<abi::Blob>) -> abi::Project {
        let files = self.paths.into_iter().zip(blobs);
        abi::Project {
            files: files
                .map(|(path, contents)| abi::File { path: path.into(), contents })
                .collect(),
            build: self.build.into_iter().map(strings::into_abi).collect(),
        }
    }
}

/// A [`KernelTime`].
#[derive(Deserialize, Serialize)]
pub struct Timed {
    kernel: String,
    node: String,
    computes: bool,
    nanoseconds: u64,
}

impl Timed {
    pub fn new(KernelTime { kernel, node, kind, nanoseconds }: KernelTime) -> Self {
        let computes = kind == KernelKind::COMPUTE;
        Self { kernel: kernel.into(), node: node.into(), computes, nanoseconds }
    }

    pub fn into_abi(self) -> KernelTime {
        let Self { kernel, node, computes, nanoseconds } = self;
        let kind = if computes { KernelKind::COMPUTE } else { KernelKind::COPY };
        KernelTime { kernel: kernel.into(), node: node.into(), kind, nanoseconds }
    }
}
