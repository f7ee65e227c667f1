//! `Imputer`: replaces the value that stands for a missing feature.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, DType, Element, Result, bail};

use crate::batch::check_per_feature;
use crate::number::{Number, with_type};
use crate::prepared::Model;

/// The input's type decides whether the floats or the integers apply.
pub struct Imputer {
    missing_float: f32,
    floats: Vec<f32>,
    missing_integer: i64,
    integers: Vec<i64>,
}

impl Model for Imputer {
    fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            missing_float: attrs.require("replaced_value_float")?,
            floats: attrs.require("imputed_value_floats")?,
            missing_integer: attrs.require("replaced_value_int64")?,
            integers: attrs.require("imputed_value_int64s")?,
        })
    }

    fn infer_outputs(&self, input: &Spec, _outputs: &mut [Spec]) -> Result<()> {
        if input.dtype.is_float() {
            return check_per_feature("imputed_value_floats", &self.floats, input);
        }
        let is_too_wide =
            |&&value: &&i64| input.dtype == DType::I32 && i32::try_from(value).is_err();
        if let Some(value) = self.integers.iter().find(is_too_wide) {
            bail!("`imputed_value_int64s` has {value}, which does not fit the input's i32");
        }
        check_per_feature("imputed_value_int64s", &self.integers, input)
    }

    fn compute(&self, call: Call) -> Result<()> {
        match call.inputs[0].dtype {
            DType::I64 => {
                let imputed = self.integers.iter().copied();
                replace(call, imputed, |value| value == self.missing_integer)
            }
            DType::I32 => {
                let imputed = self.integers.iter().map(|&value| value as i32);
                replace(call, imputed, |value| i64::from(value) == self.missing_integer)
            }
            dtype => with_type!(dtype, T => self.replace_floats::<T>(call)),
        }
    }
}

impl Imputer {
    fn replace_floats<T: Number>(&self, call: Call) -> Result<()> {
        let missing = f64::from(self.missing_float);
        let imputed = self.floats.iter().map(|&value| T::from_f64(value.into()));
        replace(call, imputed, |value| {
            value.to_f64() == missing || (value.to_f64().is_nan() && missing.is_nan())
        })
    }
}

fn replace<T: Element>(
    call: Call,
    imputed: impl Iterator<Item = T> + Clone,
    is_missing: impl Fn(T) -> bool,
) -> Result<()> {
    let (input, output) = (call.inputs[0].as_slice::<T>()?, call.outputs[0].as_mut_slice()?);
    for ((output, &value), imputed) in output.iter_mut().zip(input).zip(imputed.cycle()) {
        *output = if is_missing(value) { imputed } else { value };
    }
    Ok(())
}
