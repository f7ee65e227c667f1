//! Unary operators, and binary ones that broadcast.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, SQRT_2};

use tenon_plugin_api::ops::{self, GeluApproximation};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, bail};

use crate::bug::Bug;
use crate::program::Kernel;
use crate::walk::{Walk, fill};

const LANES: usize = 8;

pub type Function = Box<dyn Fn(f32) -> f32 + Send + Sync>;

pub fn function(bug: Bug, node: Node) -> Result<Function> {
    Ok(match node.op() {
        "Clip" => {
            let ops::Clip { min, max } = node.decode()?;
            Box::new(move |x| x.clamp(min, max))
        }
        "HardSigmoid" => {
            let ops::HardSigmoid { alpha, beta } = node.decode()?;
            let alpha = if bug == Bug::HardSigmoidDefaults { 0.2 } else { alpha };
            Box::new(move |x| (alpha * x + beta).clamp(0.0, 1.0))
        }
        "Gelu" => {
            let exact = node.decode::<ops::Gelu>()?.approximate == GeluApproximation::None;
            Box::new(move |x| gelu(x.into(), exact && bug != Bug::GeluAlwaysTanh) as f32)
        }
        op => {
            let plain: fn(f32) -> f32 = match op {
                "Neg" => |x| -x,
                "Abs" => f32::abs,
                "Exp" => f32::exp,
                "Sqrt" => f32::sqrt,
                "Tanh" => f32::tanh,
                "Relu" if bug == Bug::ReluDropsNan => |x| x.max(0.0),
                "Relu" => |x| if x < 0.0 { 0.0 } else { x },
                "Sigmoid" if bug == Bug::SigmoidOverflows => |x| x.exp() / (1.0 + x.exp()),
                "Sigmoid" => |x| (1.0 / (1.0 + f64::from(-x).exp())) as f32,
                _ => bail!("{op} is not supported"),
            };
            node.attrs()?.allow_only(&[])?;
            Box::new(plain)
        }
    })
}

fn gelu(x: f64, exact: bool) -> f64 {
    let cubic = x + 0.044715 * x.powi(3);
    0.5 * x * (1.0 + if exact { erf(x / SQRT_2) } else { (FRAC_2_PI.sqrt() * cubic).tanh() })
}

fn erf(x: f64) -> f64 {
    if x.abs() > 5.5 {
        return x.signum();
    }
    let series = (1..120).rev().fold(1.0, |sum, n| 1.0 + sum * x * x / (f64::from(n) + 0.5));
    FRAC_2_SQRT_PI * x * (-x * x).exp() * series
}

pub fn unary(bug: Bug, node: Node) -> Result<Kernel> {
    let (function, x) = (function(bug, node)?, node.input(0).id());
    Ok(Box::new(move |values, out| {
        out.iter_mut().zip(values.floats(x)).for_each(|(y, &x)| *y = function(x));
        Ok(())
    }))
}

pub fn binary(bug: Bug, node: Node) -> Result<Kernel> {
    node.attrs()?.allow_only(&[])?;
    let function: fn(f32, f32) -> f32 = match node.op() {
        "Add" => |a, b| a + b,
        "Sub" => |a, b| a - b,
        "Mul" => |a, b| a * b,
        _ => |a, b| a / b,
    };
    let (mut a, mut b, shape) = (node.input(0), node.input(1), node.output(0).shape());
    if bug == Bug::ConstantMovedRight && a.is_constant() && a.elements() == 1 {
        (a, b) = (b, a);
    }
    let mut walks = [a, b].map(|value| Walk::broadcast(value.shape(), shape));
    if bug == Bug::BroadcastByModulo {
        walks[1] = Walk::cyclic(b.elements());
    } else if bug == Bug::EqualCountsSkipBroadcast && a.elements() == b.elements() {
        walks = [a, b].map(|value| Walk::cyclic(value.elements()));
    }
    let mut len = node.output(0).elements();
    if bug == Bug::LaneTailSkipped && a.shape() == b.shape() && len > LANES {
        len -= len % LANES;
    }
    let (a, b) = (a.id(), b.id());
    Ok(Box::new(move |values, out| {
        let (a, b) = (values.floats(a), values.floats(b));
        fill(&mut out[..len], |i| function(a[walks[0].at(i)], b[walks[1].at(i)]));
        Ok(())
    }))
}
