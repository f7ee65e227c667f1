//! Writes the body of the function that builds the network: one statement for each step.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenon_kit::chain::{BufferId, Home};
use tenon_kit::source::Language::Cpp;
use tenon_kit::source::{Names, Source};
use tenon_kit::weights::{self, Weights};
use tenon_plugin_api::sdk::Region;
use tenon_plugin_api::{Result, bail, error};

use super::expression::{self, Writer};
use super::idioms::{self, IDIOMS};
use crate::program::{Algorithm, PostOp, Primitive, Program, Step};
use crate::tensor::{Desc, Tensor, numbers};

/// What the templates declare and a statement refers to.
const RESERVED: &str = "
    algorithm batch_normalization binary channels_last concat convolution cumulative_sum
    deconvolution each elementwise eltwise floor_div gather gather_nd group_normalization int32_t int64_t int8_t
    layer_normalization linear matmul net plain pooling reduction reorder require_sizes
    rms_normalization size_vector softmax std strided then uint8_t view";

/// The statements and the weights that they load.
pub struct Model<'a> {
    pub source: Source,
    pub weights: Weights,
    /// The positions of the idioms that the statements call.
    pub idioms: BTreeSet<usize>,
    program: &'a Program,
    names: Names,
    writer: Writer,
    /// The variable that holds each buffer, and how it describes it.
    variables: FxHashMap<BufferId, (String, Desc)>,
}

impl<'a> Model<'a> {
    pub fn write(region: Region, program: &'a Program) -> Result<Self> {
        let reserved = RESERVED.split_whitespace().chain(IDIOMS.iter().map(|idiom| idiom.name));
        let mut model = Self {
            source: Source::indented(Cpp, 1),
            weights: Weights::default(),
            idioms: BTreeSet::new(),
            program,
            names: Names::new(Cpp, &Vec::from_iter(reserved)),
            writer: Writer { symbols: Vec::new() },
            variables: FxHashMap::default(),
        };
        model.free_sizes(region)?;
        for (value, tensor) in region.inputs().zip(&program.inputs) {
            let (name, desc) = (Cpp.literal(value.name()), model.writer.desc(&tensor.desc)?);
            model.declare(tensor, value.name(), &format!("net.input({name}, {desc})"));
        }
        for steps in program.steps.chunk_by(|a, b| a.node == b.node) {
            model.source.blank();
            model.source.comment(&steps[0].node);
            steps.iter().try_for_each(|step| model.step(step))?;
        }
        model.source.blank();
        for (value, tensor) in region.outputs().zip(&program.outputs) {
            let (name, tensor) = (Cpp.literal(value.name()), model.operand(tensor)?);
            model.source.line(format_args!("net.output({name}, {tensor});"));
        }
        Ok(model)
    }

    /// Reads each symbol off an input, and tests the guards.
    fn free_sizes(&mut self, region: Region) -> Result<()> {
        let Some(symbols) = region.free_sizes().map(|free| free.symbols()) else { return Ok(()) };
        for (index, label) in symbols.names().iter().enumerate() {
            let source = region.inputs().find_map(|input| {
                let axis = input.sizes().iter().position(|size| size.as_symbol() == Some(index))?;
                Some((Cpp.literal(input.name()), axis))
            });
            let (input, axis) = source.ok_or_else(|| error!("no input has the size `{label}`"))?;
            let name = self.names.unique(label);
            self.source.line(format_args!("const int64_t {name} = net.size({input}, {axis});"));
            self.writer.symbols.push(name);
        }
        for guard in symbols.guards(self.writer.notation()) {
            self.source.line(format_args!("require_sizes({guard}, {});", Cpp.literal(&guard)));
        }
        self.source.blank();
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let (mut callee, mut function) = (expression::callee(step)?, step.primitive.name());
        let (mut sources, mut parameters) = (&step.sources[..], self.writer.parameters(step));
        // The maximum of a tensor and itself only carries post-ops.
        if let (Primitive::Binary(Algorithm::MAX), [x, same]) = (&step.primitive, sources)
            && x == same
            && !step.post_ops.is_empty()
        {
            function = "elementwise";
            (callee, sources, parameters) = (function.into(), &sources[..1], Vec::new());
        }
        let mut arguments = vec!["net".into(), self.writer.desc(&step.result.desc)?];
        if !sources.is_empty() {
            let sources = sources.iter().map(|source| self.operand(source));
            arguments.push(list(sources.collect::<Result<_>>()?));
        }
        arguments.extend(parameters);
        if !step.post_ops.is_empty() {
            arguments.push(list(self.post_ops(&step.post_ops)?));
        }
        let name = self.program.names.get(&step.result.buffer);
        let hint = name.cloned().unwrap_or_else(|| format!("{} {function}", step.node));
        self.declare(&step.result, &hint, &format!("{callee}({})", arguments.join(", ")));
        Ok(())
    }

