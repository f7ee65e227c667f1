//! The functions that a recurrent layer's gates can apply.

use crate::framework::prelude::*;

/// A formula of `x`, `alpha` and `beta`.
type Formula = fn(f64, f64, f64) -> f64;

/// Each function's name, the defaults of the parameters that it takes, and its formula.
const FUNCTIONS: &[(&str, &[f32], Formula)] = &[
    ("Sigmoid", &[], |x, _, _| 1. / (1. + (-x).exp())),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("Relu", &[], |x, _, _| x.larger(0.)),
    ("Softsign", &[], |x, _, _| x / (1. + x.abs())),
    ("Softplus", &[], |x, _, _| x.larger(0.) + (-x.abs()).exp().ln_1p()),
    ("LeakyRelu", &[0.01], |x, alpha, _| if x < 0. { alpha * x } else { x }),
    ("ThresholdedRelu", &[1.], |x, alpha, _| if x > alpha { x } else { 0. }),
    ("Elu", &[1.], |x, alpha, _| if x < 0. { alpha * x.exp_m1() } else { x }),
    ("Affine", &[1., 0.], |x, alpha, beta| alpha * x + beta),
    ("ScaledTanh", &[1., 1.], |x, alpha, beta| alpha * (beta * x).tanh()),
    ("HardSigmoid", &[0.2, 0.5], |x, alpha, beta| (alpha * x + beta).clamp(0., 1.)),
];

/// A function with its parameters.
#[derive(Clone, Copy)]
pub struct Activation {
    pub name: &'static str,
    pub alpha: Option<f32>,
    pub beta: Option<f32>,
    formula: Formula,
}

impl Activation {
    /// The functions with these names. Those that take a parameter take the next in its list.
    pub fn list(names: &[String], alphas: &[f32], betas: &[f32]) -> Result<Vec<Self>> {
        let (mut alphas, mut betas) = (alphas.iter(), betas.iter());
        let find = |given: &String| {
            let known = FUNCTIONS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(given));
            let &(name, defaults, formula) =
                known.ok_or_else(|| error!("activation `{given}` is not known"))?;
            let alpha = defaults.first().map(|default| *alphas.next().unwrap_or(default));
            let beta = defaults.get(1).map(|default| *betas.next().unwrap_or(default));
            Ok(Self { name, alpha, beta, formula })
        };
        names.iter().map(find).collect()
    }

    pub fn apply<F: Float>(&self, x: F) -> F {
        let [alpha, beta] = [self.alpha, self.beta].map(|parameter| parameter.unwrap_or(0.).into());
        F::of((self.formula)(x.as_f64(), alpha, beta))
    }
}
