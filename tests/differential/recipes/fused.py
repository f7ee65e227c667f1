"""What ONNX Runtime's optimisers fuse, other than attention."""

from typing import Any

from builder import Builder, Recipe, require
from values import F16, F32, I8, I32, U8, Value

from recipes.layers import window

REALS = (F32, F32, F32, F16)
# The activations that a convolution may have, each with its parameters.
ACTIVATIONS: dict[str, list[float] | None] = {
    "Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.2], "Clip": [-0.5, 1.5],
    "HardSigmoid": [0.3, 0.4],
}  # fmt: skip


def gelu(g: Builder) -> Value:
    x = g.pick([F32], (1, 2, 3), empty=False)
    bias = g.weight(F32, x.shape[-1:])
    match g.one_of("Gelu", "BiasGelu", "FastGelu", "QuickGelu"):
        case "BiasGelu":
            return g.contrib("BiasGelu", x, bias)
        case "FastGelu":
            return g.contrib("FastGelu", x, g.maybe(bias))
        case "QuickGelu":
            return g.contrib("QuickGelu", x, alpha=g.maybe(g.one_of(1.0, -0.5)))
        case op:
            return g.contrib(op, x)


def convolution(g: Builder) -> Value:
    x = g.pick([F32], (3, 4), empty=False)
    attributes, activation = window(g, x, dilated=True), g.rng.choice(list(ACTIVATIONS))
    weights = g.weight(F32, [g.size(), x.shape[1], *attributes["kernel_shape"]], 0.3)
    bias = g.maybe(g.weight(F32, weights.shape[:1]))
    attributes |= {"activation": activation, "activation_params": ACTIVATIONS[activation]}
    y = g.contrib("FusedConv", x, weights, bias, **attributes)
    if g.chance():
        return y
    return g.contrib("FusedConv", x, weights, bias, g.like(F32, y.shape), **attributes)


def gemm(g: Builder) -> Value:
    a, columns = g.pick([F32], [2], empty=False), g.size()
    swap_a, swap_b = g.chance(), g.chance()
    b = g.weight(F32, [a.shape[not swap_a], columns][:: -1 if swap_b else 1], 0.5)
    activation = g.one_of(
        "Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "LeakyRelu", "Elu", "ThresholdedRelu",
        "HardSigmoid", "ScaledTanh", "ParametricSoftplus", "Selu",
    )  # fmt: skip
    names = {"Selu": ["alpha", "gamma"]}.get(activation, ["alpha", "beta"])
    count = 0 if activation in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign") else 2
    count -= activation in ("LeakyRelu", "Elu", "ThresholdedRelu")
    attributes: dict[str, Any] = {f"activation_{n}": g.one_of(0.3, 1.2) for n in names[:count]}
    attributes |= {"transA": int(swap_a), "transB": int(swap_b), "activation": activation}
    c = g.maybe(g.weight(F32, [columns]))
    return g.contrib("FusedGemm", a, b, c, alpha=g.maybe(0.5), beta=g.maybe(2.0), **attributes)


def matmul(g: Builder) -> Value:
    rows, depth, columns = g.size(), g.size(), g.size()
    batch = g.several(g.between(0, 2), 1, 3)
    op, attributes, operands = g.one_of("FusedMatMul", "FusedMatMul", "TransposeMatMul"), {}, []
    for name, matrix in (("A", [rows, depth]), ("B", [depth, columns])):
        attributes[f"trans{name}"] = g.maybe(1)
        first, last = matrix[:: -1 if attributes[f"trans{name}"] else 1]
        moved = attributes[f"transBatch{name}"] = g.maybe(1) if batch and op[0] == "F" else None
        operands.append(g.like(F32, [first, *batch, last] if moved else [*batch, first, last]))
    return g.contrib(op, *operands, alpha=g.maybe(0.25), **attributes)


def skip_normalization(g: Builder) -> Value:
    x = g.pick(REALS, (2, 3), empty=False)
    require(x.shape[-1] > 2)
    skip = g.like(x.dtype, g.one_of(x.shape, x.shape[-2:], [1, *x.shape[-2:]][-x.rank :]))
    scale, shift, bias = (g.weight(x.dtype, x.shape[-1:]) for _ in range(3))
    op, factors = g.one_of(
        ("SkipLayerNormalization", [scale, g.maybe(shift)]),
        ("SkipSimplifiedLayerNormalization", [scale]),
    )
    wanted, epsilon = [True, False, False, g.chance()], g.maybe(1e-3)
    return g.contribs(op, wanted, x, skip, *factors, g.maybe(bias), epsilon=epsilon)[0]


