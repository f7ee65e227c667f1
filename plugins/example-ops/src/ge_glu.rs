//! `GeGlu`: splits a tensor in two along an axis, and gates the first half by Gelu of the second.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tenon_plugin_api::kernel::{Call, Kernel, Spec};
use tenon_plugin_api::{Attrs, Result, bail, ensure};

pub struct GeGlu {
    axis: i64,
    gelu: fn(f32) -> f32,
}

impl GeGlu {
    fn axis(&self, x: &Spec) -> Result<usize> {
        let rank = x.shape.len() as i64;
        ensure!((-rank..rank).contains(&self.axis), "{:?} has no axis {}", x.shape, self.axis);
        Ok(self.axis.rem_euclid(rank) as usize)
    }
}

impl Kernel for GeGlu {
    fn new(attrs: &Attrs) -> Result<Self> {
        let gelu = match attrs.require::<String>("approximate")?.as_str() {
            "none" => exact_gelu,
            "tanh" => tanh_gelu,
            other => bail!("`approximate` must be `none` or `tanh`, not `{other}`"),
        };
        Ok(Self { axis: attrs.require("axis")?, gelu })
    }

    fn infer_outputs(&self, inputs: &[Spec], outputs: &mut [Spec]) -> Result<()> {
        let axis = self.axis(&inputs[0])?;
        let size = inputs[0].shape[axis];
        ensure!(size.is_multiple_of(2), "axis {axis} has the odd size {size}");
        outputs[0].shape[axis] = size / 2;
        Ok(())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (x, y) = (&call.inputs[0], &mut call.outputs[0]);
        let half: usize = y.shape[self.axis(x)?..].iter().product();
        let blocks = x.as_slice::<f32>()?.chunks(2 * half);
        for (y, block) in y.as_mut_slice::<f32>()?.chunks_mut(half).zip(blocks) {
            let (values, gates) = block.split_at(half);
            for ((y, value), &gate) in y.iter_mut().zip(values).zip(gates) {
                *y = value * (self.gelu)(gate);
            }
        }
        Ok(())
    }
}

fn exact_gelu(x: f32) -> f32 {
    0.5 * x * (1. + libm::erff(x * FRAC_1_SQRT_2))
}

fn tanh_gelu(x: f32) -> f32 {
    0.5 * x * (1. + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).tanh())
}
