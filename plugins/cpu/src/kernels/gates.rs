//! The functions that the gates of a recurrent layer apply.

use tenon_plugin_api::{Result, bail};

use super::function::Unary;
use crate::simd::{MAX_LANES, Simd, Vector, math};

/// A function with its parameters.
#[derive(Clone, Copy)]
pub enum Activation {
    Sigmoid,
    Tanh,
    Relu,
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    /// A rare function of `x`, `alpha` and `beta`, which is applied lane by lane.
    Other(fn(f32, f32, f32) -> f32, [f32; 2]),
}

impl Activation {
    /// The functions with these names. Those that take a parameter take the next in its list.
    pub fn list(names: &[String], alphas: &[f32], betas: &[f32]) -> Result<Vec<Self>> {
        let mut lists = [alphas.iter(), betas.iter()];
        let mut next = |list: usize| lists[list].next().copied().unwrap_or(0.0);
        let activation = |name: &String| {
            Ok(match &**name {
                "Sigmoid" => Self::Sigmoid,
                "Tanh" => Self::Tanh,
                "Relu" => Self::Relu,
                "HardSigmoid" => Self::HardSigmoid { alpha: next(0), beta: next(1) },
                "Softsign" => Self::Other(|x, _, _| x / (1.0 + x.abs()), [0.0; 2]),
                "Softplus" => {
                    Self::Other(|x, _, _| x.max(0.0) + (-x.abs()).exp().ln_1p(), [0.0; 2])
                }
                "LeakyRelu" => {
                    Self::Other(|x, a, _| if x < 0.0 { a * x } else { x }, [next(0), 0.0])
                }
                "ThresholdedRelu" => {
                    Self::Other(|x, a, _| if x > a { x } else { 0.0 }, [next(0), 0.0])
                }
                "Elu" => {
                    Self::Other(|x, a, _| if x < 0.0 { a * x.exp_m1() } else { x }, [next(0), 0.0])
                }
                "Affine" => Self::Other(|x, a, b| a * x + b, [next(0), next(1)]),
                "ScaledTanh" => Self::Other(|x, a, b| a * (b * x).tanh(), [next(0), next(1)]),
                other => bail!("activation `{other}` is not supported"),
            })
        };
        names.iter().map(activation).collect()
    }

    #[inline(always)]
    pub fn of<S: Simd>(self, simd: S, x: S::Vector) -> S::Vector {
        match self {
            Self::Sigmoid => Unary::Sigmoid.of(simd, x),
            Self::Tanh => Unary::Tanh.of(simd, x),
            Self::Relu => x.at_least(simd.splat(0.0)),
            Self::HardSigmoid { alpha, beta } => math::hard_sigmoid(simd, alpha, beta, x),
            Self::Other(function, [alpha, beta]) => {
                let mut lanes = [0.0; MAX_LANES];
                // SAFETY: the array is as long as the longest vector.
                unsafe {
                    x.store(lanes.as_mut_ptr());
                    lanes[..S::LANES].iter_mut().for_each(|x| *x = function(*x, alpha, beta));
                    simd.load(lanes.as_ptr())
                }
            }
        }
    }
}
