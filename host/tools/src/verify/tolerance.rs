//! How much rounding is granted, by the type that is computed in and by the user's wish.

use tenon_ir::DType;
use tenon_manager::{Backend, Precision};

use crate::Difference;

/// How many times smaller the simulated rounding is than the error that is granted. A few random
/// trials may move an element much less than they typically would, and this makes up for it.
pub const MARGIN: f64 = 10.;

/// The share of its operands' magnitudes by which a float result may be off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    given: Given,
    /// The narrower type that f32 is computed in, if there is one.
    precision: Option<DType>,
}

/// What becomes of a tolerance that the user gave.
#[derive(Clone, Copy, Debug, Default)]
pub enum Given {
    /// There is none.
    #[default]
    Nothing,
    /// It loosens each type's own tolerance, and never tightens it.
    AtLeast(f64),
    /// It takes the place of each type's own.
    Exactly(f64),
}

impl Tolerance {
    /// What results that come from these backends may have by default.
    pub fn of<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> Self {
        let precisions = backends.into_iter().filter_map(reduced_precision);
        Self {
            given: Given::Nothing,
            precision: precisions.max_by_key(|&dtype| dtype == DType::BF16),
        }
    }

    /// The same, with the user's wish.
    pub fn with(self, given: Given) -> Self {
        Self { given, ..self }
    }

    /// Whether f32 operands are rounded to a narrower type before they are used.
    pub fn rounds_operands(self) -> bool {
        self.precision.is_some()
    }

    /// The tolerance of a tensor with this element type.
    pub fn share(self, dtype: DType) -> f64 {
        let own = Difference::tolerance(self.computed_in(dtype));
        match self.given {
            Given::Nothing => own,
            Given::AtLeast(given) => given.max(own),
            Given::Exactly(given) => given,
        }
    }

    /// The magnitude below which a kernel may give zero, because the number is subnormal.
    pub fn underflow(self, dtype: DType) -> f64 {
        match self.computed_in(dtype) {
            DType::F16 => 2f64.powi(-14),
            DType::F64 => MARGIN * f64::MIN_POSITIVE,
            _ => MARGIN * f64::from(f32::MIN_POSITIVE),
        }
    }

    fn computed_in(self, dtype: DType) -> DType {
        self.precision.filter(|_| dtype == DType::F32).unwrap_or(dtype)
    }
}

/// The type that a backend computes f32 in, unless that is f32.
pub fn reduced_precision(backend: &Backend) -> Option<DType> {
    match backend.precision() {
        Precision::F32 => None,
        // TF32 has as many digits as f16.
        Precision::F16 | Precision::Tf32 => Some(DType::F16),
        Precision::Bf16 => Some(DType::BF16),
    }
}
