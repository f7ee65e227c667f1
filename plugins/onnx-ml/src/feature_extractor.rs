//! `ArrayFeatureExtractor`: picks elements along the last axis.

use tenon_plugin_api::kernel::{Call, Kernel, Spec};
use tenon_plugin_api::{Attrs, Element, Result, bail};

use crate::number::with_type;

pub struct ArrayFeatureExtractor;

impl Kernel for ArrayFeatureExtractor {
    fn new(_attrs: &Attrs) -> Result<Self> {
        Ok(Self)
    }

    fn infer_outputs(&self, inputs: &[Spec], outputs: &mut [Spec]) -> Result<()> {
        let picked = inputs[1].elements();
        outputs[0].shape = match &inputs[0].shape[..] {
            [] => bail!("the input must have an axis"),
            [_] => vec![1, picked],
            [rows @ .., _] => [rows, &[picked]].concat(),
        };
        Ok(())
    }

    fn compute(&self, call: Call) -> Result<()> {
        with_type!(call.inputs[0].dtype, T => extract::<T>(call))
    }
}

fn extract<T: Element>(call: Call) -> Result<()> {
    let (input, indices) = (&call.inputs[0], call.inputs[1].as_slice::<i64>()?);
    let features = input.shape[input.shape.len() - 1];
    if let Some(index) = indices.iter().find(|index| !(0..features as i64).contains(index)) {
        bail!("the index {index} is out of range for {features} features");
    }
    let outputs = call.outputs[0].as_mut_slice()?.chunks_mut(indices.len());
    for (output, row) in outputs.zip(input.as_slice::<T>()?.chunks(features)) {
        for (output, &index) in output.iter_mut().zip(indices) {
            *output = row[index as usize];
        }
    }
    Ok(())
}
