//! Applies elementwise functions: in the epilogue or the loop that makes an operand, if it can.

use tenon_plugin_api::{DType, Layout};

use super::Builder;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::{Binary, Function, Unary};
use crate::kernels::pointwise::{Instruction, Operand, Pointwise};
use crate::kernels::product::Product;
use crate::tensor::{Axes, Tensor};

/// A loop stops growing at this many functions, so that its blocks stay in the first-level cache.
const LONGEST_PROGRAM: usize = 12;

impl Builder {
    /// Applies a function of one f32.
    pub fn unary(&mut self, function: Unary, x: &Tensor) -> Tensor {
        let fused = self.in_epilogue(x, None, |epilogue, _| epilogue.activate(function));
        fused.unwrap_or_else(|| self.pointwise(Function::Unary(function), &[x], DType::F32))
    }

    /// Applies a function of two f32, which broadcast.
    pub fn binary(&mut self, function: Binary, a: &Tensor, b: &Tensor) -> Tensor {
        let shape = broadcast_shape(&[a, b]);
        let commutes = matches!(function, Binary::Add | Binary::Mul);
        for (x, other) in [(a, b), (b, a)].into_iter().filter(|(x, _)| commutes && x.shape == shape)
        {
            if let Some(result) = self.continue_affine(function, x, &other.broadcast(&shape)) {
                return result;
            }
        }
        self.pointwise(Function::Binary(function), &[a, b], DType::F32)
    }

    /// Adds or multiplies by `other` in the epilogue that makes `x`.
    fn continue_affine(&mut self, function: Binary, x: &Tensor, other: &Tensor) -> Option<Tensor> {
        let varies = |&axis: &usize| x.shape[axis] > 1 && other.strides[axis] != 0;
        let varying: Axes<_> = (0..x.rank()).filter(varies).collect();
        let by_column = varying.iter().all(|&axis| x.strides[axis] == 1);
        let constants =
            by_column.then(|| self.elements::<f32>(&other.permuted(&varying))).flatten();
        // Multiplying out the bracket is exact enough only for factors that cannot overflow it.
        let tame = |values: &Vec<f32>| {
            values.iter().filter(|value| value.abs() < 1e9).count() == values.len()
        };
        if let Some(values) = constants.filter(tame) {
            return self.in_epilogue(x, None, |epilogue, _| {
                let possible =
                    epilogue.is_affine() && [1, epilogue.columns()].contains(&values.len());
                match function {
                    Binary::Add if possible => epilogue.add(&values),
                    Binary::Mul if possible => epilogue.multiply(&values),
                    _ => {}
                }
                possible
            });
        }

        self.in_epilogue(x, Some(other), |epilogue, input| {
            function == Binary::Add && x.is_laid_out_as(other) && epilogue.add_input(input)
        })
    }

    /// Lets `extend` change the epilogue that makes `x`. It is told which input `extra` would be.
    pub fn in_epilogue(
        &mut self,
        x: &Tensor,
        extra: Option<&Tensor>,
        extend: impl FnOnce(&mut Epilogue, usize) -> bool,
    ) -> Option<Tensor> {
        let mut step = self.absorb(x, |step| {
            let inputs = step.reads.len();
            step.kernel.epilogue().is_some_and(|epilogue| extend(epilogue, inputs))
        })?;
        step.reads.extend(extra.cloned());
        Some(self.restore(step))
    }

    /// Like [`in_epilogue`](Self::in_epilogue), for a change after which the result is a `dtype`.
    pub fn retyped_in_epilogue(
        &mut self,
        x: &Tensor,
        extra: Option<&Tensor>,
        dtype: DType,
        extend: impl FnOnce(&mut Epilogue, usize) -> bool,
    ) -> Option<Tensor> {
        let is_whole = x.offset == 0 && x.is_dense(&x.layout());
        let result = self.in_epilogue(x, extra, |it, input| is_whole && extend(it, input))?;
        if dtype == x.dtype {
            return Some(result);
        }
        let mut step = self.absorb(&result, |_| true)?;
        let buffer = self.allocate(dtype, &x.shape, &x.layout()).buffer;
        step.writes[0] = Tensor { buffer, dtype, ..result };
        Some(self.restore(step))
    }

