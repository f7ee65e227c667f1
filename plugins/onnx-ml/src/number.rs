//! The element types that the operators take, and the choice of one at run time.

use tenon_plugin_api::{Element, f16};

/// An element that converts to and from floats.
pub trait Number: Element {
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    fn from_f64(value: f64) -> Self;
}

macro_rules! primitives {
    ($($rust:ty),+) => {
        $(impl Number for $rust {
            fn to_f32(self) -> f32 {
                self as f32
            }

            fn to_f64(self) -> f64 {
                self as f64
            }

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        })+
    };
}

primitives!(f32, f64, i32, i64);

impl Number for f16 {
    fn to_f32(self) -> f32 {
        self.into()
    }

    fn to_f64(self) -> f64 {
        self.into()
    }

    fn from_f64(value: f64) -> Self {
        f16::from_f64(value)
    }
}

/// Evaluates a `Result` with a name for the [`Number`] that an element type stands for.
macro_rules! with_type {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!(@ $dtype, $name, $body;
            F16: tenon_plugin_api::f16, F32: f32, F64: f64, I32: i32, I64: i64)
    };
    (@ $dtype:expr, $name:ident, $body:expr; $($constant:ident: $rust:ty),+) => {
        match $dtype {
            $(tenon_plugin_api::DType::$constant => {
                type $name = $rust;
                $body
            })+
            other => Err(tenon_plugin_api::error!("{other} is not supported")),
        }
    };
}

pub(crate) use with_type;
