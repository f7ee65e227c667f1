//! The kernel of an operator whose attributes are a trained model, which is parsed once.

use tenon_plugin_api::kernel::{Call, Input, Kernel, Prepare, Spec};
use tenon_plugin_api::{Attrs, Result, error};

/// A trained model that a node's attributes hold.
pub trait Model: Sized + Send + Sync {
    /// Reads and validates the attributes, which are not trusted.
    fn parse(attrs: &Attrs) -> Result<Self>;

    /// Checks the one input, and gives the outputs their types and shapes.
    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()>;

    /// Writes the outputs for an input that `infer_outputs` has accepted.
    fn compute(&self, call: Call) -> Result<()>;
}

/// A [`Model`] as a kernel. No input is marked `prepared`, so the host prepares it before it calls
/// any other method.
pub struct Prepared<M>(Option<M>);

impl<M> Prepared<M> {
    fn model(&self) -> Result<&M> {
        self.0.as_ref().ok_or_else(|| error!("the kernel was called before it was prepared"))
    }
}

impl<M: Model> Kernel for Prepared<M> {
    fn new(_attrs: &Attrs) -> Result<Self> {
        Ok(Self(None))
    }

    fn infer_outputs(&self, inputs: &[Spec], outputs: &mut [Spec]) -> Result<()> {
        self.model()?.infer_outputs(&inputs[0], outputs)
    }

    fn compute(&self, call: Call) -> Result<()> {
        self.model()?.compute(call)
    }
}

impl<M: Model> Prepare for Prepared<M> {
    fn prepare(&mut self, attrs: &Attrs, _inputs: &[Input]) -> Result<()> {
        self.0 = Some(M::parse(attrs)?);
        Ok(())
    }
}
