//! Lowers operators to a [`Program`]. Each file registers the rules of one family of operators,
//! and a rule's error is the reason for declining.

mod activation;
pub mod attention;
mod binary;
mod builder;
mod convolution;
mod epilogue;
mod integer_pooling;
mod integer_products;
mod loops;
mod matmul;
mod movement;
pub mod nan;
mod normalization;
pub mod pooling;
mod quantize;
mod reduction;
mod summation;
mod window;

use tenon_plugin_api::sdk::{Group, Layouts, Node, Pattern, Region, Rules};
use tenon_plugin_api::{DType, Result, ensure};

use self::builder::Builder;
pub use self::builder::Settings;
use self::loops::Loops;
use crate::program::Program;
use crate::tensor::{ELEMENT_BYTES, product};

/// oneDNN's limit of twelve axes, less the one that groups add to weights.
const MAX_RANK: usize = 11;
/// Many of oneDNN's kernels compute byte offsets in 32 bits.
const MAX_BYTES: usize = i32::MAX as usize;
/// The types that emitted code has.
const EMITTED: &[DType] = &[DType::F32, DType::I64, DType::I32, DType::I8, DType::U8, DType::BOOL];

/// The rules, and the settings that they follow.
pub struct Lowerer {
    primitives: Rules<Builder>,
    loops: Rules<Loops>,
    pub settings: Settings,
}

impl Lowerer {
    pub fn new(settings: Settings) -> Self {
        Self { primitives: Rules::collect(), loops: Rules::collect(), settings }
    }

    pub fn patterns(&self) -> Vec<Pattern> {
        self.primitives.patterns()
    }

    /// Lowers a group on trial. It takes its inputs as they are, and gives the layouts in which
    /// its outputs come out.
    pub fn try_group(&self, group: Group) -> Result<Layouts> {
        let mut builder = Builder::new(self.settings);
        let mut layouts = Layouts::plain();
        for input in group.inputs().filter(|input| !input.is_constant()) {
            builder.input(input);
            layouts = layouts.keep(input);
        }
        builder = self.add(builder, group)?;
        for output in group.root().outputs() {
            layouts = layouts.with(output, builder.get(output)?.desc.layout());
        }
        Ok(layouts)
    }

    pub fn lower(&self, region: Region, settings: Settings) -> Result<Program> {
        let mut builder = Builder::new(settings);
        region.inputs().for_each(|input| builder.input(input));
        for group in region.groups() {
            let (op, name) = (group.first().op(), group.first().name());
            builder.work_for(name);
            builder = self
                .add(builder, group)
                .map_err(|why| why.context(format_args!("{op} `{name}`")))?;
        }
        region.outputs().try_for_each(|output| builder.output(output))?;
        Ok(builder.finish())
    }

    /// Checks a group and lowers it. With free sizes, the checks become guards.
    fn add(&self, mut builder: Builder, group: Group) -> Result<Builder> {
        let is_loop = builder.settings.emits && self.needs_loop(group);
        if is_loop {
            group.require_dtypes(EMITTED)?;
        } else {
            self.primitives.check(group)?;
            group.nodes().try_for_each(|node| check_types(node, builder.settings))?;
        }
        group.nodes().try_for_each(|node| check_sizes(node, builder.settings))?;
        if is_loop {
            let mut loops = Loops(builder);
            return self.loops.rehearse(&mut loops, group).map(|()| loops.0);
        }
        self.primitives.rehearse(&mut builder, group).map(|()| builder)
    }

    fn needs_loop(&self, group: Group) -> bool {
        let node = group.root();
        let has_primitive =
            node.require_dtypes(&[DType::F32]).is_ok() && self.primitives.check(group).is_ok();
        group.pattern().is_none() && !has_primitive && self.loops.check(group).is_ok()
    }
}

fn check_types(node: Node, settings: Settings) -> Result<()> {
    node.require_dtypes(match node.op() {
        op if settings.emits && movement::NAMES.contains(&op) => EMITTED,
        op if movement::NAMES.contains(&op) || quantize::ON_BYTES.contains(&op) => {
            &[DType::F32, DType::U8, DType::I8]
        }
        _ => &[DType::F32],
    })
}

fn check_sizes(node: Node, settings: Settings) -> Result<()> {
    for value in node.inputs().chain(node.outputs()) {
        let shape = value.sizes();
        ensure!(!value.is_empty(), "oneDNN skips empty tensors, and one is {shape:?}");
        ensure!(value.rank() <= MAX_RANK, "{shape:?} has more than {MAX_RANK} axes");
        // Emitted code tests this as it allocates, which spares it many guards.
        let elements = if settings.emits { product(&shape).hint().into() } else { product(&shape) };
        ensure!(
            elements.at_most(MAX_BYTES / ELEMENT_BYTES),
            "a tensor of {shape:?} takes 2 GiB or more"
        );
    }
    Ok(())
}
