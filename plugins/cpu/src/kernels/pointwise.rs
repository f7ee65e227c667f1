//! Runs a chain of elementwise operators as one loop, a block of elements at a time.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::function::Function;
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory, copy};
use crate::simd::{Isa, Simd, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{Walk, pieces, share};

/// About how many elements pass through one function before the next.
const BLOCK: usize = 1024;
/// The bytes of the longest block of the widest type, and a line to keep registers in separate sets.
const REGISTER: usize = 16 * BLOCK + 64;

/// Where a function finds an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    /// In the kernel's input with this index.
    Input(usize),
    /// In the result of the instruction with this index.
    Result(usize),
}

/// One call of a function.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub function: Function,
    pub operands: Vec<Operand>,
}

/// The last instruction writes the output.
#[derive(Clone)]
pub struct Pointwise {
    pub program: Vec<Instruction>,
    /// Each input's walk in the output's order, and the size of its elements.
    inputs: Vec<(Walk<1>, usize)>,
    elements: usize,
    element: usize,
    /// A block's length is a multiple of this, so that an input with this period is the same in each.
    period: usize,
    /// Where the output's elements lie, unless it is dense.
    scattered: Option<Walk<1>>,
    tasks: usize,
}

impl Pointwise {
    /// The inputs have the output's shape.
    pub fn new(
        machine: &Machine,
        program: Vec<Instruction>,
        inputs: &[Tensor],
        output: &Tensor,
    ) -> Self {
        let layout = output.layout();
        let inputs: Vec<_> =
            inputs.iter().map(|input| (input.walk(&layout), input.dtype.size())).collect();
        let periods = inputs.iter().filter_map(|(walk, _)| period(walk));
        Self {
            tasks: machine.tasks(output.elements() * program.len()),
            program,
            period: periods.filter(|&period| period <= 2 * BLOCK).max().unwrap_or(1),
            inputs,
            scattered: None,
            elements: output.elements(),
            element: output.dtype.size(),
        }
    }

    pub fn elements(&self) -> usize {
        self.elements
    }

    /// Computes some elements, of which the first goes to `output`. The inputs are those of `memory`
    /// from `first_input` on.
    ///
    /// # Safety
    /// They must be the tensors that the loop was made for, and `output` must have room.
    #[inline(never)]
    pub unsafe fn evaluate<S: Simd>(
        &self,
        simd: S,
        elements: Range<usize>,
        inputs: (&Memory, usize),
        output: *mut u8,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        enter!(simd, unsafe { self.compute(simd, elements, inputs, output) })
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(
        &self,
        simd: S,
        elements: Range<usize>,
        (memory, first_input): (&Memory, usize),
        output: *mut u8,
    ) -> Result<()> {
        let floats = [self.inputs.len(), self.program.len()].map(|count| count * REGISTER / 4);
        let (_workspace, [gathered, results]) = Workspace::take(floats)?;
        let register = |area: *mut f32, index| area.cast::<u8>().wrapping_add(index * REGISTER);
        let mut inputs = vec![std::ptr::null(); self.inputs.len()];
        for block in pieces(elements.clone(), (BLOCK / self.period).max(1) * self.period) {
            for (index, (walk, size)) in self.inputs.iter().enumerate() {
                let (input, mut to) =
                    (memory.input::<u8>(first_input + index), register(gathered, index));
                let [stride] = walk.innermost().strides;
                if block.start > elements.start
                    && period(walk).is_some_and(|own| own == 1 || own == self.period)
                {
                    continue;
                }
                inputs[index] = to.cast_const();
                for ([offset], len) in walk.runs(block.clone()) {
                    let from = input.wrapping_offset(offset * *size as isize);
                    if stride == 1 && len == block.len() {
                        inputs[index] = from;
                    } else {
                        // SAFETY: the run is inside the input, and a register holds a block.
                        unsafe { copy::run(*size, from, to, [stride, 1], len) };
                        to = to.wrapping_add(len * size);
                    }
                }
            }
            for (index, instruction) in self.program.iter().enumerate() {
                let mut operands = [std::ptr::null(); 3];
                for (pointer, operand) in operands.iter_mut().zip(&instruction.operands) {
                    *pointer = match *operand {
                        Operand::Input(input) => inputs[input],
                        Operand::Result(earlier) => register(results, earlier),
                    };
                }
                let result = if index + 1 == self.program.len() && self.scattered.is_none() {
                    output.wrapping_add((block.start - elements.start) * self.element)
                } else {
                    register(results, index)
                };
                // SAFETY: each pointer leads to this block of a value of the function's type.
                unsafe { instruction.function.map(simd, operands, result, block.len()) };
            }
            let Some(walk) = &self.scattered else { continue };
            let mut from = register(results, self.program.len() - 1);
            for ([offset], len) in walk.runs(block.clone()) {
                let to = memory.output::<u8>(0).wrapping_offset(offset * self.element as isize);
                // SAFETY: the run is inside the register and the output.
                unsafe { copy::run(self.element, from, to, [1, walk.innermost().strides[0]], len) };
                from = from.wrapping_add(len * self.element);
            }
        }
        Ok(())
    }
}

/// After how many elements an input starts over, if it is a scalar or one repeated row.
#[inline]
fn period(walk: &Walk<1>) -> Option<usize> {
    match walk.loops() {
        [only] if only.strides == [0] => Some(1),
        [outer, inner] if outer.strides == [0] => Some(inner.size),
        _ => None,
    }
}

impl Kernel for Pointwise {
    fn name(&self) -> String {
        format!("pointwise {}x{}", self.program.len(), self.elements)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let periods = share(self.elements / self.period, self.tasks, task);
        let elements = periods.start * self.period..periods.end * self.period;
        let output = memory.output::<u8>(0).wrapping_add(elements.start * self.element);
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.evaluate(simd, elements, (memory, 0), output) })
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        let loops = rows.loops().iter().map(|level| (level.size, level.strides));
        self.scattered = Some(Walk::new(loops.chain([(width, [1])])));
        true
    }
}
