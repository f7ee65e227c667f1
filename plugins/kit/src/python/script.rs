//! The program that generators write, one statement at a time.
//!
//! A variable holds its tensor with the axes in the order of the value's layout.

use std::collections::HashMap;

use tenon_plugin_api::sdk::{Node, Region, Value, ValueId};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Layout, Result, ensure};

use super::dimensions::Dimensions;
use super::framework::{Constant, Framework, fill, substitute};
use super::members::{Member, Members};
use super::syntax::{joined, list, literal};
use super::types::type_name;
use super::variables::Variables;
use crate::source::{Language, Names, Source};
use crate::weights::{Tensor, Weights};

/// A program under construction. A generator's last statement must be the one that assigns its
/// results, since that may overwrite its operands.
pub struct Script {
    pub(super) framework: &'static Framework,
    pub(super) variables: Variables,
    pub(super) declarations: Source,
    pub(super) body: Source,
    pub(super) weights: Weights,
    pub(super) dimensions: Dimensions,
    members: Members,
    constants: HashMap<(ValueId, Layout), String>,
    layers: HashMap<(String, Vec<(ValueId, Layout)>), String>,
}

impl Script {
    pub(super) fn new(framework: &'static Framework, region: Region, reserved: &[&str]) -> Self {
        let names = Names::new(Language::Python, reserved);
        let mut variables = Variables::new(region, names, framework.is_eager);
        let dimensions = Dimensions::new(framework, region, &mut variables);
        Self {
            framework,
            variables,
            declarations: Source::indented(Language::Python, framework.depths.0),
            body: Source::indented(Language::Python, framework.depths.1),
            weights: Weights::default(),
            dimensions,
            members: Members::new(framework.container, reserved),
            constants: HashMap::new(),
            layers: HashMap::new(),
        }
    }

    /// Assigns a formula to the node's results, with every operand and result in `layout`.
    /// [`expand`](Self::expand) says what a formula may hold.
    pub fn apply(&mut self, node: Node, layout: &Layout, formula: &str) -> Result<()> {
        let expression = self.expand(node, layout, formula)?;
        self.assign(node, layout, &expression)
    }

    /// Fills in a formula, in which `$0`, `$1`… are the operands in `layout`, `$all` is a list of
    /// them, `$type` is the first one's element type, `$shape` is the result's shape and `$node`
    /// is a string that names the node.
    pub fn expand(&mut self, node: Node, layout: &Layout, formula: &str) -> Result<String> {
        substitute(formula, |word| match word {
            "all" => {
                let operands = node.inputs().map(|input| self.operand_in(input, layout));
                Ok(list(operands.collect::<Result<Vec<_>>>()?))
            }
            "type" => Ok(self.dtype(node.input(0).dtype())),
            "shape" => Ok(list(layout.permute(&self.shape(node.output(0))))),
            "node" => Ok(literal(&describe(node))),
            index => self.operand_in(node.input(index.parse()?), layout),
        })
    }

    /// Assigns an expression, whose axes are in the order `layout`, to the node's results.
    pub fn assign(&mut self, node: Node, layout: &Layout, expression: &str) -> Result<()> {
        let names: Vec<_> = node.outputs().map(|output| self.variables.define(output)).collect();
        match &names[..] {
            // A mere name can be rearranged in the same statement.
            [name] if !expression.contains([' ', '(']) => {
                let output = node.output(0);
                let expression = self.rearrange(output, expression, layout, output.layout());
                self.statement(name, &expression);
                return Ok(());
            }
            [name] => {
                let expression = self.assert_new_sizes(node, layout, expression);
                self.statement(name, &expression);
            }
            _ => self.body.line(format_args!("{} = {expression}", joined(&names))),
        }
        for (name, output) in names.iter().zip(node.outputs()) {
            if output.layout() != layout {
                let expression = self.rearrange(output, name, layout, output.layout());
                self.statement(name, &expression);
            }
        }
        Ok(())
    }

    /// States the shape of a result that has a free size which its operands lack.
    fn assert_new_sizes(&mut self, node: Node, layout: &Layout, expression: &str) -> String {
        let (shape, known) =
            (node.output(0).sizes(), Vec::from_iter(node.inputs().flat_map(Value::sizes)));
        let is_new = |size: &Size| size.fixed().is_none() && !known.contains(size);
        match self.framework.assert_shape {
            Some(format)
                if shape.iter().any(is_new) && node.free_attributes().all(|it| it.0 != "shape") =>
            {
                fill(format, &[expression, &self.write_all(&layout.permute(&shape))])
            }
            _ => expression.into(),
        }
    }

    /// An expression for a value, with its axes in the model's order.
    pub fn operand(&mut self, value: Value) -> Result<String> {
        self.operand_in(value, &Layout::plain())
    }

    /// An expression for a value with its axes in the order `layout`. If that is for a higher
    /// rank, the expression broadcasts as the value would.
    pub fn operand_in(&mut self, value: Value, layout: &Layout) -> Result<String> {
        let plain = Layout::plain();
        let layout = if value.rank() == 0 { &plain } else { layout };
        if value.is_constant() {
            let is_trainable = value.dtype().is_float() && value.elements() > 1;
            return self.constant(value, layout, is_trainable);
        }
        let variable = self.variables.get(value.id()).to_string();
        ensure!(layout.fits(value.rank()), "`{}` cannot be broadcast in {layout:?}", value.name());
        Ok(self.rearrange(value, &variable, value.layout(), layout))
    }

