//! A custom operator whose library is loaded.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_ir::Node;
use tenon_ops::{AnyOp, CustomRule, Definition};
use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attr, Attrs, Layout, Result};

use super::decomposition::Decomposition;
use super::{Instance, OperatorSpec};
use crate::error::CallError;

/// An operator's functions, wherever they run. Attributes are in the manifest's order. Answers
/// need not be checked against the manifest: [`Instance`] does that.
pub trait Functions: Send + Sync {
    /// The types of `count` outputs.
    fn infer_outputs(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        count: usize,
    ) -> Result<Vec<Spec>, CallError>;
    /// The layouts of the inputs and then the outputs.
    fn infer_layouts(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<Vec<Layout>, CallError>;
    /// How much scratch memory `compute` needs.
    fn scratch_bytes(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<usize, CallError>;
    /// Runs the kernel.
    fn compute(&self, attrs: &[Attr], call: Call) -> Result<(), CallError>;
}

/// What the nodes of one custom operator share. Cloning is cheap.
#[derive(Clone)]
pub struct Operator(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub plugin: String,
    pub spec: OperatorSpec,
    pub library: PathBuf,
    pub functions: Arc<dyn Functions>,
    pub decomposition: Option<Decomposition>,
    identity: String,
}

impl Operator {
    /// An operator with these functions. `library` is what backends are told to load.
    pub(super) fn new(
        plugin: &str,
        spec: &OperatorSpec,
        library: &Path,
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
            functions,
            decomposition: decomposition.transpose()?,
            identity: format!("{}:{}", library.display(), spec.declaration.symbol),
        })))
    }

    /// The operator of a node, if that is a custom one.
    pub fn of(node: &Node) -> Option<&Self> {
        (tenon_ops::definition(node)? as &dyn Any).downcast_ref()
    }

    /// The name of its plugin.
    pub fn plugin(&self) -> &str {
        &self.0.plugin
    }

    /// What its manifest says.
    pub fn spec(&self) -> &OperatorSpec {
        &self.0.spec
    }

    /// The operator with these attributes, and the defaults of the others.
    pub fn with(&self, attrs: &Attrs) -> Result<Instance> {
        let attrs = self.spec().complete(attrs)?;
        let values = self.spec().declaration.attributes.iter().map(|(name, _)| attrs.require(name));
        Ok(Instance { operator: self.0.clone(), values: values.collect::<Result<_>>()? })
    }
}

impl Definition for Operator {
    fn complete(&self, attrs: &Attrs) -> Result<Attrs> {
        self.spec().complete(attrs)
    }

    fn instantiate(&self, attrs: &Attrs) -> Result<Box<dyn AnyOp>> {
        Ok(Box::new(self.with(attrs)?))
    }

    fn identity(&self) -> &str {
        &self.0.identity
    }

    fn quant_rule(&self) -> Option<CustomRule> {
        self.spec().quantization
    }
}
