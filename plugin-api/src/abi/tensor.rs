//! Tensors at a region's boundary, laid out as in DLPack's `dlpack.h`.

use std::ffi::c_void;
use std::fmt;

use abi_stable::StableAbi;

use crate::DType;

/// Where a tensor's memory is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct DLDevice {
    /// A `DLDeviceType`: 1 is the processor and 2 is CUDA.
    pub device_type: i32,
    /// Which device of that type.
    pub device_id: i32,
}

impl DLDevice {
    /// Main memory.
    pub const CPU: Self = Self { device_type: 1, device_id: 0 };

    const NAMES: [(&str, i32); 8] = [
        ("cpu", 1),
        ("cuda", 2),
        ("opencl", 4),
        ("vulkan", 7),
        ("metal", 8),
        ("rocm", 10),
        ("ext", 12),
        ("oneapi", 14),
    ];

    /// A device of a type such as `cuda`. `ext` is for hardware that DLPack has no name for.
    pub fn named(kind: &str, device_id: i32) -> Option<Self> {
        Some(Self { device_type: Self::NAMES.iter().find(|it| it.0 == kind)?.1, device_id })
    }
}

/// As in `cpu` or `cuda:0`.
impl fmt::Display for DLDevice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Self::NAMES.iter().find(|it| it.1 == self.device_type) {
            _ if *self == Self::CPU => f.write_str("cpu"),
            Some((name, _)) => write!(f, "{name}:{}", self.device_id),
            None => write!(f, "{}:{}", self.device_type, self.device_id),
        }
    }
}

/// An element type in DLPack's terms.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct DLDataType {
    /// A `DLDataTypeCode`.
    pub code: u8,
    /// The width of one element.
    pub bits: u8,
    /// Always 1.
    pub lanes: u16,
}

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::BOOL => 6,
            DType::BF16 => 4,
            _ if dtype.is_float() => 2,
            _ if dtype.is_unsigned() => 1,
            _ => 0,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

/// A tensor that is dense up to a permutation of its axes, and aligned for its element type.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct DLTensor {
    /// The first element. Never null.
    pub data: *mut c_void,
    /// Where `data` points.
    pub device: DLDevice,
    /// The rank.
    pub ndim: i32,
    /// The element type.
    pub dtype: DLDataType,
    /// `ndim` sizes, in the model's order of axes. Never null.
    pub shape: *const i64,
    /// `ndim` strides, in elements. Never null.
    pub strides: *const i64,
    /// Always 0.
    pub byte_offset: u64,
}
