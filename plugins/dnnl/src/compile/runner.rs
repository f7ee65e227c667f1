//! Runs the kernels of a compiled region.

use std::sync::Arc;

use tenon_kit::chain::{Kernels, Operands};
use tenon_plugin_api::{Result, bail};

use crate::onednn::{Arguments, Engine, Kernel, Stream};

/// The distinct kernels of a region.
pub struct Runner {
    pub kernels: Vec<Arc<Kernel>>,
    /// Declared last, so that it outlives them.
    pub engine: Arc<Engine>,
}

/// One use of a kernel.
pub struct Call {
    /// Its index in [`Runner::kernels`].
    pub kernel: usize,
    /// For each tensor that the kernel reads, whether it is in the result's memory. Those that are
    /// not are the step's reads.
    pub in_place: Vec<bool>,
}

/// What one run has to itself.
pub struct Context {
    arguments: Vec<Arguments>,
    stream: Stream,
}

impl Kernels for Runner {
    type Kernel = Call;
    type Context = Context;

    fn context(&self) -> Result<Context> {
        let arguments = self.kernels.iter().map(|kernel| kernel.arguments(&self.engine));
        Ok(Context {
            arguments: arguments.collect::<Result<_>>()?,
            stream: Stream::new(&self.engine)?,
        })
    }

    fn run(&self, call: &Call, context: &mut Context, operands: Operands) -> Result<()> {
        let [result, scratchpad] = operands.writes else { bail!("a kernel writes two buffers") };
        let mut others = operands.reads.iter().copied();
        let reads =
            call.in_place.iter().map(|&in_place| if in_place { None } else { others.next() });
        let arguments = &mut context.arguments[call.kernel];
        self.kernels[call.kernel].run(&mut context.stream, arguments, reads, [result, scratchpad])
    }
}