    /// Like [`operand`](Self::operand), for one that training must not change.
    pub fn frozen_operand(&mut self, value: Value) -> Result<String> {
        if value.is_constant() {
            self.constant(value, &Layout::plain(), false)
        } else {
            self.operand(value)
        }
    }

    /// Declares an attribute that holds `constructor`, once, and gives it. The layer's `weight` and
    /// then its `bias` are the constants in `parameters`.
    pub fn layer(
        &mut self,
        node: Node,
        constructor: &str,
        parameters: &[(Value, Layout)],
    ) -> Result<String> {
        let ids = parameters.iter().map(|(value, layout)| (value.id(), layout.clone())).collect();
        let identity = (constructor.to_string(), ids);
        if let Some(layer) = self.layers.get(&identity) {
            return Ok(layer.clone());
        }
        let Member { key, path } =
            self.members.layer(layer_name(node, parameters), &mut self.declarations);
        for (role, (value, layout)) in ["weight", "bias"].iter().zip(parameters) {
            self.weights.insert(&format!("{key}.{role}"), Tensor::of(*value, layout)?)?;
        }
        self.declarations.line(format_args!("self{path} = {constructor}"));
        Ok(self.layers.entry(identity).or_insert(format!("self{path}")).clone())
    }

    /// The expression for an element type.
    pub fn dtype(&self, dtype: DType) -> String {
        fill(self.framework.dtype, &[type_name(dtype)])
    }

    /// An expression for a size. Put it in brackets before multiplying it.
    pub fn write(&mut self, size: &Size) -> String {
        self.dimensions.write(size)
    }

    /// A list of sizes.
    pub fn write_all(&mut self, sizes: &[Size]) -> String {
        list(sizes.iter().map(|size| self.write(size)))
    }

    /// An expression for the size of an axis.
    pub fn size(&mut self, value: Value, axis: usize) -> String {
        self.write(&value.size(axis))
    }

    /// The variable of the first argument. A program with a free size has one.
    pub fn first_argument(&self) -> &str {
        &self.dimensions.arguments[0].variable
    }

    /// The [`size`](Self::size) of each axis, in the model's order.
    pub fn shape(&mut self, value: Value) -> Vec<String> {
        (0..value.rank()).map(|axis| self.size(value, axis)).collect()
    }

    /// Gives an expression the shape of `value` in `layout`.
    pub fn reshape(&mut self, expression: &str, value: Value, layout: &Layout) -> String {
        let size = |axis| self.size(value, axis);
        let shape = list(layout.order(value.rank()).into_iter().map(size));
        fill(self.framework.reshape, &[expression, &shape])
    }

    /// Takes an expression for `value` from one order of its axes to another.
    fn rearrange(&mut self, value: Value, code: &str, from: &Layout, to: &Layout) -> String {
        if from == to {
            return code.into();
        }
        if self.same_memory(value, from, to) {
            return self.reshape(code, value, to);
        }
        let order = to.order(value.rank()).into_iter().map(|axis| from.position(axis));
        fill(self.framework.transpose, &[code, &list(order)])
    }

    /// Whether two layouts put a value's elements in one order, whatever its free sizes are.
    pub(super) fn same_memory(&self, value: Value, a: &Layout, b: &Layout) -> bool {
        let size = |axis| value.size(axis).fixed().map_or(2, |size| size as usize);
        a.same_memory(b, &(0..value.rank()).map(size).collect::<Vec<_>>())
    }

    fn statement(&mut self, variable: &str, expression: &str) {
        self.body.line(fill(self.framework.assignment, &[variable, expression]));
    }

    fn constant(&mut self, value: Value, layout: &Layout, is_trainable: bool) -> Result<String> {
        let identity = (value.id(), layout.clone());
        if let Some(expression) = self.constants.get(&identity) {
            return Ok(expression.clone());
        }
        let Member { key, path } = &self.members.constant(value.name(), &mut self.declarations);
        let attribute = &format!("self{path}");
        let tensor = Tensor::of(value, layout)?;
        let constant =
            Constant { key, attribute, dtype: value.dtype(), shape: tensor.shape(), is_trainable };
        let (declaration, expression) = (self.framework.declare)(&constant);
        self.declarations.line(declaration);
        self.weights.insert(key, tensor)?;
        Ok(self.constants.entry(identity).or_insert(expression).clone())
    }
}

/// How messages name a node.
pub(super) fn describe(node: Node) -> String {
    format!("{} `{}`", node.op(), node.name())
}

/// Exporters name parameters after the layer that they came from, or else nodes.
fn layer_name<'a>(node: Node<'a>, parameters: &[(Value<'a>, Layout)]) -> &'a str {
    let owner = |name: &'a str| name.strip_suffix(".weight").or(name.strip_suffix(".bias"));
    let from_parameter = parameters.iter().find_map(|(value, _)| owner(value.name()));
    let scope =
        node.name().rsplit_once('/').filter(|(scope, op)| !scope.is_empty() && *op == node.op());
    from_parameter.or(scope.map(|(scope, _)| scope)).unwrap_or(node.name())
}
