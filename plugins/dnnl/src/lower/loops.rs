//! The operators that oneDNN has no primitive for, and that emitted code does with plain loops:
//! look-ups, masks and arithmetic on integers. A transformer has a few of them before its first layer.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Layout, Operator, Result, ensure, ops, register};

use super::Builder;
use crate::program::{Loop, Primitive};
use crate::tensor::Desc;

/// What these rules write into. Its type keeps them apart from the rules for primitives.
pub struct Loops(pub Builder);

register!(
    Loops,
    each::<ops::Cast>("a"),
    each::<ops::Where>("a ? b : c"),
    each::<ops::Equal>("a == b"),
    each::<ops::Less>("a < b"),
    each::<ops::LessOrEqual>("a <= b"),
    each::<ops::Greater>("a > b"),
    each::<ops::GreaterOrEqual>("a >= b"),
    each::<ops::And>("a && b"),
    each::<ops::Or>("a || b"),
    each::<ops::Xor>("a != b"),
    each::<ops::Not>("!a"),
    each::<ops::IsNaN>("std::isnan(a)"),
    each::<ops::Add>("a + b"),
    each::<ops::Sub>("a - b"),
    each::<ops::Mul>("a * b"),
    each::<ops::Neg>("-a"),
    on_integers::<ops::Min>("std::min(a, b)"),
    on_integers::<ops::Max>("std::max(a, b)"),
    on_integers::<ops::Abs>("std::abs(a)"),
    each::<ops::Sin>("std::sin(a)"),
    each::<ops::Cos>("std::cos(a)"),
    each::<ops::Erf>("std::erf(a)"),
    each::<ops::Log>("std::log(a)"),
    OpRule::sized(|out, _: &ops::Expand, node| call(out, Loop::Each("a"), node)),
    OpRule::sized(|out, _: &ops::Sizes, node| call(out, Loop::Sizes(node.sizes("values")?), node)),
    OpRule::new(|out, &ops::Gather { axis }, node| call(out, Loop::Gather { axis }, node)),
    OpRule::new(|out, &ops::GatherND { batch_dims }, node| {
        ensure!(batch_dims == 0, "`batch_dims` is not supported");
        call(out, Loop::GatherNd, node)
    }),
    OpRule::new(|out, &ops::CumSum { axis, exclusive, reverse }, node| {
        call(out, Loop::CumulativeSum { axis, exclusive, reverse }, node)
    }),
);

/// The rule for an operator on single elements, which the C++ `formula` calls `a`, `b` and `c`.
fn each<O: Operator>(formula: &'static str) -> OpRule<Loops, O> {
    OpRule::new(move |out, _, node| call(out, Loop::Each(formula), node))
}

fn on_integers<O: Operator>(formula: &'static str) -> OpRule<Loops, O> {
    each(formula).check(|_, node| {
        ensure!(node.input(0).dtype().is_integer(), "the loop is for integers");
        Ok(())
    })
}

fn call(Loops(out): &mut Loops, kind: Loop, node: Node) -> Result<()> {
    let mut sources = out.operands(node)?;
    if !matches!(kind, Loop::Each(_)) {
        sources = sources.iter().map(|source| out.arrange(source, &Layout::plain())).collect();
    }
    let result = Desc::plain(&node.output(0).sizes()).of(node.output(0).dtype());
    let y = out.call(Primitive::Loop(kind), sources, result);
    out.set(node.output(0), y);
    Ok(())
}