def simplified_normalization(g: Builder) -> Value:
    x = g.pick([F32], (1, 2, 3), empty=False)
    axis, wanted = g.maybe(g.axis(x.rank)), [True, g.chance()]
    scale = g.weight(F32, x.shape[-1 if axis is None else axis :])
    op = "SimplifiedLayerNormalization"
    return g.contribs(op, wanted, x, scale, axis=axis, epsilon=g.maybe(1e-2))[0]


def embedding(g: Builder) -> Value:
    shape, width = [g.between(1, 3), g.size()], g.between(3, 20)

    def indices(count: int) -> Value:
        return g.given(g.arrays.integers(0, count, shape), I32)

    words, segments = indices(11), g.maybe(indices(2))
    ends = g.arrays.integers(0, shape[1] + 1, [shape[0], 1])
    mask, epsilon = g.maybe(g.given(ends > range(shape[1]), I32)), g.maybe(1e-3)
    shapes = [[11, width], [20, width], [2, width] if segments else None, [width], [width]]
    if g.chance(0.7):
        tables = [g.weight(F32, it) if it else None for it in shapes]
        operands = [words, segments, *tables, mask, g.maybe(indices(20))]
        wanted = [True, True, g.chance()]
        return g.contribs("EmbedLayerNormalization", wanted, *operands, epsilon=epsilon)[0]
    dtype = g.one_of(I8, U8)
    tables = [g.constant(g.data(dtype, it)) if it else None for it in shapes]
    scales = [g.constant(g.one_of(0.1, 0.25), F32) if it else None for it in shapes]
    zero_points = [g.constant(g.between(0, 3), dtype) if it else None for it in shapes]
    operands = [words, segments, *tables, mask, *scales, *zero_points]
    return g.contribs("QEmbedLayerNormalization", [True, True], *operands, epsilon=epsilon)[0]


def gated(g: Builder) -> Value:
    x = g.pick([F32], [3], empty=False)
    other = g.like(F32, x.shape)
    match g.between(0, 2):
        case 0:
            scale = g.weight(F32, [g.one_of(*(n for n in (1, 2, 3, 4) if x.shape[-1] % n == 0))])
            activation = g.maybe(g.one_of("silu", "sigmoid"))
            return g.contrib("GatedRMSNorm", x, scale, other, activation=activation, epsilon=0.1)
        case 1:
            return g.contrib("GatedAdd", x, other, g.like(F32, [*x.shape[:-1], 1]))
        case _:
            bias, scale, rate = g.weight(F32, x.shape[-1:]), g.weight(F32, x.shape[-1:]), g.chance()
            operands = [x, bias, scale, other if rate else None]
            return g.contribs("LinearAttentionGate", [True, rate], *operands)[0]


def causal_convolution(g: Builder) -> Value:
    x, taps = g.pick([F32], [3], empty=False), g.between(2, 4)
    weights, bias = g.weight(F32, [x.shape[1], 1, taps]), g.maybe(g.weight(F32, [x.shape[1]]))
    past, activation = g.maybe(g.like(F32, [*x.shape[:2], taps - 1])), g.maybe("silu")
    operands = [x, weights, bias, past]
    return g.contribs("CausalConvWithState", [True, True], *operands, activation=activation)[0]


def channels_last(g: Builder) -> Value:
    x = g.pick([U8], [4], empty=False)
    attributes = window(g, x, dilated=False)
    moved = g.op("Transpose", x, perm=[0, 2, 3, 1])
    if g.chance():
        return g.contrib("NhwcMaxPool", moved, **attributes)
    weights = g.constant(g.data(I8, [g.size(), x.shape[1], *attributes["kernel_shape"]]))
    one, zero = g.constant(1, F32), g.constant(0, I8)
    operands = [moved, one, g.constant(3, U8), weights, one, zero, one, g.constant(128, U8)]
    return g.contrib("QLinearConv", *operands, channels_last=1, **attributes)


RECIPES: list[Recipe] = [
    gelu,
    convolution,
    gemm,
    matmul,
    skip_normalization,
    simplified_normalization,
    embedding,
    gated,
    causal_convolution,
    channels_last,
]
