//! The types of values: static in the normal form, perhaps partial in the general form.

use std::fmt;

use tenon_plugin_api::{DType, Result, ensure};

use crate::Name;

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

    /// The element type, if it is known.
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Unknown => None,
            Self::Partial(dtype, _) | Self::Static(TensorType { dtype, .. }) => Some(*dtype),
        }
    }

    /// The axes, if the rank is known.
    pub fn dims(&self) -> Option<Vec<Dim>> {
        match self {
            Self::Unknown => None,
            Self::Partial(_, dims) => dims.clone(),
            Self::Static(ty) => Some(ty.shape.iter().copied().map(Dim::Size).collect()),
        }
    }

    /// The type, if all of it is known.
    pub fn as_static(&self) -> Option<&TensorType> {
        if let Self::Static(ty) = self { Some(ty) } else { None }
    }

    /// Whether a tensor of type `actual` is one of these.
    pub fn admits(&self, actual: &TensorType) -> bool {
        let fits = |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Size(own) if *own != size);
        match self {
            Self::Unknown => true,
            Self::Static(ty) => ty == actual,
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
            Self::Partial(dtype, None) => dtype.fmt(f),
            Self::Partial(dtype, Some(dims)) => {
                let dims: Vec<_> = dims.iter().map(Dim::to_string).collect();
                write!(f, "{dtype}[{}]", dims.join(", "))
            }
        }
    }
}
