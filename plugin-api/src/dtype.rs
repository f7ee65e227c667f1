//! Element types.

use std::fmt;

use abi_stable::StableAbi;
use half::{bf16, f16};

/// The type of a tensor's elements, numbered as in ONNX.
///
/// The set is open: the SDK declines a node whose types this version does not know.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, StableAbi)]
pub struct DType(u32);

/// A Rust type that can be a tensor's element. Booleans are stored as the `u8` values 0 and 1.
pub trait Element: bytemuck::Pod + PartialOrd + fmt::Debug + Send + Sync {
    /// The element type that this Rust type stands for.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($name:ident = $code:literal: $rust:ident),+) => {
        impl DType {
            $(#[doc = concat!("`", stringify!($rust), "`.")] pub const $name: Self = Self($code);)+
            /// One byte that holds 0 or 1.
            pub const BOOL: Self = Self(9);
            /// Every type that this version knows.
            pub const ALL: &[Self] = &[$(Self::$name,)+ Self::BOOL];

            /// The name that messages and the text form use, such as `f32`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($rust),)+
                    Self::BOOL => "bool",
                    _ => "unknown",
                }
            }

            /// The size of one element in bytes.
            pub fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$rust>(),)+
                    _ => 1,
                }
            }
        }
        $(impl Element for $rust { const DTYPE: DType = DType::$name; })+
    };
}

dtypes!(
    F32 = 1: f32, U8 = 2: u8, I8 = 3: i8, U16 = 4: u16, I16 = 5: i16, I32 = 6: i32, I64 = 7: i64,
    F16 = 10: f16, F64 = 11: f64, U32 = 12: u32, U64 = 13: u64, BF16 = 16: bf16
);

impl DType {
    /// The type of an optional tensor that a custom operator's node leaves out.
    pub const ABSENT: Self = Self(0);

    /// The type with this ONNX number, if this version knows it.
    pub fn from_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.code() == code)
    }

    /// The type with this [name](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The type's number in ONNX's `TensorProto.DataType`.
    pub fn code(self) -> i64 {
        self.0.into()
    }

    /// Whether this is f16, bf16, f32 or f64.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer of either kind.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether a tensor of this type is stored as a slice of `T`.
    pub fn is_stored_as<T: Element>(self) -> bool {
        self == T::DTYPE || (self == Self::BOOL && T::DTYPE == Self::U8)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
