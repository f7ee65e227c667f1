//! One node's use of a custom operator. Every answer of the plugin is checked here.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tenon_ir::{MAX_TENSOR_BYTES, Node, Tensor, TensorType, ValueId};
use tenon_ops::{AnyOp, Arrangement, Builder, CustomRule, Definition, Export, Kind, View, ViewMut};
use tenon_plugin_api::abi::Key;
use tenon_plugin_api::kernel::{Call, Custom, Input, Output, Port, Scalar, Spec, Threads};
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{Attr, Layout, Result, ensure, error};

use super::operator::Parts;
use super::places::{self, Place};
use super::{Bound, Operator};
use crate::Services;
use crate::error::CallError;

/// One use of a custom operator. As an [`AnyOp`], it works on row-major tensors. Its methods take
/// the operands and the results that the node has, and leave out the absent ones.
#[derive(Clone)]
pub struct Instance {
    shared: Arc<Shared>,
    arrangement: Arrangement,
    /// The functions with the state that was prepared from constant operands.
    prepared: Option<Arc<dyn Bound>>,
    services: Option<Arc<Services>>,
}

/// What all the plans of one node share.
struct Shared {
    operator: Operator,
    /// The attributes, in the manifest's order.
    values: Arc<[Attr]>,
    /// The functions, with their state if that needs no operand.
    bound: OnceLock<Arc<dyn Bound>>,
    latest: Mutex<Option<Prepared>>,
}

/// The keys of the constants that were last prepared from, and the functions with that state.
type Prepared = (Vec<Option<Key>>, Arc<dyn Bound>);

impl Instance {
    pub(super) fn new(operator: Operator, values: Vec<Attr>) -> Self {
        let (bound, latest) = Default::default();
        let shared = Arc::new(Shared { operator, values: values.into(), bound, latest });
        Self { shared, arrangement: Arrangement::default(), prepared: None, services: None }
    }

    /// The operator of a node with the node's attributes, if it is a custom one.
    pub fn of(node: &Node) -> Option<&Self> {
        (tenon_ops::definition(node)? as &dyn Any).downcast_ref()
    }

    /// The operator that it is a use of.
    pub fn operator(&self) -> &Operator {
        &self.shared.operator
    }

    /// Describes a tensor to a plugin.
    pub fn spec(ty: &TensorType, layout: &Layout) -> Spec {
        Spec { dtype: ty.dtype, shape: ty.shape.clone(), layout: layout.clone() }
    }

    /// The same, for a node with other operands and results.
    pub fn arranged(&self, mut arrangement: Arrangement) -> Result<Self> {
        let outputs = |listed| places::outputs(&self.parts().spec.declaration, listed);
        if outputs(arrangement.results)? == outputs(None)? {
            arrangement.results = None;
        }
        Ok(Self { arrangement, ..self.clone() })
    }

    /// What a backend needs to call the kernel itself. Only the host calls one that has more than
    /// the plain interface.
    pub fn custom(&self) -> Option<Custom> {
        let Parts { spec, library, functions, .. } = self.parts();
        (spec.declaration.is_plain() && !functions.prepares()).then_some(())?;
        let (declaration, library) = (spec.declaration.clone(), library.clone());
        let default = |(name, _): &(String, _)| spec.defaults.get(name).ok().flatten();
        let defaults = declaration.attributes.iter().map(default).collect();
        Some(Custom { declaration, library, values: self.shared.values.to_vec(), defaults })
    }

