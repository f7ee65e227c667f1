//! A custom operator whose library is loaded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_ops::{Declared, Definition};
use tenon_plugin_api::kernel::{Call, Input, Spec};
use tenon_plugin_api::{Attr, Attrs, Layout, Result};

use super::decomposition::Decomposition;
use super::{Instance, OperatorSpec};
use crate::Files;
use crate::error::CallError;

/// An operator's functions, wherever they run.
pub trait Functions: Send + Sync {
    /// Whether it has `prepare`.
    fn prepares(&self) -> bool;
    /// The functions with these attributes, which are in the manifest's order. Given inputs, it
    /// also calls `prepare` on them.
    fn bind(
        self: Arc<Self>,
        attributes: &Arc<[Attr]>,
        prepare: Option<&[Input]>,
    ) -> Result<Arc<dyn Bound>, CallError>;
}

/// An operator's functions with its attributes and its state. The lists of tensors have a place
/// for each absent one. Answers need not be checked against the manifest: [`Instance`] does that.
pub trait Bound: Send + Sync {
    /// The type of each output that is wanted. An input whose contents are unknown has no bytes.
    fn infer_outputs(&self, inputs: &[Input], wanted: &[bool]) -> Result<Vec<Spec>, CallError>;
    /// The layouts of the inputs and then the outputs.
    fn infer_layouts(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<Vec<Layout>, CallError>;
    /// How much scratch memory `compute` needs.
    fn scratch_bytes(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<usize, CallError>;
    /// Runs the kernel.
    fn compute(&self, call: Call) -> Result<(), CallError>;
}

/// What the nodes of one custom operator share. Cloning is cheap.
#[derive(Clone)]
pub struct Operator(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub plugin: String,
    pub spec: OperatorSpec,
    pub library: PathBuf,
    pub files: Files,
    pub functions: Arc<dyn Functions>,
    pub decomposition: Option<Decomposition>,
    pub identity: String,
}

impl Operator {
    /// An operator with these functions. `library` is what backends are told to load.
    pub(super) fn new(
        plugin: &str,
        spec: &OperatorSpec,
        (library, files): (&Path, Files),
        functions: Arc<dyn Functions>,
    ) -> Result<Self> {
        let decomposition = spec.decomposition.as_deref().map(|text| {
            let name = spec.declaration.qualified_name();
            Decomposition::parse(text, &spec.declaration)
                .map_err(|error| error.context(format_args!("the decomposition of {name}")))
        });
        Ok(Self(Arc::new(Parts {
            plugin: plugin.into(),
            spec: spec.clone(),
            library: library.into(),
            files,
            functions,
            decomposition: decomposition.transpose()?,
            identity: format!("{}:{}", library.display(), spec.declaration.symbol),
        })))
    }

    /// The operator of a node, if that is a custom one.
    pub fn of(node: &tenon_ir::Node) -> Option<&Self> {
        Some(Instance::of(node)?.operator())
    }

    /// The name of its plugin.
    pub fn plugin(&self) -> &str {
        &self.0.plugin
    }

    /// What its manifest says.
    pub fn spec(&self) -> &OperatorSpec {
        &self.0.spec
    }

    /// Its library.
    pub fn library(&self) -> &Path {
        &self.0.library
    }

    /// The further files of its plugin.
    pub fn files(&self) -> &Files {
        &self.0.files
    }

    /// The operator with these attributes, and the defaults of the others.
    pub fn with(&self, attrs: &Attrs) -> Result<Instance> {
        Ok(Instance::new(self.clone(), self.spec().values(attrs)?))
    }
}

impl Declared for Operator {
    fn define(&self, attrs: &Attrs) -> Result<(Attrs, Arc<dyn Definition>)> {
        let instance = self.with(attrs)?;
        Ok((self.spec().complete(attrs), Arc::new(instance)))
    }
}
