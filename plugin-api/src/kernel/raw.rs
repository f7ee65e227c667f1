//! The types of `tenon_operator.h`, which documents each field.
#![allow(missing_docs)]

use std::ffi::{c_char, c_void};
use std::ptr;

use super::Spec;
use crate::{DType, Layout, Result, ensure, error};

pub const ABI: u32 = 1;
pub const MAX_RANK: usize = 16;
pub const MAX_MESSAGE: usize = 512;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub data: *mut c_void,
    pub dtype: i32,
    pub rank: i32,
    pub shape: [i64; MAX_RANK],
    pub layout: [i32; MAX_RANK],
    pub strides: [i64; MAX_RANK],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub name: *const c_char,
    pub kind: i32,
    pub count: usize,
    pub items: *const c_void,
}

impl Attribute {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
}

#[repr(C)]
pub struct Call {
    pub size: usize,
    pub attributes: *const Attribute,
    pub attribute_count: usize,
    pub inputs: *mut Tensor,
    pub input_count: usize,
    pub outputs: *mut Tensor,
    pub output_count: usize,
    pub scratch: *mut c_void,
    pub scratch_bytes: usize,
    pub stream: *mut c_void,
    pub message: [u8; MAX_MESSAGE],
}

/// The fields that follow a [`Call`] whose `size` covers them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extras {
    pub state: *mut c_void,
    pub threads: usize,
    pub pool: *mut c_void,
    pub parallel_for: Option<unsafe extern "C" fn(*mut c_void, usize, Task, *mut c_void)>,
}

impl Extras {
    /// What a shorter call stands for.
    pub const NONE: Self =
        Self { state: ptr::null_mut(), threads: 1, pool: ptr::null_mut(), parallel_for: None };
}

#[repr(C)]
pub struct WholeCall {
    pub call: Call,
    pub extras: Extras,
}

pub type Task = unsafe extern "C" fn(*mut c_void, usize);
pub type Function = unsafe extern "C" fn(*mut Call) -> i32;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    pub abi: u32,
    pub size: u32,
    pub signature: *const c_char,
    pub infer_outputs: Option<Function>,
    pub compute: Option<Function>,
    pub infer_scratch: Option<Function>,
    pub infer_layouts: Option<Function>,
    pub compute_cuda: Option<Function>,
    pub prepare: Option<Function>,
    pub release: Option<Function>,
}

/// What a library exports for each operator.
pub type EntryPoint = unsafe extern "C" fn() -> *const Operator;

impl Tensor {
    /// Describes a tensor, with no data.
    pub fn new(spec: &Spec) -> Result<Self> {
        let spec = if spec.is_absent() { &Spec::absent() } else { spec };
        let rank = spec.shape.len();
        ensure!(rank <= MAX_RANK, "a custom operator takes up to {MAX_RANK} axes, not {rank}");
        ensure!(spec.layout.fits(rank), "{:?} does not order {rank} axes", spec.layout);
        let signed = |sizes: &[usize]| {
            std::array::from_fn(|axis| sizes.get(axis).map_or(0, |&size| size as i64))
        };
        let span = spec.shape.iter().try_fold(1usize, |span, &size| span.checked_mul(size.max(1)));
        ensure!(span.is_some(), "the shape {:?} is too large", spec.shape);
        let order = spec.layout.order(rank);
        Ok(Self {
            data: ptr::null_mut(),
            dtype: spec.dtype.code() as i32,
            rank: rank as i32,
            shape: signed(&spec.shape),
            // Axes past the rank stay in order, for a rule that adds some.
            layout: std::array::from_fn(|at| order.get(at).copied().unwrap_or(at) as i32),
            strides: signed(&spec.strides()),
        })
    }

    /// Reads the type and shape, whatever the other side wrote, as a row-major tensor.
    pub fn plain_spec(&self) -> Result<Spec> {
        if DType::ABSENT.code() == i64::from(self.dtype) {
            return Ok(Spec::absent());
        }
        let dtype = DType::from_code(self.dtype.into());
        let dtype = dtype.ok_or_else(|| error!("{} is not an element type", self.dtype))?;
        let sizes = usize::try_from(self.rank).ok().and_then(|rank| self.shape.get(..rank));
        let sizes = sizes.ok_or_else(|| error!("{} is not a rank up to {MAX_RANK}", self.rank))?;
        let shape = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<_, _>>();
        let shape = shape.map_err(|_| error!("the shape {sizes:?} has a negative size"))?;
        Ok(Spec { dtype, shape, layout: Layout::plain() })
    }

    /// Like [`plain_spec`](Self::plain_spec), with the layout.
    pub fn spec(&self) -> Result<Spec> {
        let spec = self.plain_spec()?;
        if spec.is_absent() {
            return Ok(spec);
        }
        let order = &self.layout[..spec.shape.len()];
        let layout = Layout::new(&order.iter().map(|&axis| axis as usize).collect::<Vec<_>>());
        ensure!(layout.fits(order.len()), "the layout {order:?} does not list each axis once");
        Ok(Spec { layout, ..spec })
    }
}
