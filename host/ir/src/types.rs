//! The types of values: static or symbolic in the normal form, perhaps partial in the general form.

use std::fmt;
use std::sync::Arc;

use tenon_plugin_api::{DType, Result, ensure};

use crate::{Name, Size};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The size of the largest tensor: 1 TiB. Below it, index arithmetic cannot overflow.
pub const MAX_TENSOR_BYTES: usize = 1 << 40;

/// An element type and a static shape.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type with these elements and this shape.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The same elements under another shape.
    pub fn with_shape(&self, shape: impl Into<Vec<usize>>) -> Self {
        Self::new(self.dtype, shape)
    }

    /// The same shape with other elements.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, self.shape.clone())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size in bytes.
    pub fn byte_size(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// Fails past [`MAX_RANK`] or [`MAX_TENSOR_BYTES`]. An empty axis counts as one element, so
    /// that the strides of an empty tensor fit too.
    pub fn check_limits(&self) -> Result<()> {
        ensure!(self.rank() <= MAX_RANK, "rank {} is above the limit of {MAX_RANK}", self.rank());
        let bytes = self.shape.iter().fold(self.dtype.size(), |n, &d| n.saturating_mul(d.max(1)));
        ensure!(bytes <= MAX_TENSOR_BYTES, "{self} is too large: a tensor may take up to 1 TiB");
        Ok(())
    }
}

/// The size of one axis, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// A fixed size.
    Size(usize),
    /// A free size, with the model's name for it or else an empty one. The name is only a label:
    /// models use one name for sizes that differ.
    Free(Name),
}

/// A type with a free axis. Guards hold each such axis to 2 or more, so whether a tensor is empty,
/// and how it broadcasts, is the same at every size.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SymbolicType {
    hint: TensorType,
    sizes: Vec<Size>,
}

/// What is known about a value before the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Type {
    /// Nothing.
    #[default]
    Unknown,
    /// The element type and perhaps the rank, but not every size.
    Partial(DType, Option<Vec<Dim>>),
    /// Everything.
    Static(TensorType),
    /// Everything, in terms of the symbols of a plan. No model declares such a type.
    Symbolic(Arc<SymbolicType>),
}

impl Type {
    /// The type that a model declares: static if every size is fixed.
    pub fn declared(dtype: DType, dims: Option<Vec<Dim>>) -> Self {
        let size = |dim: &Dim| if let Dim::Size(size) = dim { Some(*size) } else { None };
        match dims.as_ref().and_then(|dims| dims.iter().map(size).collect::<Option<Vec<_>>>()) {
            Some(shape) => Self::Static(TensorType::new(dtype, shape)),
            None => Self::Partial(dtype, dims),
        }
    }

    /// The type whose axes have these sizes, none of which may be negative.
    pub fn sized(dtype: DType, sizes: impl IntoIterator<Item = Size>) -> Self {
        let sizes: Vec<_> = sizes.into_iter().map(|size| size.as_axis()).collect();
        let hint =
            TensorType::new(dtype, Vec::from_iter(sizes.iter().map(|it| it.hint() as usize)));
        if sizes.iter().all(|size| size.fixed().is_some()) {
            return Self::Static(hint);
        }
        Self::Symbolic(Arc::new(SymbolicType { hint, sizes }))
    }

    /// The element type, if it is known.
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Unknown => None,
            Self::Partial(dtype, _) | Self::Static(TensorType { dtype, .. }) => Some(*dtype),
            Self::Symbolic(ty) => Some(ty.hint.dtype),
        }
    }

    /// The axes, if the rank is known.
    pub fn dims(&self) -> Option<Vec<Dim>> {
        match self {
            Self::Unknown => None,
            Self::Partial(_, dims) => dims.clone(),
            Self::Static(ty) => Some(ty.shape.iter().copied().map(Dim::Size).collect()),
            Self::Symbolic(ty) => {
                let dim = |size: &Size| match size.fixed() {
                    Some(size) => Dim::Size(size as usize),
                    None => Dim::Free(size.to_string().into()),
                };
                Some(ty.sizes.iter().map(dim).collect())
            }
        }
    }

    /// The type, if all of it is known. This [pins](Size::pin) the sizes of a symbolic one.
    pub fn as_static(&self) -> Option<&TensorType> {
        if let Self::Symbolic(ty) = self {
            ty.sizes.iter().for_each(|size| _ = size.pin());
        }
        self.hint()
    }

    /// The type in the run that is being planned. Its element type, its rank and its axes of size
    /// 0 or 1 are those of every run. The other axes are only [hints](Size::hint).
    pub fn hint(&self) -> Option<&TensorType> {
        match self {
            Self::Static(ty) => Some(ty),
            Self::Symbolic(ty) => Some(&ty.hint),
            Self::Unknown | Self::Partial(..) => None,
        }
    }

    /// The size of each axis, if all are known.
    pub fn sizes(&self) -> Option<Vec<Size>> {
        match self {
            Self::Symbolic(ty) => Some(ty.sizes.clone()),
            _ => Some(self.hint()?.shape.iter().map(|&size| size.into()).collect()),
        }
    }

    /// Whether the size of an axis depends on a symbol.
    pub fn is_symbolic(&self) -> bool {
        matches!(self, Self::Symbolic(_))
    }

    /// The type when the symbols have these values, which must pass their guards.
    pub fn at(&self, symbols: &[i64]) -> Self {
        let Self::Symbolic(ty) = self else { return self.clone() };
        ty.hint.with_shape(Vec::from_iter(ty.sizes.iter().map(|it| it.at(symbols) as usize))).into()
    }

    /// Whether a tensor of type `actual` is one of these.
    pub fn admits(&self, actual: &TensorType) -> bool {
        let fits = |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Size(own) if *own != size);
        match self {
            Self::Unknown => true,
            Self::Static(_) | Self::Symbolic(_) => self.as_static() == Some(actual),
            Self::Partial(dtype, None) => *dtype == actual.dtype,
            Self::Partial(dtype, Some(dims)) => {
                (*dtype, dims.len()) == (actual.dtype, actual.rank())
                    && dims.iter().zip(&actual.shape).all(fits)
            }
        }
    }
}

impl From<TensorType> for Type {
    fn from(ty: TensorType) -> Self {
        Self::Static(ty)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Free(name) if name.is_empty() => f.write_str("?"),
            Self::Free(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("?"),
            Self::Static(ty) => ty.fmt(f),
            Self::Symbolic(ty) => write!(f, "{}{:?}", ty.hint.dtype, ty.sizes),
            Self::Partial(dtype, None) => dtype.fmt(f),
            Self::Partial(dtype, Some(dims)) => {
                let dims: Vec<_> = dims.iter().map(Dim::to_string).collect();
                write!(f, "{dtype}[{}]", dims.join(", "))
            }
        }
    }
}
