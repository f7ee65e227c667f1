//! An operator's attributes as names and values, and their conversion to Rust types.

use std::hash::{Hash, Hasher};

use crate::{DType, Result, bail, ensure, error};

/// The value of one attribute.
#[derive(Clone, Debug)]
pub enum Attr {
    /// An integer, a flag or an element type.
    Int(i64),
    /// A real number.
    Float(f32),
    /// Text.
    Text(String),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of real numbers.
    Floats(Vec<f32>),
    /// A list of texts.
    Texts(Vec<String>),
}

impl Attr {
    /// The items of a list or of a scalar, with floats as bits so that NaN equals itself.
    fn items(&self) -> (&[i64], &[u32], &[String]) {
        use std::slice::from_ref;
        match self {
            Self::Int(value) => (from_ref(value), &[], &[]),
            Self::Ints(values) => (values, &[], &[]),
            Self::Float(value) => (&[], bytemuck::cast_slice(from_ref(value)), &[]),
            Self::Floats(values) => (&[], bytemuck::cast_slice(values), &[]),
            Self::Text(value) => (&[], &[], from_ref(value)),
            Self::Texts(values) => (&[], &[], values),
        }
    }

    fn is_list(&self) -> bool {
        matches!(self, Self::Ints(_) | Self::Floats(_) | Self::Texts(_))
    }

    /// An empty list has no item type, so it reads as any kind of list.
    fn is_empty_list(&self) -> bool {
        matches!(self.items(), ([], [], []))
    }
}

impl PartialEq for Attr {
    fn eq(&self, other: &Self) -> bool {
        self.is_list() == other.is_list() && self.items() == other.items()
    }
}

impl Eq for Attr {}

impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.is_list(), self.items()).hash(state);
    }
}

/// A node's attributes, kept sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs(Vec<(String, Attr)>);

impl Attrs {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an attribute.
    pub fn insert(&mut self, name: &str, value: Attr) {
        match self.find(name) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (name.into(), value)),
        }
    }

    /// Sets an attribute from a Rust value.
    pub fn with(mut self, name: &str, value: impl AttrValue) -> Self {
        self.insert(name, value.to_attr());
        self
    }

    /// Takes an attribute out.
    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        self.find(name).ok().map(|index| self.0.remove(index).1)
    }

    /// The attribute with this name, as a `T`.
    pub fn get<T: AttrValue>(&self, name: &str) -> Result<Option<T>> {
        let value = self.find(name).ok().map(|index| T::from_attr(&self.0[index].1));
        value.transpose().map_err(|error| error.context(format_args!("attribute `{name}`")))
    }

    /// Like [`get`](Self::get), for an attribute that must be there.
    pub fn require<T: AttrValue>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| error!("attribute `{name}` is missing"))
    }

    /// Fails on an attribute that is not among `known`.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        match self.iter().find(|(name, _)| !known.contains(name)) {
            Some((name, _)) => bail!("attribute `{name}` is not understood"),
            None => Ok(()),
        }
    }

    /// The attributes in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether there are no attributes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| key.as_str().cmp(name))
    }
}

/// A Rust type that an attribute converts to and from.
pub trait AttrValue: Sized {
    /// Reads the attribute, or says why it does not fit.
    fn from_attr(attr: &Attr) -> Result<Self>;
    /// The attribute that stands for this value.
    fn to_attr(&self) -> Attr;
}

macro_rules! scalar_and_list {
    ($rust:ty, $one:ident, $many:ident, $what:literal) => {
        impl AttrValue for $rust {
            fn from_attr(attr: &Attr) -> Result<Self> {
                match attr {
                    Attr::$one(value) => Ok(value.to_owned()),
                    _ => bail!("expected one {}, found {attr:?}", $what),
                }
            }

            fn to_attr(&self) -> Attr {
                Attr::$one(self.to_owned())
            }
        }

        impl AttrValue for Vec<$rust> {
            fn from_attr(attr: &Attr) -> Result<Self> {
                match attr {
                    Attr::$many(values) => Ok(values.clone()),
                    _ if attr.is_empty_list() => Ok(Vec::new()),
                    _ => bail!("expected a list of {}s, found {attr:?}", $what),
                }
            }

            fn to_attr(&self) -> Attr {
                Attr::$many(self.clone())
            }
        }
    };
}

scalar_and_list!(i64, Int, Ints, "integer");
scalar_and_list!(f32, Float, Floats, "float");
scalar_and_list!(String, Text, Texts, "string");

fn non_negative(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!("{value} is negative"))
}

impl AttrValue for usize {
    fn from_attr(attr: &Attr) -> Result<Self> {
        non_negative(i64::from_attr(attr)?)
    }

    fn to_attr(&self) -> Attr {
        Attr::Int(*self as i64)
    }
}

impl AttrValue for Vec<usize> {
    fn from_attr(attr: &Attr) -> Result<Self> {
        Vec::<i64>::from_attr(attr)?.into_iter().map(non_negative).collect()
    }

    fn to_attr(&self) -> Attr {
        Attr::Ints(self.iter().map(|&value| value as i64).collect())
    }
}

impl AttrValue for bool {
    fn from_attr(attr: &Attr) -> Result<Self> {
        let value = i64::from_attr(attr)?;
        ensure!(value == 0 || value == 1, "expected 0 or 1, found {value}");
        Ok(value == 1)
    }

    fn to_attr(&self) -> Attr {
        Attr::Int((*self).into())
    }
}

impl AttrValue for i32 {
    fn from_attr(attr: &Attr) -> Result<Self> {
        let value = i64::from_attr(attr)?;
        Self::try_from(value).map_err(|_| error!("{value} does not fit 32 bits"))
    }

    fn to_attr(&self) -> Attr {
        Attr::Int((*self).into())
    }
}

macro_rules! list_of_narrow_integers {
    ($($rust:ty),+) => {
        $(impl AttrValue for Vec<$rust> {
            fn from_attr(attr: &Attr) -> Result<Self> {
                let items = Vec::<i64>::from_attr(attr)?.into_iter();
                items.map(|item| <$rust>::from_attr(&Attr::Int(item))).collect()
            }

            fn to_attr(&self) -> Attr {
                Attr::Ints(self.iter().map(|&item| item.into()).collect())
            }
        })+
    };
}

list_of_narrow_integers!(bool, i32);

impl AttrValue for DType {
    fn from_attr(attr: &Attr) -> Result<Self> {
        let code = i64::from_attr(attr)?;
        Self::from_code(code).ok_or_else(|| error!("ONNX element type {code} is not supported"))
    }

    fn to_attr(&self) -> Attr {
        Attr::Int(self.code())
    }
}

impl AttrValue for Attr {
    fn from_attr(attr: &Attr) -> Result<Self> {
        Ok(attr.clone())
    }

    fn to_attr(&self) -> Attr {
        self.clone()
    }
}
