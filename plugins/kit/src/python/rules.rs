//! Makes an operator's rule from a formula, and the layout rule that suits its kind.
//!
//! [`Script::expand`] says what a formula may hold. `types` are those of the first operand.

use tenon_plugin_api::sdk::{Chain, Group, Layouts, Node, OpRule, Operand, PatternRule, Value};
use tenon_plugin_api::{Layout, Operator, Result, ensure, ops};

use super::framework::substitute;
use super::{Script, Types, scalar};

/// The rule for one operator of a Python backend.
pub type Rule<O> = OpRule<Script, O>;

/// A rule with any generator, in plain layouts.
pub fn custom<O: Operator>(
    types: Types,
    generate: fn(&mut Script, &O, Node) -> Result<()>,
) -> Rule<O> {
    typed(types, Rule::new(generate))
}

/// Like [`custom`], for an operator with a list of sizes among its attributes. The generator must
/// read that from the node.
pub fn sized<O: Operator>(
    types: Types,
    generate: impl Fn(&mut Script, &O, Node) -> Result<()> + Send + Sync + 'static,
) -> Rule<O> {
    typed(types, Rule::sized(generate))
}

/// An operator that wants its axes in the model's order.
pub fn plain<O: Operator>(types: Types, formula: fn(&O, Node) -> String) -> Rule<O> {
    let generate = move |script: &mut Script, op: &O, node: Node| {
        script.apply(node, &Layout::plain(), &formula(op, node))
    };
    typed(types, Rule::new(generate))
}

/// An operator on single elements that has no attributes.
pub fn map<O: Operator>(types: Types, formula: &'static str) -> Rule<O> {
    let generate = move |script: &mut Script, _: &O, node: Node| {
        script.apply(node, &working_layout(node), formula)
    };
    typed(types, Rule::new(generate)).layout(|_, group| follow(group))
}

/// An operator on single elements.
pub fn elementwise<O: Operator>(types: Types, formula: fn(&O, Node) -> String) -> Rule<O> {
    let generate = move |script: &mut Script, op: &O, node: Node| {
        script.apply(node, &working_layout(node), &formula(op, node))
    };
    typed(types, Rule::new(generate)).layout(|_, group| follow(group))
}

/// A binary operator whose formula also works with a Python number for either operand.
pub fn arithmetic<O: Operator>(types: Types, formula: fn(&O, Node) -> &'static str) -> Rule<O> {
    let generate = move |script: &mut Script, op: &O, node: Node| {
        script.apply(node, &working_layout(node), &with_numbers(formula(op, node), node)?)
    };
    typed(types, Rule::new(generate)).layout(|_, group| follow(group))
}

/// An operator that keeps the rank and works in any layout, given where its axes lie.
pub fn axial<O: Operator>(types: Types, formula: fn(&O, Node, &Layout) -> String) -> Rule<O> {
    let generate = move |script: &mut Script, op: &O, node: Node| {
        let layout = working_layout(node);
        script.apply(node, &layout, &formula(op, node, &layout))
    };
    typed(types, Rule::new(generate)).layout(|_, group| follow(group))
}

/// An operator that reduces some axes.
pub trait Reduction: Operator {
    /// Those axes, and whether they stay with size 1.
    fn axes(&self) -> (&[usize], bool);
}

macro_rules! reductions {
    ($($op:ident),+: |$this:ident| $axes:expr) => {$(
        impl Reduction for ops::$op {
            fn axes(&self) -> (&[usize], bool) {
                let $this = self;
                ($axes, self.keepdims)
            }
        }
    )+};
}

reductions!(ReduceSum, ReduceMean, ReduceProd, ReduceMax, ReduceMin: |op| &op.axes);
reductions!(ArgMax, ArgMin: |op| std::slice::from_ref(&op.axis));

/// A reduction in its operand's layout. `formula` gets the axes as they lie there, ascending.
pub fn reduction<O: Reduction>(types: Types, formula: fn(&O, Node, &[usize]) -> String) -> Rule<O> {
    let generate = move |script: &mut Script, op: &O, node: Node| {
        let (input, (axes, keep)) = (node.input(0), op.axes());
        let mut stored: Vec<_> = axes.iter().map(|&axis| input.layout().position(axis)).collect();
        stored.sort_unstable();
        let expression = script.expand(node, input.layout(), &formula(op, node, &stored))?;
        script.assign(node, &reduced_layout(input, axes, keep), &expression)
    };
    typed(types, Rule::new(generate)).layout(|op, group| {
        let (input, (axes, keep)) = (group.root().input(0), op.axes());
        Layouts::plain().keep(input).with(group.root().output(0), reduced_layout(input, axes, keep))
    })
}

