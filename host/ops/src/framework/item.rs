//! What an ONNX value holds: a tensor, a sequence of them, or nothing.

use std::ops::Index;

use rpds::VectorSync;
use tenon_ir::ValueId;
use tenon_plugin_api::{Result, ensure};

/// What an ONNX value holds. An optional that is full is just its contents.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Item<T = ValueId> {
    /// An operand that is left out, or an optional that is empty.
    #[default]
    None,
    /// A tensor.
    Tensor(T),
    /// A sequence of tensors.
    Sequence(Sequence<T>),
}

impl<T> Item<T> {
    /// The tensors in it.
    pub fn tensors(&self) -> impl Iterator<Item = &T> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::Tensor(tensor) => (Some(tensor), None),
            Self::Sequence(tensors) => (None, Some(tensors)),
        };
        one.into_iter().chain(many.into_iter().flat_map(Sequence::iter))
    }

    /// The same structure with each tensor converted.
    pub fn map<U>(&self, mut convert: impl FnMut(&T) -> U) -> Item<U> {
        match self {
            Self::None => Item::None,
            Self::Tensor(tensor) => Item::Tensor(convert(tensor)),
            Self::Sequence(tensors) => Item::Sequence(tensors.iter().map(convert).collect()),
        }
    }

    /// Whether both are of one kind, and hold as many tensors.
    pub fn is_like<U>(&self, other: &Item<U>) -> bool {
        match (self, other) {
            (Self::None, Item::None) | (Self::Tensor(_), Item::Tensor(_)) => true,
            (Self::Sequence(own), Item::Sequence(other)) => own.len() == other.len(),
            _ => false,
        }
    }
}

/// A list that shares its elements with its copies. To copy it, to read one place or to change its
/// end takes nearly the same time at any length. A position may count from the end.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence<T>(VectorSync<T>);

impl<T> Sequence<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The elements in order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    /// The element at a position.
    pub fn at(&self, position: i64) -> Result<&T> {
        Ok(&self[self.index_of(position, self.len())?])
    }

    /// The index of a position, which must be below `limit`.
    fn index_of(&self, position: i64, limit: usize) -> Result<usize> {
        let len = self.len();
        let index = if position < 0 { position + len as i64 } else { position };
        let inside = (0..limit as i64).contains(&index);
        ensure!(inside, "position {position} is out of range for a sequence of {len}");
        Ok(index as usize)
    }
}

impl<T: Clone> Sequence<T> {
    /// A copy with `element` before a position, or else at the end.
    pub fn with(&self, element: T, position: Option<i64>) -> Result<Self> {
        let index = self.index_of(position.unwrap_or(self.len() as i64), self.len() + 1)?;
        Ok(self.spliced(index, Some(element), index))
    }

    /// A copy without the element at a position, or else without the last.
    pub fn without(&self, position: Option<i64>) -> Result<Self> {
        let index = self.index_of(position.unwrap_or(-1), self.len())?;
        Ok(self.spliced(index, None, index + 1))
    }

    /// The elements before `start`, then `middle`, and then those from `end` on.
    fn spliced(&self, start: usize, middle: Option<T>, end: usize) -> Self {
        let mut elements = self.0.clone();
        (start..self.len()).for_each(|_| _ = elements.drop_last_mut());
        elements.extend(middle.into_iter().chain((end..self.len()).map(|at| self[at].clone())));
        Self(elements)
    }
}

impl<T> Default for Sequence<T> {
    fn default() -> Self {
        Self(VectorSync::new_sync())
    }
}

impl<T> FromIterator<T> for Sequence<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Self(elements.into_iter().collect())
    }
}

impl<T> Index<usize> for Sequence<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index]
    }
}
