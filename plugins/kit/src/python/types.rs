//! Sets of element types, and the names that NumPy and the frameworks give them.

use tenon_plugin_api::sdk::Value;
use tenon_plugin_api::{DType, Result, ensure};

/// The element types that a framework has a kernel for.
#[derive(Clone, Copy)]
pub struct Types(pub &'static [&'static [DType]]);

impl Types {
    /// Every type.
    pub const ALL: Self = Self(&[DType::ALL]);
    /// f32 and f64.
    pub const WIDE_FLOATS: Self = Self(&[&[DType::F32, DType::F64]]);
    /// Every float.
    pub const FLOATS: Self = Self(&[Self::FLOAT]);
    /// Every integer.
    pub const INTEGERS: Self = Self(&[Self::SIGNED, Self::UNSIGNED]);
    /// Every type but bool.
    pub const NUMBERS: Self = Self(&[Self::FLOAT, Self::SIGNED, Self::UNSIGNED]);

    /// The floats, as a part of a set.
    pub const FLOAT: &[DType] = &[DType::F16, DType::BF16, DType::F32, DType::F64];
    /// The signed integers, as a part of a set.
    pub const SIGNED: &[DType] = &[DType::I8, DType::I16, DType::I32, DType::I64];
    /// The unsigned integers, as a part of a set.
    pub const UNSIGNED: &[DType] = &[DType::U8, DType::U16, DType::U32, DType::U64];

    /// Declines a value of another type.
    pub fn require(self, value: Value) -> Result<()> {
        let (dtype, allowed) = (value.dtype(), self.0.concat());
        ensure!(allowed.contains(&dtype), "{dtype} is not supported, only {allowed:?}");
        Ok(())
    }
}

/// The name of an element type in Python, such as `float32`.
pub fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F32 => "float32",
        DType::F64 => "float64",
        DType::I8 => "int8",
        DType::I16 => "int16",
        DType::I32 => "int32",
        DType::I64 => "int64",
        DType::U8 => "uint8",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::U64 => "uint64",
        other => other.name(),
    }
}
