//! Lowers operators to a [`Program`]. Each file registers the rules of one family of operators,
//! and a rule's error is the reason for declining.

mod activation;
mod attention;
mod binary;
mod builder;
mod convolution;
mod epilogue;
mod integer_pooling;
mod integer_products;
mod matmul;
mod movement;
mod nan;
mod normalization;
mod pooling;
mod quantize;
mod reduction;
mod summation;
mod window;

use tenon_plugin_api::sdk::{Group, Layouts, Node, Pattern, Region, Rules};
use tenon_plugin_api::{DType, Result, ensure};

use self::builder::Builder;
use crate::program::Program;
use crate::tensor::ELEMENT_BYTES;

/// oneDNN's limit of twelve axes, less the one that groups add to weights.
const MAX_RANK: usize = 11;
/// Many of oneDNN's kernels compute byte offsets in 32 bits.
const MAX_BYTES: usize = i32::MAX as usize;

/// The rules, and the option that they follow.
pub struct Lowerer {
    rules: Rules<Builder>,
    finite_math: bool,
}

impl Lowerer {
    /// With `finite_math`, results may be anything where a NaN or an infinity is involved.
    pub fn new(finite_math: bool) -> Self {
        Self { rules: Rules::collect(), finite_math }
    }

    pub fn patterns(&self) -> Vec<Pattern> {
        self.rules.patterns()
    }

    /// Lowers a group on trial. It takes its inputs as they are, and gives the layouts in which
    /// its outputs come out.
    pub fn try_group(&self, group: Group) -> Result<Layouts> {
        self.rules.check(group)?;
        group.nodes().try_for_each(check_tensors)?;
        let mut builder = Builder::new(self.finite_math);
        let mut layouts = Layouts::plain();
        for input in group.inputs().filter(|input| !input.is_constant()) {
            builder.input(input);
            layouts = layouts.keep(input);
        }
        self.rules.rehearse(&mut builder, group)?;
        for output in group.root().outputs() {
            layouts = layouts.with(output, builder.get(output)?.desc.layout());
        }
        Ok(layouts)
    }

    /// Without `exact_integers`, quantised products are computed in f32. With `bf16`, the operands
    /// of the other large products are rounded to that.
    pub fn lower(&self, region: Region, exact_integers: bool, bf16: bool) -> Result<Program> {
        let mut builder = Builder::new(self.finite_math);
        (builder.exact_integers, builder.bf16) = (exact_integers, bf16);
        region.inputs().for_each(|input| builder.input(input));
        for group in region.groups() {
            builder.work_for(group.first().name());
            self.rules.generate_group(&mut builder, group)?;
        }
        region.outputs().try_for_each(|output| builder.output(output))?;
        Ok(builder.finish())
    }
}

fn check_tensors(node: Node) -> Result<()> {
    let on_bytes = quantize::ON_BYTES.contains(&node.op());
    node.require_dtypes(if on_bytes {
        &[DType::F32, DType::U8, DType::I8]
    } else {
        &[DType::F32]
    })?;
    for value in node.inputs().chain(node.outputs()) {
        let shape = value.shape();
        ensure!(value.elements() > 0, "oneDNN skips empty tensors, and one is {shape:?}");
        ensure!(value.rank() <= MAX_RANK, "{shape:?} has more than {MAX_RANK} axes");
        ensure!(
            value.elements() <= MAX_BYTES / ELEMENT_BYTES,
            "a tensor of {shape:?} takes 2 GiB or more"
        );
    }
    Ok(())
}
