//! A custom operator with its attributes. Every answer of the plugin is checked here.

use std::sync::Arc;

use tenon_ir::{MAX_TENSOR_BYTES, Node, TensorType, ValueId};
use tenon_ops::{AnyOp, Builder, Export, Kind, View, ViewMut};
use tenon_plugin_api::kernel::{Call, Custom, Input, Output, Spec};
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{Attr, Error, Layout, Result, ensure};

use super::Operator;
use super::operator::Parts;
use crate::error::CallError;

/// One use of a custom operator. As an [`AnyOp`], it works on row-major tensors.
pub struct Instance {
    pub(super) operator: Arc<Parts>,
    /// In the manifest's order.
    pub(super) values: Vec<Attr>,
}

impl Instance {
    /// The operator of a node with the node's attributes, if it is a custom one.
    pub fn of(node: &Node) -> Result<Option<Self>> {
        let instance = Operator::of(node).map(|operator| operator.with(&node.attrs));
        instance.transpose().map_err(|error| error.context(&node.origin))
    }

    /// Describes a tensor to a plugin.
    pub fn spec(ty: &TensorType, layout: &Layout) -> Spec {
        Spec { dtype: ty.dtype, shape: ty.shape.clone(), layout: layout.clone() }
    }

    /// What a backend is told of it.
    pub fn custom(&self) -> Custom {
        let Parts { spec, library, .. } = &*self.operator;
        let (declaration, library) = (spec.declaration.clone(), library.clone());
        let default = |(name, _): &(String, _)| spec.defaults.get(name).ok().flatten();
        let defaults = declaration.attributes.iter().map(default).collect();
        Custom { declaration, library, values: self.values.clone(), defaults }
    }

