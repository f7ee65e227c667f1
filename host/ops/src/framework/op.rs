//! What the host knows about a core operator, and the registry of them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tenon_ir::{Attrs, DType, Node, Size, TensorType, ValueId};
use tenon_plugin_api::{Operator, Result, ensure, error};

use super::shape::{self, Shape};
use super::{Builder, Export, View, ViewMut};

/// How an operator's results depend on its operands, which decides what it can be fused with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Each element comes from the elements at the same index, after broadcasting.
    Elementwise,
    /// Each element is a copy of one that the attributes choose.
    Movement,
    /// Many elements become one.
    Reduction,
    /// A heavy kernel that can apply elementwise operators to its result.
    Anchor,
    /// Fuses with nothing.
    Opaque,
}

/// A core operator in normal form. Register it with `core_ops!`.
pub trait Op: Operator {
    /// How many operands it takes. No method is called with another number.
    const ARITY: RangeInclusive<usize> = 1..=1;
    /// What it can be fused with.
    const KIND: Kind = Kind::Opaque;
    /// Whether its two operands can be swapped.
    const COMMUTATIVE: bool = false;
    /// Whether its one result has the shape of its first operand.
    const KEEPS_SHAPE: bool = false;
    /// Whether backends may be shown it.
    const IS_PUBLIC: bool = true;

    /// The results' types. This is the only check of operands and attributes: whatever it
    /// accepts, the other methods must handle without a panic.
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>>;

    /// The results' shapes when a size is free. Without an answer, all sizes are pinned.
    ///
    /// It must ask whether sizes are equal where they have to be. The planner then needs one symbol
    /// for both, and emitted code gets the guard. `self` has only hints for the free attributes, so
    /// those are read from the `node`.
    fn shapes(&self, _node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        match Self::KIND {
            _ if Self::KEEPS_SHAPE => Some(vec![inputs[0].clone()]),
            Kind::Elementwise => Some(vec![shape::broadcast_sizes(inputs).ok()?]),
            _ => None,
        }
    }

    /// One element of an elementwise result, if it follows from operands that are whole numbers of
    /// type `dtype`. This lets a model compute a shape from free sizes.
    fn on_sizes(&self, _dtype: DType, _operands: &[Size]) -> Option<Size> {
        None
    }

    /// The plain kernel. It writes every element of every output, and is not called when all
    /// outputs are empty.
    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()>;

    /// The same computation in simpler operators, if this one is compound.
    fn decompose(&self, _b: &mut Builder, _inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        Ok(None)
    }

    /// The multiplications and additions of the convolutions or matrix products that it computes.
    fn products(&self, _inputs: &[&TensorType], _outputs: &[&TensorType]) -> u64 {
        0
    }

    /// About how many arithmetic operations a run takes: those of its products, or else one for
    /// each element.
    fn work(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        match self.products(inputs, outputs) {
            0 => inputs.iter().chain(outputs).map(|ty| ty.elements() as u64).max().unwrap_or(0),
            products => products,
        }
    }

    /// Turns the node into ONNX's, where they differ. It starts with this name and these attributes.
    fn export(&self, _node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        Ok(())
    }
}

/// An [`Op`] whose type is known only at run time. Get one from [`decode`].
pub trait AnyOp: Send + Sync {
    /// See [`Op::KIND`].
    fn kind(&self) -> Kind;
    /// See [`Op::COMMUTATIVE`].
    fn is_commutative(&self) -> bool;
    /// See [`Op::infer`]. This also checks the number of operands and the results' sizes.
    fn output_types(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>>;
    /// See [`Op::shapes`].
    fn output_shapes(&self, _node: &Node, _inputs: &[Shape]) -> Option<Vec<Shape>> {
        None
    }
    /// See [`Op::on_sizes`].
    fn compute_size(&self, _dtype: DType, _operands: &[Size]) -> Option<Size> {
        None
    }
    /// See [`Op::run`].
    fn compute(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()>;
    /// See [`Op::decompose`].
    fn decomposition(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>>;
    /// See [`Op::work`].
    fn cost(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64;
    /// See [`Op::products`].
    fn product_cost(&self, _inputs: &[&TensorType], _outputs: &[&TensorType]) -> u64 {
        0
    }
    /// The ONNX node that computes the same, or `None` if only its decomposition can be written.
    fn to_onnx(&self, inputs: &[&TensorType]) -> Result<Option<Export>>;
}

impl<O: Op> AnyOp for O {
    fn kind(&self) -> Kind {
        O::KIND
    }

    fn is_commutative(&self) -> bool {
        O::COMMUTATIVE
    }

    fn output_types(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        check_arity(inputs.len(), O::ARITY)?;
        let types = self.infer(inputs)?;
        types.iter().try_for_each(TensorType::check_limits)?;
        Ok(types)
    }

    fn output_shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        self.shapes(node, inputs)
    }

    fn compute_size(&self, dtype: DType, operands: &[Size]) -> Option<Size> {
        self.on_sizes(dtype, operands)
    }

    fn compute(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        if outputs.iter().all(|output| output.bytes.is_empty()) {
            return Ok(());
        }
        self.run(inputs, outputs)
    }

    fn decomposition(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        self.decompose(b, inputs)
    }

    fn cost(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        self.work(inputs, outputs)
    }

    fn product_cost(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        self.products(inputs, outputs)
    }

    fn to_onnx(&self, inputs: &[&TensorType]) -> Result<Option<Export>> {
        let mut node = Export::new(O::NAME, self.to_attrs(), inputs.len());
        self.export(&mut node, inputs)?;
        Ok((!node.decomposed).then_some(node))
    }
}

fn check_arity(given: usize, arity: RangeInclusive<usize>) -> Result<()> {
    ensure!(given >= *arity.start(), "takes at least {} operands, not {given}", arity.start());
    ensure!(given <= *arity.end(), "takes at most {} operands, not {given}", arity.end());
    Ok(())
}

/// One entry of the registry.
pub(crate) struct CoreOp {
    name: &'static str,
    is_public: bool,
    decode: fn(&Attrs) -> Result<Box<dyn AnyOp>>,
}

impl CoreOp {
    pub(crate) const fn of<O: Op>() -> Self {
        Self {
            name: O::NAME,
            is_public: O::IS_PUBLIC,
            decode: |attrs| Ok(Box::new(O::from_attrs(attrs)?)),
        }
    }
}

inventory::collect!(CoreOp);

/// Registers core operators.
macro_rules! core_ops {
    ($($op:ty),+ $(,)?) => { $(inventory::submit!(CoreOp::of::<$op>());)+ };
}

static REGISTRY: LazyLock<FxHashMap<&str, &CoreOp>> =
    LazyLock::new(|| inventory::iter::<CoreOp>().map(|op| (op.name, op)).collect());

/// The core operator with this name and these attributes.
pub fn decode(name: &str, attrs: &Attrs) -> Result<Box<dyn AnyOp>> {
    (REGISTRY.get(name).ok_or_else(|| error!("{name} is not a core operator"))?.decode)(attrs)
}

/// The names of all core operators that backends may be shown, sorted.
pub fn core_operators() -> Vec<&'static str> {
    let public = inventory::iter::<CoreOp>().filter(|op| op.is_public);
    let mut names: Vec<_> = public.map(|op| op.name).collect();
    names.sort_unstable();
    names
}
