//! Judges a model's outputs against the expected ones.

use tenon_ir::{Graph, Tensor};
use tenon_plugin_api::error;
use tenon_runtime::Result;

use super::allowance::Allowance;
use super::verdict::{Judgement, OutputVerdict};
use crate::{Difference, compare};

/// The right contents of one of a model's outputs.
pub struct Expected {
    name: String,
    /// Its position among the model's outputs.
    position: usize,
    tensor: Tensor,
}

impl Expected {
    /// Finds each of some named tensors among a model's outputs.
    pub fn find_all(model: &Graph, tensors: &[(String, Tensor)]) -> Result<Vec<Self>> {
        let names: Vec<_> = model.output_names.iter().map(|name| format!("`{name}`")).collect();
        let names = names.join(", ");
        if tensors.is_empty() {
            return Err(error!("no output is expected; the model gives {names}").into());
        }
        let find = |(name, tensor): &(String, Tensor)| {
            let position = model.output_names.iter().position(|output| **output == **name);
            let position = position
                .ok_or_else(|| error!("`{name}` is expected, but the model gives {names}"))?;
            Ok(Self { name: name.clone(), position, tensor: tensor.clone() })
        };
        tensors.iter().map(find).collect()
    }

    /// Judges this one among all the outputs of a run. A `tolerance` that the user gave is the whole
    /// rule for floats, since it says how far off an output may be whatever the cause.
    pub fn judge(
        &self,
        outputs: &[Tensor],
        tolerance: Option<f64>,
        allowance: &mut Allowance,
    ) -> OutputVerdict {
        let got = &outputs[self.position];
        let difference = compare(got, &self.tensor);
        let judgement = match (&difference, tolerance) {
            (Difference::Type(..), _) => Judgement::Wrong(None),
            (Difference::Relative(..), Some(_)) if difference.is_within(tolerance) => {
                Judgement::Right
            }
            (Difference::Relative(..), Some(_)) => Judgement::Wrong(None),
            _ => match allowance.judge(self.position, got, &self.tensor) {
                None if difference.is_within(None) => Judgement::Right,
                None => Judgement::Amplified,
                mismatch => Judgement::Wrong(mismatch),
            },
        };
        OutputVerdict { name: self.name.clone(), difference, judgement }
    }

    /// Whether an output is within the user's tolerance, or else off by no more than rounding.
    pub fn is_explained(
        &self,
        outputs: &[Tensor],
        tolerance: Option<f64>,
        allowance: &mut Allowance,
    ) -> bool {
        self.judge(outputs, tolerance, allowance).is_right()
            || self.judge(outputs, None, allowance).is_right()
    }
}