    /// The same, for runs on these threads with these constant operands. Its state is prepared now
    /// if it can be, unless an earlier plan has done that.
    pub fn for_runs(
        &self,
        constants: &[Option<&Tensor>],
        services: Option<Arc<Services>>,
    ) -> Result<Self> {
        let mut ready = Self { services, ..self.clone() };
        let places = self.places(constants.len())?;
        let needed = places.iter().map(|it| it.operand.filter(|_| it.port.traits.prepared));
        let needed = needed.map(|it| it.map_or(Some(None), |index| constants[index].map(Some)));
        let Some(needed) = needed.collect::<Option<Vec<_>>>().filter(|_| self.prepares_operands())
        else {
            return Ok(ready);
        };
        let keys = Vec::from_iter(
            needed.iter().map(|it| Some(Tensor::derive_key(((*it)?.ty(), (*it)?.key())))),
        );
        let mut latest = self.shared.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.as_ref().is_none_or(|(known, _)| *known != keys) {
            let aligned = needed.iter().map(|it| it.map(Tensor::aligned).transpose());
            let aligned = aligned.collect::<Result<Vec<_>>>()?;
            let specs = Vec::from_iter(aligned.iter().map(|it| plain(it.as_ref().map(Tensor::ty))));
            let bytes = aligned.iter().map(|it| it.as_ref().map_or(&[][..], Tensor::bytes));
            *latest = Some((keys, self.prepare(&inputs_of(&specs, bytes))?));
        }
        ready.prepared = latest.as_ref().map(|(_, bound)| bound.clone());
        Ok(ready)
    }