    /// The layouts that the kernel wants for its inputs and then its outputs, given those that
    /// the inputs have.
    pub fn layouts(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<Vec<Layout>> {
        let layouts = self.operator.functions.infer_layouts(&self.values, inputs, outputs);
        let layouts = layouts.map_err(self.blame("infer_layouts"))?;
        let mut pairs = layouts.iter().zip(inputs.iter().chain(outputs));
        let fit = layouts.len() == inputs.len() + outputs.len()
            && pairs.all(|(layout, spec)| layout.fits(spec.shape.len()));
        let layouts =
            fit.then_some(layouts).ok_or_else(|| Error::new("its layouts do not fit the ranks"));
        Ok(layouts.map_err(self.blame("infer_layouts"))?)
    }

    /// How much scratch memory [`run`](Self::run) needs on such tensors.
    pub fn scratch_bytes(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<usize> {
        let bytes = self.operator.functions.scratch_bytes(&self.values, inputs, outputs);
        let within = |bytes| {
            ensure!(bytes <= MAX_TENSOR_BYTES, "{bytes} bytes are more than {MAX_TENSOR_BYTES}");
            Ok(bytes)
        };
        let bytes = bytes.map_err(self.blame("infer_scratch"))?;
        Ok(within(bytes).map_err(self.blame("infer_scratch"))?)
    }

    /// Runs the kernel on tensors whose types [`output_types`](AnyOp::output_types) has accepted
    /// or given, and whose layouts are row-major or come from [`layouts`](Self::layouts).
    pub fn run(&self, call: Call) -> Result<()> {
        if call.outputs.iter().all(|output| output.bytes.is_empty()) {
            return Ok(());
        }
        Ok(self.operator.functions.compute(&self.values, call).map_err(self.blame("compute"))?)
    }

    /// Like [`run`](Self::run), on views. `specs` describes the inputs and then the outputs.
    pub fn run_views(
        &self,
        specs: &[Spec],
        inputs: &[View],
        outputs: &mut [ViewMut],
        scratch: &mut [u8],
    ) -> Result<()> {
        let outputs = outputs.iter_mut().zip(&specs[inputs.len()..]);
        let outputs = outputs.map(|(view, spec)| Output { spec, bytes: view.bytes });
        let inputs = inputs.iter().zip(specs).map(|(view, spec)| Input { spec, bytes: view.bytes });
        let (inputs, mut outputs): (Vec<_>, Vec<_>) = (inputs.collect(), outputs.collect());
        self.run(Call { inputs: &inputs, outputs: &mut outputs, scratch })
    }

    /// Like [`output_types`](AnyOp::output_types), with an error that tells whether the plugin
    /// refused these inputs or crashed on them.
    pub fn infer_outputs(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, CallError> {
        self.check_inputs(inputs)?;
        let Parts { spec, functions, .. } = &*self.operator;
        let (inputs, count) = (plain(inputs.iter().copied()), spec.declaration.outputs.len());
        let outputs = functions.infer_outputs(&self.values, &inputs, count);
        let outputs = outputs.map_err(self.blame("infer_outputs"))?;
        self.check_outputs(&inputs, outputs).map_err(self.blame("infer_outputs"))
    }

    fn check_inputs(&self, inputs: &[&TensorType]) -> Result<()> {
        let declaration = &self.operator.spec.declaration;
        let (takes, given) = (declaration.inputs.len(), inputs.len());
        ensure!(takes == given, "takes {takes} operands, not {given}");
        declaration.check_dtypes(&inputs.iter().map(|ty| ty.dtype).collect::<Vec<_>>())
    }

    fn check_outputs(&self, inputs: &[Spec], outputs: Vec<Spec>) -> Result<Vec<TensorType>> {
        let declaration = &self.operator.spec.declaration;
        let count = declaration.outputs.len();
        ensure!(outputs.len() == count, "it gives {} outputs, not {count}", outputs.len());
        let dtypes: Vec<_> = inputs.iter().chain(&outputs).map(|spec| spec.dtype).collect();
        declaration.check_dtypes(&dtypes)?;
        let types = outputs.into_iter().map(|spec| TensorType::new(spec.dtype, spec.shape));
        types.map(|ty| ty.check_limits().map(|()| ty)).collect()
    }

    fn blame<E: Into<CallError>>(&self, function: &'static str) -> impl Fn(E) -> CallError {
        move |error| {
            error.into().context(format_args!("`{function}` of plugin `{}`", self.operator.plugin))
        }
    }
}

fn plain<'a>(types: impl Iterator<Item = &'a TensorType>) -> Vec<Spec> {
    types.map(|ty| Instance::spec(ty, &Layout::plain())).collect()
}

impl AnyOp for Instance {
    fn kind(&self) -> Kind {
        Kind::Opaque
    }

    fn is_commutative(&self) -> bool {
        false
    }

    fn output_types(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(self.infer_outputs(inputs)?)
    }

    fn compute(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let types = inputs.iter().map(|view| view.ty).chain(outputs.iter().map(|view| view.ty));
        let specs = plain(types);
        let (given, wanted) = specs.split_at(inputs.len());
        let mut scratch = Buffer::zeroed(self.scratch_bytes(given, wanted)?)?;
        self.run_views(&specs, inputs, outputs, &mut scratch)
    }

    fn decomposition(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let Parts { spec, decomposition: Some(decomposition), .. } = &*self.operator else {
            return Ok(None);
        };
        let wanted = self.output_types(&inputs.iter().map(|&it| b.hint(it)).collect::<Vec<_>>())?;
        let results = decomposition.build(b, &spec.declaration, &self.values, inputs, &wanted);
        Ok(Some(results.map_err(self.blame("decomposition"))?))
    }

    fn cost(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        inputs.iter().chain(outputs).map(|ty| ty.elements() as u64).max().unwrap_or(0)
    }

    /// ONNX's default domain has no such node.
    fn to_onnx(&self, _: &[&TensorType]) -> Result<Option<Export>> {
        Ok(None)
    }
}
