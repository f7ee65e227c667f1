//! The tutorial backend: a few elementwise operators on f32 tensors, and one pattern.

use tenon_plugin_api::sdk::{Backend, Chain, Compiled, Executable, Group, Pattern};
use tenon_plugin_api::sdk::{Region, Run, ValueId};
use tenon_plugin_api::{DType, Result, bail, ensure, export_backend};

export_backend!(|config, _host| Ok(Example { fuse: config.option("fuse")? }));

struct Example {
    fuse: bool,
}

/// Computes one element. A kernel with one operand ignores the second.
type Kernel = fn(f32, f32) -> f32;

/// The kernel for a node or a match. The error is the reason that `tenon explain` shows.
fn kernel(group: Group) -> Result<Kernel> {
    let kernel: Kernel = match group.pattern().unwrap_or(group.root().op()) {
        "Abs" => |x, _| x.abs(),
        "Neg" => |x, _| -x,
        "Relu" => |x, _| relu(x),
        "Add" => |a, b| a + b,
        "Mul" => |a, b| a * b,
        "add_relu" => |a, b| relu(a + b),
        other => bail!("{other} is not supported"),
    };
    group.nodes().try_for_each(|node| node.attrs()?.allow_only(&[]))?;
    Ok(kernel)
}

/// Unlike `f32::max`, this keeps a NaN.
fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}

impl Backend for Example {
    fn patterns(&self) -> Vec<Pattern> {
        let add_relu = Chain::new("add_relu", &["Add"]).then(&["Relu"], &[]);
        if self.fuse { add_relu.patterns() } else { Vec::new() }
    }

    fn check(&self, group: Group) -> Result<()> {
        kernel(group)?;
        group.require_dtypes(&[DType::F32])?;
        let shape = group.root().output(0).shape();
        for input in group.inputs() {
            ensure!(input.shape() == shape, "cannot broadcast {:?} to {shape:?}", input.shape());
        }
        Ok(())
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        let mut program = Program {
            inputs: region.inputs().map(|value| value.id()).collect(),
            outputs: region.outputs().map(|value| value.id()).collect(),
            ..Program::default()
        };
        for group in region.groups() {
            let operands: Vec<_> = group.inputs().map(|value| value.id()).collect();
            let operands = [operands[0], operands[operands.len() - 1]];
            let result = group.root().output(0).id();
            program.steps.push(Step { kernel: kernel(group)?, operands, result });
        }
        for value in region.values() {
            let start = if value.is_constant() { value.to_vec()? } else { Vec::new() };
            program.values.push(start);
        }
        Ok(Compiled::new(program))
    }
}

/// A compiled region. The graph is only borrowed, so it keeps what it needs of that.
#[derive(Default)]
struct Program {
    inputs: Vec<ValueId>,
    steps: Vec<Step>,
    outputs: Vec<ValueId>,
    /// What a context starts with: the constants' elements, and nothing for other values.
    values: Vec<Vec<f32>>,
}

struct Step {
    kernel: Kernel,
    operands: [ValueId; 2],
    result: ValueId,
}

impl Executable for Program {
    /// Every value's elements. The host reuses a context, so only its first run allocates.
    type Context = Vec<Vec<f32>>;

    fn context(&self) -> Result<Self::Context> {
        Ok(self.values.clone())
    }

    fn run(&self, values: &mut Self::Context, run: Run) -> Result<()> {
        for (&id, input) in self.inputs.iter().zip(run.inputs) {
            input.as_slice()?.clone_into(&mut values[id]);
        }
        for &Step { kernel, operands: [a, b], result } in &self.steps {
            let mut elements = std::mem::take(&mut values[result]);
            elements.clear();
            elements.extend(values[a].iter().zip(&values[b]).map(|(&a, &b)| kernel(a, b)));
            values[result] = elements;
        }
        for (&id, mut output) in self.outputs.iter().zip(run.outputs) {
            output.as_mut_slice()?.copy_from_slice(&values[id]);
        }
        Ok(())
    }
}
