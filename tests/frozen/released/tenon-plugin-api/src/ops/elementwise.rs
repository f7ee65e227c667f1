//! Operators on single elements. Several operands broadcast as in NumPy; integers wrap around.

use crate::DType;

operators! {
    /// `|x|`.
    Abs;
    /// `-x`.
    Neg;
    /// -1, 0 or 1.
    Sign;
    /// Rounds down.
    Floor;
    /// Rounds up.
    Ceil;
    /// Rounds to the nearest integer, and a half to the even one.
    Round;
    /// `e^x`.
    Exp;
    /// `e^x - 1`, accurate near zero. Compound.
    Expm1;
    /// The natural logarithm.
    Log;
    /// `log(1 + x)`, accurate near zero. Compound.
    Log1p;
    /// The square root.
    Sqrt;
    /// `1 / x`. Compound.
    Reciprocal;
    /// The error function.
    Erf;
    /// The sine.
    Sin;
    /// The cosine.
    Cos;
    /// The tangent.
    Tan;
    /// The inverse sine.
    Asin;
    /// The inverse cosine.
    Acos;
    /// The inverse tangent.
    Atan;
    /// The hyperbolic sine.
    Sinh;
    /// The hyperbolic cosine.
    Cosh;
    /// The hyperbolic tangent.
    Tanh;
    /// The inverse hyperbolic sine.
    Asinh;
    /// The inverse hyperbolic cosine.
    Acosh;
    /// The inverse hyperbolic tangent.
    Atanh;
    /// Whether a float is NaN. Compound.
    IsNaN;
    /// Negates a bool.
    Not;
    /// Flips an integer's bits.
    BitwiseNot;
    /// Converts elements. Floats become integers by dropping the fraction; all but zero is true.
    Cast {
        /// The result's type.
        to: DType,
    }
    /// Reads each element's bits as another type of the same size. All but zero is true.
    BitCast {
        /// The result's type.
        to: DType,
    }
}

operators! {
    /// `a + b`.
    Add;
    /// `a - b`.
    Sub;
    /// `a * b`.
    Mul;
    /// `a / b`. Integers round towards zero, and dividing one by zero is an error.
    Div;
    /// `a^b`.
    Pow;
    /// The remainder of `a / b`. For integers, a divisor of zero is an error.
    Mod {
        /// Whether the result has the sign of `a`, as in C, and not that of `b`, as in Python.
        fmod: bool,
    }
    /// The smaller of two operands, or NaN if either is.
    Min;
    /// The larger of two operands, or NaN if either is.
    Max;
    /// `a == b`, as bool.
    Equal;
    /// `a < b`, as bool.
    Less;
    /// `a <= b`, as bool.
    LessOrEqual;
    /// `a > b`, as bool.
    Greater;
    /// `a >= b`, as bool.
    GreaterOrEqual;
    /// Whether both bools are true.
    And;
    /// Whether either bool is true.
    Or;
    /// Whether two bools differ.
    Xor;
    /// `a & b`.
    BitwiseAnd;
    /// `a | b`.
    BitwiseOr;
    /// `a ^ b`.
    BitwiseXor;
    /// Shifts the bits of `a` by `b`. A negative count, or one of the width or more, shifts all out.
    BitShift {
        /// Which way.
        direction: ShiftDirection,
    }
    /// `condition ? a : b`, where the first operand is bool.
    Where;
}

choice! {
    /// The direction of a [`BitShift`].
    ShiftDirection {
        /// Towards the high bits.
        Left = "LEFT",
        /// Towards the low bits, repeating the sign bit of a signed type.
        Right = "RIGHT",
    }
}