/// An operator whose first operand and result have their channels last.
pub fn channels_last<O: Operator>(
    types: Types,
    expression: fn(&mut Script, &O, Node, &str) -> Result<String>,
) -> Rule<O> {
    let generate = move |script: &mut Script, op: &O, node: Node| {
        let layout = Layout::channels_last(node.input(0).rank());
        let input = script.operand_in(node.input(0), &layout)?;
        let expression = expression(script, op, node, &input)?;
        script.assign(node, &layout, &expression)
    };
    typed(types, Rule::new(generate)).layout(|_, group| in_channels_last(group))
}

/// Asks for the first operand and the result with their channels last.
pub fn in_channels_last(group: Group) -> Layouts {
    let (input, output) = (group.root().input(0), group.root().output(0));
    let layout = Layout::channels_last(input.rank());
    Layouts::plain().with(input, layout.clone()).with(output, layout)
}

/// The pattern `linear`: `x @ weight + bias`, with a constant matrix and a constant vector.
/// `expression` gets the product's node, whose operands are `x` and `weight`, and the bias.
pub fn linear(
    types: Types,
    expression: fn(&mut Script, Node, Value) -> Result<String>,
) -> PatternRule<Script> {
    fn bias(group: Group) -> Value {
        let sum = group.root();
        if group.computes(sum.input(0)) { sum.input(1) } else { sum.input(0) }
    }
    let patterns =
        Chain::new("linear", &["MatMul"]).then(&["Add"], &[Operand::CONSTANT]).patterns();
    let generate = move |script: &mut Script, group: Group| {
        let expression = expression(script, group.first(), bias(group))?;
        script.assign(group.root(), &Layout::plain(), &expression)
    };
    PatternRule::new(patterns, generate).check(move |group| {
        let (weight, bias) = (group.first().input(1), bias(group));
        ensure!(weight.is_constant() && weight.rank() == 2, "the weight is not a constant matrix");
        ensure!(bias.shape() == &weight.shape()[1..], "the bias is {:?}, not a row", bias.shape());
        types.require(weight)
    })
}

/// A checker that declines an operand or a result with no elements.
pub fn require_elements<O>(_: &O, node: Node) -> Result<()> {
    for value in node.inputs().chain(node.outputs()) {
        ensure!(!value.is_empty(), "a tensor of shape {:?} has no elements", value.shape());
    }
    Ok(())
}

/// Asks for the layout of the first operand that has one, if all the others can be had in it.
pub fn follow(group: Group) -> Layouts {
    let rank = group.root().output(0).rank();
    if group.inputs().all(|input| fits_any_layout(input, rank)) {
        Layouts::follow(group)
    } else {
        Layouts::plain()
    }
}

/// The layout that a rule which [follows](follow) its operands computes in.
pub fn working_layout(node: Node) -> Layout {
    let output = node.output(0);
    if node.inputs().all(|input| fits_any_layout(input, output.rank())) {
        output.layout().clone()
    } else {
        Layout::plain()
    }
}

fn fits_any_layout(input: Value, rank: usize) -> bool {
    input.rank() == rank || input.rank() == 0 || input.is_constant()
}

fn typed<O: Operator>(types: Types, rule: Rule<O>) -> Rule<O> {
    rule.check(move |_, node| types.require(node.input(0)))
}

/// Writes a scalar constant as a number, so long as the other operand is a tensor.
fn with_numbers(formula: &str, node: Node) -> Result<String> {
    substitute(formula, |word| {
        let index = word.parse::<usize>().ok().filter(|index| !node.input(1 - index).is_constant());
        Ok(index.and_then(|index| scalar(node.input(index))).unwrap_or_else(|| format!("${word}")))
    })
}

fn reduced_layout(input: Value, axes: &[usize], keep: bool) -> Layout {
    if keep {
        return input.layout().clone();
    }
    let kept = input.layout().order(input.rank()).into_iter().filter(|axis| !axes.contains(axis));
    let renumbered = kept.map(|axis| axis - axes.iter().filter(|&&gone| gone < axis).count());
    Layout::new(&renumbered.collect::<Vec<_>>())
}
