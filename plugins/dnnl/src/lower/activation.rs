//! Functions of one element, alone or as post-ops.

use tenon_plugin_api::ops::{self, GeluApproximation};
use tenon_plugin_api::sdk::{Node, OpRule, Rule};
use tenon_plugin_api::{Operator, Result, bail, ensure, register};

use super::Builder;
use super::nan::EXACT_RELU;
use crate::program::{Algorithm, Eltwise, PostOp, Primitive};
use crate::tensor::{Desc, Tensor, sizes};

/// Declares the operators that are one oneDNN function, and registers their rules.
macro_rules! activations {
    ($($name:ident($op:pat) => $function:expr,)+) => {
        /// The operators that [`function`] knows.
        pub const NAMES: &[&str] = &[$(ops::$name::NAME),+];

        fn function(node: Node) -> Result<Eltwise> {
            $(if node.is::<ops::$name>() {
                let $op = node.decode::<ops::$name>()?;
                return Ok($function);
            })+
            bail!("{} is not an activation", node.op())
        }

        register!(Builder, $(OpRule::<_, ops::$name>::new(|out, _, node| lower(out, node))),+);
    };
}

activations! {
    Abs(_) => Eltwise::of(Algorithm::ABS),
    Clip(op) => Eltwise::new(Algorithm::CLIP, op.min, op.max),
    Elu(op) => Eltwise::new(Algorithm::ELU, op.alpha, 0.0),
    Exp(_) => Eltwise::of(Algorithm::EXP),
    Gelu(op) => Eltwise::of(match op.approximate {
        GeluApproximation::None => Algorithm::GELU_ERF,
        GeluApproximation::Tanh => Algorithm::GELU_TANH,
    }),
    HardSigmoid(op) => Eltwise::new(Algorithm::HARD_SIGMOID, op.alpha, op.beta),
    HardSwish(_) => Eltwise::new(Algorithm::HARD_SWISH, 1.0 / 6.0, 0.5),
    LeakyRelu(op) => Eltwise::new(Algorithm::RELU, op.alpha, 0.0),
    Mish(_) => Eltwise::of(Algorithm::MISH),
    Neg(_) => Eltwise::scale(-1.0),
    Reciprocal(_) => Eltwise::new(Algorithm::POW, 1.0, -1.0),
    Relu(_) => Eltwise::of(Algorithm::RELU),
    Round(_) => Eltwise::of(Algorithm::ROUND),
    Sigmoid(_) => Eltwise::of(Algorithm::LOGISTIC),
    Sqrt(_) => Eltwise::of(Algorithm::SQRT),
    Swish(op) => Eltwise::new(Algorithm::SWISH, op.alpha, 0.0),
    Tanh(_) => Eltwise::of(Algorithm::TANH),
}

register!(
    Builder,
    OpRule::new(lower_pow),
    inaccurate::<ops::Log>("oneDNN's logarithm has only five correct digits"),
    inaccurate::<ops::Softplus>("oneDNN's softplus is negative for some negative inputs"),
);

/// The post-ops that compute an activation, unless they would be wrong for NaN or an infinity.
pub fn post_ops(out: &Builder, node: Node) -> Result<Option<Vec<PostOp>>> {
    let function = function(node)?;
    let functions = match function.algorithm {
        _ if out.settings.finite_math => &[function][..],
        Algorithm::RELU if node.is::<ops::Relu>() => &EXACT_RELU,
        Algorithm::RELU if function.alpha.0 == 0.0 => return Ok(None),
        Algorithm::CLIP | Algorithm::HARD_SIGMOID | Algorithm::EXP | Algorithm::GELU_ERF => {
            return Ok(None);
        }
        _ => &[function],
    };
    Ok(Some(functions.iter().copied().map(PostOp::Eltwise).collect()))
}

fn lower(out: &mut Builder, node: Node) -> Result<()> {
    let (x, function) = (out.get(node.input(0))?, function(node)?);
    let at_most = |bound| Eltwise::new(Algorithm::CLIP, f32::NEG_INFINITY, bound);
    let y = match (post_ops(out, node)?, function.algorithm) {
        (Some(post_ops), _) => out.map(&x, post_ops),
        // oneDNN's Gelu overflows for the largest numbers, where the function is the identity.
        (None, Algorithm::GELU_ERF) => {
            const LINEAR_FROM: f32 = 16.0;
            let excess = [Eltwise::new(Algorithm::LINEAR, 1.0, -LINEAR_FROM), EXACT_RELU[0]];
            sum_of(out, &x, [&excess, &[at_most(LINEAR_FROM), function]])
        }
        // oneDNN takes a slope of zero for a Relu, but zero times minus infinity is NaN.
        (None, Algorithm::RELU) => {
            sum_of(out, &x, [&EXACT_RELU, &[at_most(0.0), Eltwise::scale(0.0)]])
        }
        (None, _) => {
            let y = out.eltwise(function, &x);
            out.restore_nan(y, &x)
        }
    };
    out.set(node.output(0), y);
    Ok(())
}

/// Applies each of two chains of functions to `x`, and adds their results.
fn sum_of(out: &mut Builder, x: &Tensor, chains: [&[Eltwise]; 2]) -> Tensor {
    let [first, mut second]: [Vec<_>; 2] =
        chains.map(|chain| chain.iter().copied().map(PostOp::Eltwise).collect());
    second.push(PostOp::Binary(Algorithm::ADD, out.map(x, first)));
    out.map(x, second)
}

fn lower_pow(out: &mut Builder, _: &ops::Pow, node: Node) -> Result<()> {
    let exponent = node.input(1);
    ensure!(exponent.is_constant() && exponent.elements() == 1, "the exponent is not one constant");
    let exponent = exponent.to_vec::<f32>()?[0];
    ensure!(exponent.fract() == 0.0, "the exponent {exponent} is not a whole number");
    let function = match exponent {
        2.0 => Eltwise::of(Algorithm::SQUARE),
        _ => Eltwise::new(Algorithm::POW, 1.0, exponent),
    };
    let x = out.get(node.input(0))?.with_rank(node.output(0).rank());
    let y = out.eltwise(function, &x);
    out.set(node.output(0), y);
    Ok(())
}

fn inaccurate<O: Operator>(reason: &'static str) -> Rule<Builder> {
    OpRule::new(|_, _: &O, _| Ok(())).check(move |_, _| bail!("{reason}")).into()
}

impl Builder {
    /// Applies a function to each element, in the layout that `x` has.
    pub fn eltwise(&mut self, function: Eltwise, x: &Tensor) -> Tensor {
        self.map(x, vec![PostOp::Eltwise(function)])
    }

    /// Applies post-ops to each element. Their operands must be described as `x` is.
    pub fn map(&mut self, x: &Tensor, mut post_ops: Vec<PostOp>) -> Tensor {
        // Flat tensors reach the fast kernels whatever their rank and layout.
        let flat = Desc::plain(&sizes![x.desc.elements()]);
        for post_op in &mut post_ops {
            if let PostOp::Binary(_, operand) = post_op {
                operand.desc = flat.clone();
            }
        }
        let source = x.view(flat.clone());
        let y = match post_ops[..] {
            [PostOp::Eltwise(only)] => self.call(Primitive::Eltwise(only), vec![source], flat),
            // The eltwise primitive is slow with post-ops, so `max(x, x)` carries them.
            _ => self.call_with(Primitive::Binary(Algorithm::MAX), vec![source; 2], post_ops, flat),
        };
        y.view(x.desc.clone())
    }
}
