//! Puts numbers in the place of a [`Program`]'s free sizes.

use tenon_kit::chain::Home;
use tenon_plugin_api::sizes::Size;

use crate::program::{Constant, Primitive, Program};
use crate::tensor::Tensor;

impl Program {
    /// The program at these values of its symbols, which pass the guards that lowering has left.
    pub fn at(&self, symbols: &[i64]) -> Self {
        let fix = |size: &mut Size| *size = size.at(symbols).into();
        let fix_tensor = |Tensor { offset, desc, .. }: &mut Tensor| {
            desc.shape.iter_mut().chain(&mut desc.strides).chain([offset]).for_each(fix);
        };
        let mut program = self.clone();
        program.inputs.iter_mut().chain(&mut program.outputs).for_each(fix_tensor);
        for step in &mut program.steps {
            let operands = step.post_ops.iter_mut().filter_map(|post_op| post_op.operand_mut());
            step.sources.iter_mut().chain(operands).chain([&mut step.result]).for_each(fix_tensor);
            if let Primitive::Pooling { kernel, window, .. } = &mut step.primitive {
                kernel.iter_mut().chain(&mut window.pads_after).for_each(fix);
            }
        }
        for tensor in program.inputs.iter().chain(program.steps.iter().map(|step| &step.result)) {
            program.buffers.resize(tensor.buffer, tensor.desc.bytes());
        }
        for (buffer, size) in program.free_numbers.drain() {
            let (constant, data) = Constant::of_numbers(buffer, &[size.at(symbols) as f32]);
            program.buffers.rehome(buffer, Home::Constant(data));
            program.constants.insert(buffer, constant);
        }
        program
    }
}
