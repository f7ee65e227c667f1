//! Activation functions. All are compound, work on single elements, and pass NaN through.

operators! {
    /// `max(x, 0)`.
    Relu;
    /// `1 / (1 + e^-x)`.
    Sigmoid;
    /// `x < 0 ? alpha * x : x`.
    LeakyRelu {
        /// The slope below zero.
        alpha: f32,
    }
    /// `x < 0 ? slope * x : x`, where the second operand broadcasts to the first.
    PRelu;
    /// `x < 0 ? alpha * (e^x - 1) : x`.
    Elu {
        /// The scale below zero.
        alpha: f32,
    }
    /// `min(max(x, min), max)` on floats.
    Clip {
        /// The lower bound, perhaps minus infinity.
        min: f32,
        /// The upper bound, perhaps infinity. It is not below `min`.
        max: f32,
    }
    /// `clip(alpha * x + beta, 0, 1)`.
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    }
    /// `x * clip(x / 6 + 0.5, 0, 1)`.
    HardSwish;
    /// `x * sigmoid(alpha * x)`, which is SiLU when `alpha` is 1.
    Swish {
        /// The scale inside the sigmoid.
        alpha: f32,
    }
    /// `x` times the normal distribution's cumulative probability at `x`.
    Gelu {
        /// Which formula.
        approximate: GeluApproximation,
    }
    /// `log(1 + e^x)`.
    Softplus;
    /// `x * tanh(softplus(x))`.
    Mish;
}

choice! {
    /// The formula of a [`Gelu`].
    GeluApproximation {
        /// The exact one, with the error function.
        None = "none",
        /// `x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))`.
        Tanh = "tanh",
    }
}