    fn post_ops(&mut self, mut rest: &[PostOp]) -> Result<Vec<String>> {
        let mut calls = Vec::new();
        while let Some(first) = rest.first() {
            let (call, length) = match idioms::leading(rest) {
                Some(index) => {
                    self.idioms.insert(index);
                    (format!("{}()", IDIOMS[index].name), IDIOMS[index].chain.len())
                }
                None => (self.post_op(first)?, 1),
            };
            calls.push(call);
            rest = &rest[length..];
        }
        Ok(calls)
    }

    fn post_op(&mut self, post_op: &PostOp) -> Result<String> {
        Ok(match post_op {
            PostOp::Eltwise(function) => format!("then({})", expression::function(function)),
            PostOp::Binary(algorithm, operand) => {
                format!("then({}, {})", expression::algorithm(*algorithm), self.operand(operand)?)
            }
            _ => bail!("emitted code neither works in place nor on integers"),
        })
    }

    /// A variable or a view of one. A constant is declared on first use.
    fn operand(&mut self, tensor: &Tensor) -> Result<String> {
        let buffer = tensor.buffer;
        if !self.variables.contains_key(&buffer) {
            match self.program.free_numbers.get(&buffer) {
                Some(size) => {
                    let whole = Tensor::new(buffer, Desc::plain(&[1.into()]));
                    self.declare(
                        &whole,
                        "count",
                        &format!("net.number({})", self.writer.size(size)),
                    );
                }
                None => self.load(&self.program.constants[&buffer].tensor)?,
            }
        }
        let (name, declared) = &self.variables[&buffer];
        let desc = self.writer.desc(&tensor.desc)?;
        Ok(match tensor.offset.fixed() {
            Some(0) if *declared == tensor.desc => name.clone(),
            Some(0) => format!("view({name}, {desc})"),
            _ => format!("view({name}, {desc}, {})", self.writer.size(&tensor.offset)),
        })
    }

    fn load(&mut self, constant: &Tensor) -> Result<()> {
        let (program, buffer) = (self.program, constant.buffer);
        let Home::Constant(data) = program.buffers.home(buffer) else { bail!("not a constant") };
        let stored_shape = numbers(&constant.desc.layout().permute(constant.shape()));
        let stored_shape = Vec::from_iter(stored_shape.into_iter().map(|size| size as usize));
        let stored = weights::Tensor::new(constant.desc.dtype, &stored_shape, data.clone())?;
        let name = program.names.get(&buffer).map_or("numbers", String::as_str);
        let key = self.weights.push(name, stored)?;
        let load =
            format!("net.weight({}, {})", Cpp.literal(&key), self.writer.desc(&constant.desc)?);
        self.declare(constant, &key, &load);
        Ok(())
    }

    fn declare(&mut self, tensor: &Tensor, hint: &str, value: &str) {
        let name = self.names.unique(hint);
        self.source.line(format_args!("auto {name} = {value};"));
        self.variables.insert(tensor.buffer, (name, tensor.desc.clone()));
    }
}

fn list(items: Vec<String>) -> String {
    format!("{{{}}}", items.join(", "))
}
