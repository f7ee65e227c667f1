//! Writes the body of the method that defines the network: one statement for each layer.

use std::collections::HashMap;

use tenon_kit::source::Language::Cpp;
use tenon_kit::source::{Names, Source};
use tenon_kit::weights::{self, Weights};
use tenon_plugin_api::Result;

use crate::network::{Argument, Call, Network, Tensor};
use crate::profile::Profile;

/// The statements and the weights that they load.
pub struct Model {
    pub source: Source,
    pub weights: Weights,
    names: Names,
    /// The variable that holds each tensor, or the expression for one that is used once.
    expressions: HashMap<Tensor, String>,
}

impl Model {
    pub fn write(network: &Network, profile: &Profile) -> Result<Self> {
        // A variable would hide a method of the same name.
        let methods: Vec<_> = network
            .calls
            .iter()
            .map(|call| call.function)
            .chain(["size_range", "weights"])
            .collect();
        let mut model = Self {
            source: Source::indented(Cpp, 2),
            weights: Weights::default(),
            names: Names::new(Cpp, &methods),
            expressions: HashMap::new(),
        };
        let mut uses = HashMap::<Tensor, usize>::new();
        for operand in network.calls.iter().flat_map(Call::operands) {
            *uses.entry(operand).or_default() += 1;
        }
        for call in profile.calls(network).iter().chain(&network.calls) {
            if call.function == "node" {
                model.source.blank();
            }
            let expression = format!("{}({})", call.function, model.list(&call.arguments)?);
            let is_constant = call.function != "input" && call.operands().next().is_none();
            match call.results[..] {
                [result] if is_constant && uses.get(&result) == Some(&1) => {
                    model.expressions.insert(result, expression);
                }
                _ if call.results.iter().any(|result| uses.contains_key(result)) => {
                    model.declare(network, call, &expression);
                }
                _ => model.source.line(format_args!("{expression};")),
            }
        }
        Ok(model)
    }

    fn declare(&mut self, network: &Network, call: &Call, expression: &str) {
        let mut variables = Vec::new();
        for &result in &call.results {
            let hint = network.names.get(&result).map_or(call.function, String::as_str);
            let variable = self.names.unique(hint);
            self.expressions.insert(result, variable.clone());
            variables.push(variable);
        }
        match &variables[..] {
            [variable] => self.source.line(format_args!("auto {variable} = {expression};")),
            _ => self.source.line(format_args!("auto [{}] = {expression};", variables.join(", "))),
        }
    }

    fn list(&mut self, arguments: &[Argument]) -> Result<String> {
        let arguments = arguments.iter().map(|argument| self.argument(argument));
        Ok(arguments.collect::<Result<Vec<_>>>()?.join(", "))
    }

    fn argument(&mut self, argument: &Argument) -> Result<String> {
        Ok(match argument {
            Argument::Flag(flag) => Cpp.literal(flag),
            Argument::Integer(number) => Cpp.literal(number),
            Argument::Real(number) => Cpp.literal(number),
            Argument::Member { name, .. } => (*name).into(),
            Argument::Text(text) => Cpp.literal(text),
            Argument::Shape(sizes) => Cpp.literal(sizes),
            Argument::Fields(fields) => format!("{{{}}}", self.list(fields)?),
            Argument::Tensor(tensor) | Argument::Computed(tensor) => {
                self.expressions[tensor].clone()
            }
            Argument::Absent => "nullptr".into(),
            Argument::Tensors(tensors) => {
                let tensors: Vec<_> = tensors.iter().map(|x| &*self.expressions[x]).collect();
                format!("{{{}}}", tensors.join(", "))
            }
            Argument::Weights { dtype, weights } => {
                let stored = weights::Tensor::new(weights.dtype, &weights.shape, weights.bytes())?;
                let key = Cpp.literal(&self.weights.push(&weights.name, stored)?);
                format!("weights({key}, {}, {})", self.argument(dtype)?, weights.count())
            }
        })
    }
}