    /// The layouts that the kernel wants for its inputs and then its outputs, given those that
    /// the inputs have.
    pub fn layouts(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<Vec<Layout>> {
        let places = self.places(inputs.len())?;
        let (all_inputs, all_outputs) = self.complete(&places, inputs, outputs)?;
        let layouts = self.bound()?.infer_layouts(&all_inputs, &all_outputs);
        let layouts = layouts.map_err(self.blame("infer_layouts"))?;
        let specs = || all_inputs.iter().chain(&all_outputs);
        let fit = layouts.len() == specs().count()
            && layouts.iter().zip(specs()).all(|(layout, spec)| layout.fits(spec.shape.len()));
        fit.then_some(()).ok_or_else(|| {
            self.blame("infer_layouts")(error!("its layouts do not fit the ranks"))
        })?;
        let of_input = |(place, layout): (&Place, &Layout)| {
            let is_read_early = place.port.traits.decides_shape || place.port.traits.prepared;
            place.operand.map(|_| if is_read_early { Layout::plain() } else { layout.clone() })
        };
        let of_outputs = layouts[places.len()..][..outputs.len()].iter().cloned();
        Ok(places.iter().zip(&layouts).filter_map(of_input).chain(of_outputs).collect())
    }

    /// How much scratch memory [`run_views`](Self::run_views) needs on such tensors.
    pub fn scratch_bytes(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<usize> {
        let (inputs, outputs) = self.complete(&self.places(inputs.len())?, inputs, outputs)?;
        let bytes = self.bound()?.scratch_bytes(&inputs, &outputs);
        let within = |bytes| {
            ensure!(bytes <= MAX_TENSOR_BYTES, "{bytes} bytes are more than {MAX_TENSOR_BYTES}");
            Ok(bytes)
        };
        let bytes = bytes.map_err(self.blame("infer_scratch"))?;
        Ok(within(bytes).map_err(self.blame("infer_scratch"))?)
    }

    /// Runs the kernel on tensors whose types [`output_types`](AnyOp::output_types) has accepted or
    /// given. `specs` describes the inputs and then the outputs, in layouts that are row-major or come
    /// from [`layouts`](Self::layouts).
    pub fn run_views(
        &self,
        specs: &[Spec],
        inputs: &[View],
        outputs: &mut [ViewMut],
        scratch: &mut [u8],
    ) -> Result<()> {
        if outputs.iter().all(|output| output.bytes.is_empty()) {
            return Ok(());
        }
        let (places, (read, written)) = (self.places(inputs.len())?, specs.split_at(inputs.len()));
        let (read, written) = self.complete(&places, read, written)?;
        let bytes = places.iter().map(|place| match place {
            Place { contents: Some(contents), .. } => contents.bytes(),
            Place { operand, .. } => operand.map_or(&[][..], |index| inputs[index].bytes),
        });
        let inputs = &inputs_of(&read, bytes);
        let bytes = outputs.iter_mut().map(|view| &mut *view.bytes);
        let bytes = bytes.chain(std::iter::repeat_with(Default::default));
        let outputs = written.iter().zip(bytes).map(|(spec, bytes)| Output { spec, bytes });
        let bound = match &self.prepared {
            Some(prepared) => prepared,
            None if self.prepares_operands() => &self.prepare(inputs)?,
            None => self.bound()?,
        };
        let run = |count, task: &(dyn Fn(usize) + Sync)| match &self.services {
            Some(services) => services.parallel_for(count, task),
            None => (0..count).for_each(task),
        };
        let threads = Threads::new(self.services.as_ref().map_or(1, |it| it.threads()), &run);
        let call = Call { inputs, outputs: &mut Vec::from_iter(outputs), scratch, threads };
        Ok(bound.compute(call).map_err(self.blame("compute"))?)
    }

    /// Like [`output_types`](AnyOp::output_types), with an error that tells whether the plugin
    /// refused these inputs or crashed on them.
    pub fn infer_outputs(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, CallError> {
        let (places, declaration) = (self.places(inputs.len())?, &self.parts().spec.declaration);
        let types = Vec::from_iter(places.iter().map(|it| it.operand.map(|index| inputs[index])));
        for (Place { port, contents, .. }, &ty) in places.iter().zip(&types) {
            if contents.is_some_and(|contents| Some(contents.ty()) != ty) {
                return Err(error!("`{}` is not of the type of its contents", port.name).into());
            }
        }
        let specs = Vec::from_iter(types.into_iter().map(plain));
        declaration.check_dtypes(&specs, &[])?;
        let bytes = places.iter().map(|place| place.contents.map_or(&[][..], Tensor::bytes));
        let wanted = places::outputs(declaration, self.arrangement.results)?;
        let outputs = self.bound()?.infer_outputs(&inputs_of(&specs, bytes), &wanted);
        let check = |outputs: Vec<Spec>| {
            let is_right = outputs.iter().map(|it| !it.is_absent()).eq(wanted.iter().copied());
            ensure!(is_right, "it does not give a type to each of the node's outputs");
            declaration.check_dtypes(&specs, &outputs)?;
            let present = outputs.into_iter().filter(|spec| !spec.is_absent());
            let types = present.map(|spec| TensorType::new(spec.dtype, spec.shape));
            types.map(|ty| ty.check_limits().map(|()| ty)).collect::<Result<_>>()
        };
        check(outputs.map_err(self.blame("infer_outputs"))?).map_err(self.blame("infer_outputs"))
    }

    fn parts(&self) -> &Parts {
        &self.shared.operator.0
    }

    fn places(&self, operands: usize) -> Result<Vec<Place<'_>>> {
        places::inputs(&self.parts().spec.declaration, &self.arrangement, operands)
    }

    /// The inputs and the outputs of a call, with the absent ones.
    fn complete(
        &self,
        places: &[Place],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<(Vec<Spec>, Vec<Spec>)> {
        let count =
            places::outputs(&self.parts().spec.declaration, self.arrangement.results)?.len();
        let input =
            |place: &Place| place.operand.map_or_else(Spec::absent, |it| inputs[it].clone());
        let outputs = outputs.iter().cloned().chain(std::iter::repeat_with(Spec::absent));
        Ok((places.iter().map(input).collect(), outputs.take(count).collect()))
    }

    fn prepares_operands(&self) -> bool {
        let Parts { spec, functions, .. } = self.parts();
        functions.prepares() && spec.declaration.inputs.iter().any(|port| port.traits.prepared)
    }

    /// Calls `prepare` with those of the inputs that are for it.
    fn prepare(&self, inputs: &[Input]) -> Result<Arc<dyn Bound>, CallError> {
        let (Parts { spec, functions, .. }, absent) = (self.parts(), Spec::absent());
        let shown = |(position, port): (usize, &Port)| match inputs.get(position) {
            Some(&Input { spec, bytes }) if port.traits.prepared => Input { spec, bytes },
            _ => Input { spec: &absent, bytes: &[] },
        };
        let shown = Vec::from_iter(spec.declaration.inputs.iter().enumerate().map(shown));
        functions.clone().bind(&self.shared.values, Some(&shown)).map_err(self.blame("prepare"))
    }

    fn bound(&self) -> Result<&Arc<dyn Bound>, CallError> {
        let (Shared { bound, values, .. }, functions) = (&*self.shared, &self.parts().functions);
        if let Some(bound) = bound.get() {
            return Ok(bound);
        }
        let new = match functions.prepares() && !self.prepares_operands() {
            true => self.prepare(&[])?,
            false => functions.clone().bind(values, None).map_err(self.blame("infer_outputs"))?,
        };
        Ok(bound.get_or_init(|| new))
    }

    fn blame<E: Into<CallError>>(&self, function: &'static str) -> impl Fn(E) -> CallError {
        move |error| {
            error.into().context(format_args!("`{function}` of plugin `{}`", self.parts().plugin))
        }
    }
}

/// A row-major tensor of this type, or an absent one.
fn plain(ty: Option<&TensorType>) -> Spec {
    ty.map_or_else(Spec::absent, |ty| Instance::spec(ty, &Layout::plain()))
}

fn inputs_of<'a>(specs: &'a [Spec], bytes: impl Iterator<Item = &'a [u8]>) -> Vec<Input<'a>> {
    specs.iter().zip(bytes).map(|(spec, bytes)| Input { spec, bytes }).collect()
}

impl Definition for Instance {
    fn instantiate(&self) -> Box<dyn AnyOp> {
        Box::new(self.clone())
    }

    fn identity(&self) -> &str {
        &self.parts().identity
    }

    fn arrangement(&self) -> &Arrangement {
        &self.arrangement
    }

    fn arranged(&self, arrangement: Arrangement) -> Result<Arc<dyn Definition>> {
        Ok(Arc::new(self.arranged(arrangement)?))
    }

    fn decides_shape(&self, position: usize) -> bool {
        Port::at(&self.parts().spec.declaration.inputs, position).traits.decides_shape
    }

    fn is_data_dependent(&self) -> bool {
        self.parts().spec.data_dependent
    }

    fn is_tensor(&self, attribute: &str) -> bool {
        let mut declared = self.parts().spec.declaration.attributes.iter();
        declared.any(|(name, ty)| name == attribute && ty.scalar == Scalar::Tensor)
    }

    fn version(&self) -> i64 {
        self.parts().spec.version.get().into()
    }

    fn quant_rule(&self) -> Option<CustomRule> {
        self.parts().spec.quantization
    }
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
        let specs = Vec::from_iter(types.map(Some).map(plain));
        let (given, wanted) = specs.split_at(inputs.len());
        let mut scratch = Buffer::zeroed(self.scratch_bytes(given, wanted)?)?;
        self.run_views(&specs, inputs, outputs, &mut scratch)
    }

    fn decomposition(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let Parts { spec, decomposition: Some(decomposition), .. } = self.parts() else {
            return Ok(None);
        };
        let wanted = self.output_types(&inputs.iter().map(|&it| b.hint(it)).collect::<Vec<_>>())?;
        let mut operands = Vec::new();
        for Place { operand, contents, .. } in self.places(inputs.len())? {
            let known = contents.map(|contents| b.constant(contents.clone()));
            operands.push(known.or(operand.map(|index| inputs[index])));
        }
        match decomposition.build(b, &spec.declaration, &self.shared.values, &operands, &wanted) {
            // It may need an operand that this node leaves out.
            Err(_) if operands.contains(&None) => Ok(None),
            results => Ok(Some(results.map_err(self.blame("decomposition"))?)),
        }
    }

    fn cost(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        inputs.iter().chain(outputs).map(|ty| ty.elements() as u64).max().unwrap_or(0)
    }

    /// ONNX's default domain has no such node.
    fn to_onnx(&self, _: &[&TensorType]) -> Result<Option<Export>> {
        Ok(None)
    }
}
