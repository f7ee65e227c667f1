//! The core operators, as backends see them.
//!
//! Each has its ONNX name and the meaning that ONNX gives it, in *normal form*: shapes are static,
//! axes are non-negative, pads are explicit, shape operands are attributes, and every attribute is
//! present. An optional input is left off the end. Operands have one element type unless the
//! operator says otherwise. An operator's meaning never changes.
//!
//! A *compound* operator has a decomposition, which the host offers to a backend that declines it.

use std::fmt::Debug;

use crate::{Attrs, Result};

/// An operator whose attributes are decoded into a struct.
pub trait Operator: Clone + Debug + PartialEq + Send + Sync + 'static {
    /// The name that it travels under.
    const NAME: &'static str;

    /// Decodes the attributes. One that is missing, mistyped or unknown is an error.
    fn from_attrs(attrs: &Attrs) -> Result<Self>;

    /// Encodes the attributes.
    fn to_attrs(&self) -> Attrs;
}

/// Declares operators. A field is the attribute of the same name, or of the name after `as`.
macro_rules! operators {
    () => {};
    ($(#[$doc:meta])+ $name:ident; $($rest:tt)*) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $name;
        operators!(@impl $name {});
        operators!($($rest)*);
    };
    (
        $(#[$doc:meta])+
        $name:ident { $($(#[$field_doc:meta])+ $field:ident $(as $key:literal)?: $ty:ty,)+ }
        $($rest:tt)*
    ) => {
        $(#[$doc])+
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name { $($(#[$field_doc])+ pub $field: $ty,)+ }
        operators!(@impl $name { $($field = [$($key,)? stringify!($field)][0]),+ });
        operators!($($rest)*);
    };
    (@impl $name:ident { $($field:ident = $key:expr),* }) => {
        impl $crate::Operator for $name {
            const NAME: &'static str = stringify!($name);

            fn from_attrs(attrs: &$crate::Attrs) -> $crate::Result<Self> {
                attrs.allow_only(&[$($key),*])?;
                Ok(Self { $($field: attrs.require($key)?),* })
            }

            fn to_attrs(&self) -> $crate::Attrs {
                $crate::Attrs::new()$(.with($key, $crate::attrs::AttrValue::to_attr(&self.$field)))*
            }
        }
    };
}

/// Declares an enum that travels as a string attribute.
macro_rules! choice {
    ($(#[$doc:meta])+ $name:ident { $($(#[$variant_doc:meta])+ $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_doc])+ $variant,)+ }

        impl $name {
            /// The attribute's text.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }

        impl $crate::attrs::AttrValue for $name {
            fn from_attr(attr: &$crate::Attr) -> $crate::Result<Self> {
                match <String as $crate::attrs::AttrValue>::from_attr(attr)?.as_str() {
                    $($text => Ok(Self::$variant),)+
                    other => $crate::bail!("`{other}` is not one of {:?}", [$($text),+]),
                }
            }

            fn to_attr(&self) -> $crate::Attr {
                $crate::Attr::Text(self.as_str().into())
            }
        }
    };
}

mod activation;
mod blocks;
mod decoding;
mod elementwise;
mod indexing;
mod integer;
mod linear;
mod movement;
mod normalization;
mod quantization;
mod recurrent;
mod reduction;
mod resampling;
mod sampling;
mod signal;
mod window;

pub use activation::*;
pub use blocks::*;
pub use decoding::*;
pub use elementwise::*;
pub use indexing::*;
pub use integer::*;
pub use linear::*;
pub use movement::*;
pub use normalization::*;
pub use quantization::*;
pub use recurrent::*;
pub use reduction::*;
pub use resampling::ResizedAxis;
pub use sampling::*;
pub use signal::*;
pub use window::*;
