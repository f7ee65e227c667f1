//! Writes the body of the function that builds the network: one statement for each step.

use rustc_hash::FxHashMap;
use tenon_kit::chain::{BufferId, Home};
use tenon_kit::source::Language::Cpp;
use tenon_kit::source::{Names, Source};
use tenon_kit::weights::{self, Weights};
use tenon_plugin_api::sdk::Region;
use tenon_plugin_api::{DType, Result, bail};

use super::expression;
use crate::program::{PostOp, Program, Step};
use crate::tensor::{Desc, ELEMENT_BYTES, Tensor};

/// What the templates declare and a statement refers to.
const RESERVED: &[&str] = &[
    "algorithm",
    "batch_normalization",
    "binary",
    "channels_last",
    "concat",
    "convolution",
    "deconvolution",
    "eltwise",
    "group_normalization",
    "layer_normalization",
    "linear",
    "matmul",
    "net",
    "plain",
    "pooling",
    "reduction",
    "reorder",
    "rms_normalization",
    "softmax",
    "strided",
    "then",
    "view",
];

/// The statements and the weights that they load.
pub struct Model<'a> {
    pub source: Source,
    pub weights: Weights,
    program: &'a Program,
    names: Names,
    /// The variable that holds each buffer, and how it describes it.
    variables: FxHashMap<BufferId, (String, Desc)>,
}

impl<'a> Model<'a> {
    pub fn write(region: Region, program: &'a Program) -> Result<Self> {
        let mut model = Self {
            source: Source::indented(Cpp, 1),
            weights: Weights::default(),
            program,
            names: Names::new(Cpp, RESERVED),
            variables: FxHashMap::default(),
        };
        for (value, tensor) in region.inputs().zip(&program.inputs) {
            let (name, desc) = (Cpp.literal(value.name()), expression::desc(&tensor.desc));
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

    fn step(&mut self, step: &Step) -> Result<()> {
        let sources = step.sources.iter().map(|source| self.operand(source));
        let sources = list(sources.collect::<Result<_>>()?);
        let mut arguments = vec!["net".into(), expression::desc(&step.result.desc), sources];
        arguments.extend(expression::parameters(&step.primitive));
        if !step.post_ops.is_empty() {
            let post_ops = step.post_ops.iter().map(|post_op| self.post_op(post_op));
            arguments.push(list(post_ops.collect::<Result<_>>()?));
        }
        let function = step.primitive.name();
        let name = self.program.names.get(&step.result.slot.buffer);
        let hint = name.cloned().unwrap_or_else(|| format!("{} {function}", step.node));
        self.declare(&step.result, &hint, &format!("{function}({})", arguments.join(", ")));
        Ok(())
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
        let buffer = tensor.slot.buffer;
        if !self.variables.contains_key(&buffer) {
            self.load(&self.program.constants[&buffer].tensor)?;
        }
        let (name, declared) = &self.variables[&buffer];
        let desc = expression::desc(&tensor.desc);
        Ok(match tensor.slot.offset / ELEMENT_BYTES {
            0 if *declared == tensor.desc => name.clone(),
            0 => format!("view({name}, {desc})"),
            offset => format!("view({name}, {desc}, {offset})"),
        })
    }

    fn load(&mut self, constant: &Tensor) -> Result<()> {
        let (program, buffer) = (self.program, constant.slot.buffer);
        let Home::Constant(data) = program.buffers.home(buffer) else { bail!("not a constant") };
        let stored_shape = constant.desc.layout().permute(constant.shape());
        let stored = weights::Tensor::new(DType::F32, &stored_shape, data.clone())?;
        let name = program.names.get(&buffer).map_or("numbers", String::as_str);
        let key = self.weights.push(name, stored)?;
        let load =
            format!("net.weight({}, {})", Cpp.literal(&key), expression::desc(&constant.desc));
        self.declare(constant, &key, &load);
        Ok(())
    }

    fn declare(&mut self, tensor: &Tensor, hint: &str, value: &str) {
        let name = self.names.unique(hint);
        self.source.line(format_args!("auto {name} = {value};"));
        self.variables.insert(tensor.slot.buffer, (name, tensor.desc.clone()));
    }
}

fn list(items: Vec<String>) -> String {
    format!("{{{}}}", items.join(", "))
}
