"""Reductions, matrix products and normalisations."""

from builder import Builder, Recipe
from values import F32, FLOATS, I8, I32, I64, NUMBERS, U8, Value

from recipes.elementwise import activation, either_order

WITH_AXES = (1, 2, 3, 4, 5)


def reduce(g: Builder) -> Value:
    # Each with its types, and whether it has a finite result on no elements.
    kinds = [(kind, NUMBERS, True) for kind in ("Sum", "Sum", "Prod", "L1", "SumSquare")]
    kinds += [(kind, NUMBERS, False) for kind in ("Max", "Min")]
    kinds += [(kind, FLOATS, False) for kind in ("Mean", "Mean", "L2", "LogSum", "LogSumExp")]
    kind, dtypes, empty = g.rng.choice(kinds)
    x = g.pick(dtypes, empty=empty)
    since = 13 if kind == "Sum" else 18
    axes = g.axes(x.rank) if x.rank and g.chance(0.8) else None
    idle = g.maybe(1, since) if g.chance(0.4) else None
    return g.with_ints(
        f"Reduce{kind}", x, "axes", axes, since, keepdims=g.maybe(0), noop_with_empty_axes=idle
    )


def arg_extreme(g: Builder) -> Value:
    x = g.pick(NUMBERS, WITH_AXES, empty=False)
    last = g.maybe(1, since=12)
    return g.op(
        g.one_of("ArgMax", "ArgMin"),
        x,
        axis=g.maybe(g.axis(x.rank)),
        keepdims=g.maybe(0),
        select_last_index=last,
    )


def cumulative_sum(g: Builder) -> Value:
    x = g.pick(NUMBERS, WITH_AXES)
    return g.op("CumSum", x, g.ints(g.axis(x.rank)), exclusive=g.maybe(1), reverse=g.maybe(1))


def softmax(g: Builder) -> Value:
    x = g.pick(FLOATS, WITH_AXES)
    axis = None if x.rank > 1 and g.chance(0.3) else g.axis(x.rank)
    return g.op(g.one_of("Softmax", "Softmax", "LogSoftmax", "Hardmax"), x, axis=axis)


def epilogue(g: Builder, y: Value) -> Value:
    """What backends fuse into a product: scales, biases, residuals and activations."""
    for _ in range(g.between(0, 3)):
        match g.between(0, 4):
            case 0:
                y = either_order(g, "Add", y, g.weight(y.dtype, y.shape[-1:]))
            case 1:
                y = either_order(g, g.one_of("Add", "Add", "Sub", "Mul"), y, g.broadcastable(y))
            case 2:
                y = g.op(g.one_of("Mul", "Div"), y, g.constant(g.one_of(0.5, 3, -2), y.dtype))
            case _:
                y = activation(g, y)
    return y


def matmul(g: Builder) -> Value:
    x = g.pick(FLOATS + (I32, I64), WITH_AXES)
    batch = [g.one_of(1, n) if n != 1 else g.between(1, 2) for n in [1, *x.shape[:-2]]]
    batch = batch[g.between(0, len(batch)) :] if g.chance() else []
    if x.rank > 1 and g.chance(0.2):
        y = g.op("MatMul", g.weight(x.dtype, [*batch, g.size(), x.shape[-2]], 0.5), x)
    else:
        shape = x.shape[-1:] if g.chance(0.1) else [*batch, x.shape[-1], g.size()]
        y = g.op("MatMul", x, g.weight(x.dtype, shape, 0.5))
    return epilogue(g, y) if y.dtype.kind == "f" else y


def gemm(g: Builder) -> Value:
    x, flip_a, flip_b = g.pick(FLOATS, [2]), g.maybe(1), g.maybe(1)
    (rows, inner), columns = x.shape[::-1] if flip_a else x.shape, g.size()
    b = g.weight(x.dtype, [columns, inner] if flip_b else [inner, columns], 0.5)
    shape = g.one_of([columns], [columns], [], [1], [rows, 1], [1, columns], [rows, columns])
    c = g.weight(x.dtype, shape) if g.opset < 11 or g.chance(0.7) else None
    alpha, beta = (g.maybe(g.one_of(0.5, -1.0, 0.0, 1.0)) for _ in range(2))
    return epilogue(g, g.op("Gemm", x, b, c, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta))


def integer_matmul(g: Builder) -> Value:
    x, dtype = g.pick([U8], (2, 3), empty=False), g.one_of(U8, I8)
    zeros = [g.constant(g.data(t, [])) if g.chance() else None for t in (U8, dtype)]
    return g.op("MatMulInteger", x, g.weight(dtype, [x.shape[-1], g.size()]), *zeros)


def einsum(g: Builder) -> Value:
    x = g.pick([F32, I64], (1, 2, 3), empty=False)
    sizes = dict(zip("abc", x.shape, strict=False))
    terms, operands = ["".join(sizes)], [x]
    for _ in range(g.between(0, 2)):
        sizes.setdefault("d", g.size())
        terms.append("".join(g.rng.sample(list(sizes), g.between(1, 2))))
        operands.append(g.weight(x.dtype, [sizes[letter] for letter in terms[-1]], 0.5))
    letters = sorted(set("".join(terms)))
    result = "->" + "".join(g.rng.sample(letters, g.between(0, len(letters))))
    return g.op("Einsum", *operands, equation=",".join(terms) + g.one_of(result, result, ""))


def layer_norm(g: Builder) -> Value:
    x = g.pick(FLOATS, WITH_AXES, empty=False)
    axis, epsilon = g.one_of(-1, g.axis(x.rank)), g.maybe(0.1)
    scale, bias = (g.weight(x.dtype, x.shape[axis:]) for _ in range(2))
    if g.maybe(True, since=23):
        return g.op("RMSNormalization", x, scale, axis=axis, epsilon=epsilon)
    count = g.one_of(1, 1, 2, 3) if x.dtype == F32 else 1
    return g.ops("LayerNormalization", count, x, scale, g.maybe(bias), axis=axis, epsilon=epsilon)[
        0
    ]


def channel_norm(g: Builder) -> Value:
    x = g.pick(FLOATS, (3, 4), empty=False)
    scale, bias = (g.weight(x.dtype, x.shape[1:2]) for _ in range(2))
    match g.between(0, 3):
        case 0:
            return g.op("LRN", x, size=g.one_of(1, 3, 5), alpha=g.maybe(0.5), bias=g.maybe(2.0))
        case 1:
            return g.op("LpNormalization", x, axis=g.axis(x.rank), p=g.between(1, 2))
        case 2 if g.opset >= 21:
            groups = g.one_of(*(n for n in range(1, 9) if x.shape[1] % n == 0))
            return g.op("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=0.1)
    return g.op("InstanceNormalization", x, scale, bias, epsilon=g.maybe(0.1))


RECIPES: list[Recipe] = [
    *[reduce, matmul] * 5,
    *[softmax, gemm, layer_norm] * 2,
    *[arg_extreme, cumulative_sum, integer_matmul, einsum, channel_norm],
]