    /// Adds a product whose left operand is a view of `x`. If a loop makes `x` for it alone, each of
    /// its tasks runs that loop for its own rows, which then never leave the cache.
    pub fn produce_product(
        &mut self,
        mut product: Product,
        x: &Tensor,
        mut reads: Vec<Tensor>,
        result: Tensor,
    ) -> Tensor {
        let is_matrix = reads[0].is_dense(&Layout::plain()) && reads[0].elements() == x.elements();
        let fits = is_matrix && product.can_start_with_loop();
        let step = self.absorb(x, |step| fits && step.kernel::<Pointwise>().is_some());
        if let Some((step, prologue)) = step.as_ref().and_then(|it| Some((it, it.kernel()?))) {
            product.start_with(Pointwise::clone(prologue), reads.len());
            // The left operand no longer exists.
            reads[0] = step.reads[0].clone();
            reads.extend_from_slice(&step.reads);
        }
        self.produce(product, &reads, result)
    }

    /// Applies any function to operands that broadcast, in one loop with those that make them.
    pub fn pointwise(&mut self, function: Function, operands: &[&Tensor], dtype: DType) -> Tensor {
        let shape = broadcast_shape(operands);
        let views: Vec<_> = operands.iter().map(|operand| operand.broadcast(&shape)).collect();
        let whole = operands.iter().position(|operand| operand.elements() == views[0].elements());
        let layout = whole.map_or(Layout::plain(), |index| views[index].layout());
        let (mut program, mut inputs, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (operand, view) in operands.iter().zip(views) {
            let fits =
                |earlier: &Pointwise| program.len() + earlier.program.len() < LONGEST_PROGRAM;
            let step = self
                .absorb(operand, |step| operand.shape == shape && step.kernel().is_some_and(fits));
            if let Some((step, earlier)) =
                step.as_ref().and_then(|step| Some((step, step.kernel::<Pointwise>()?)))
            {
                let shift = (inputs.len(), program.len());
                program.extend(earlier.program.iter().map(|it| shifted(it, shift)));
                inputs.extend_from_slice(&step.reads);
                places.push(Operand::Result(program.len() - 1));
            } else {
                places.push(Operand::Input(inputs.len()));
                inputs.push(view);
            }
        }
        append(&mut program, Instruction { function, operands: places });
        let result = self.allocate(dtype, &shape, &layout);
        self.produce(Pointwise::new(&self.machine, program, &inputs, &result), &inputs, result)
    }
}

/// Adds an instruction to a program. A sum joins the product just before it, which only it reads.
fn append(program: &mut Vec<Instruction>, instruction: Instruction) {
    let product = Operand::Result(program.len().wrapping_sub(1));
    if let (Function::Binary(Binary::Add), Some(last)) = (instruction.function, program.last_mut())
        && let Function::Binary(Binary::Mul) = last.function
        && let Some(index) = instruction.operands.iter().position(|it| *it == product)
    {
        last.function = Function::MulAdd;
        return last.operands.push(instruction.operands[1 - index]);
    }
    program.push(instruction);
}

/// An instruction of a program that now follows some inputs and instructions.
fn shifted(instruction: &Instruction, (inputs, results): (usize, usize)) -> Instruction {
    let operands = instruction.operands.iter().map(|operand| match operand {
        Operand::Input(index) => Operand::Input(inputs + index),
        Operand::Result(index) => Operand::Result(results + index),
    });
    Instruction { function: instruction.function, operands: operands.collect() }
}

fn broadcast_shape(operands: &[&Tensor]) -> Axes<usize> {
    let mut shape =
        Axes::from_elem(1, operands.iter().map(|operand| operand.rank()).max().unwrap_or(0));
    for operand in operands {
        for (size, &own) in shape.iter_mut().rev().zip(operand.shape.iter().rev()) {
            *size = own.max(*size);
        }
    }
    shape
}
