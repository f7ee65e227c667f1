"""Operands that a model computes from the shapes of its tensors."""

from builder import Builder, Recipe, require
from onnx import TensorProto
from values import F32, FLOATS, I64, Value


def length(g: Builder, x: Value, axis: int) -> Value:
    """The size of an axis, as a vector of one."""
    shape = g.op("Shape", x)
    if g.opset >= 10 and g.chance():
        return g.op("Slice", shape, g.constant([axis], I64), g.constant([axis + 1], I64))
    return g.op("Gather", shape, g.constant([g.spelling(axis, x.rank)], I64))


def formula(g: Builder, x: Value, depth: int = 2) -> Value:
    """A vector of one integer that follows from the shape of `x`, or of another tensor."""
    if depth == 0 or g.chance(0.3):
        x = x if g.chance(0.8) else g.pick(ranks=(1, 2, 3, 4))
        return length(g, x, g.rng.randrange(x.rank))
    left = formula(g, x, depth - 1)
    right = formula(g, x, 0) if g.chance(0.3) else g.constant([g.between(1, 4)], I64)
    match g.one_of("Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Where", "Cast"):
        case "Neg":
            return g.op("Neg", left)
        case "Where":
            test = g.op(g.one_of("Equal", "Less", "Greater", "LessOrEqual"), left, right)
            return g.op("Where", test, formula(g, x, 0), right)
        case "Cast":
            to = g.one_of(TensorProto.INT32, TensorProto.FLOAT)
            operands = [g.op("Cast", operand, to=to) for operand in (left, right)]
            return g.op(
                "Cast", g.op(g.one_of("Add", "Mul", "Div"), *operands), to=TensorProto.INT64
            )
        case op:
            return g.op(op, left, right)


def listed(g: Builder, x: Value, numbers: list[int]) -> Value:
    """The numbers, with a formula in place of one or two."""
    parts = [g.constant([number], I64) for number in numbers]
    for _ in range(g.between(1, 2)):
        parts[g.rng.randrange(len(parts))] = formula(g, x)
    return g.op("Concat", *parts, axis=0)


def operand(g: Builder) -> Value:
    require(g.opset >= 11)
    return g.pick(ranks=(1, 2, 2, 3, 4), empty=False)


def cut(g: Builder) -> Value:
    x = operand(g)
    start, end = (formula(g, x) if g.chance(0.7) else g.constant([n], I64) for n in (0, 2**63 - 1))
    axis, step = g.constant([g.axis(x.rank)], I64), g.constant([g.one_of(1, 1, 2, -1, -2)], I64)
    return g.op("Slice", x, start, end, axis, step)


def pad(g: Builder) -> Value:
    x = operand(g)
    return g.op("Pad", x, listed(g, x, [0] * 2 * x.rank))


def repeat(g: Builder) -> Value:
    x = operand(g)
    if g.chance():
        return g.op("Tile", x, listed(g, x, [1] * x.rank))
    return g.op("Expand", x, g.op("Concat", formula(g, x), g.op("Shape", x), axis=0))


def count(g: Builder) -> Value:
    x, scalar = operand(g), g.constant(0, I64)
    bounds = [g.op("Gather", formula(g, x), scalar) if g.chance(0.7) else scalar for _ in range(2)]
    bounds.append(g.constant(g.one_of(1, 1, 2, -1), I64))
    to = g.one_of(TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT)
    return g.op("Range", *(g.op("Cast", bound, to=to) for bound in bounds))


def regroup(g: Builder) -> Value:
    x = operand(g)
    sizes = [length(g, x, axis) for axis in g.rng.sample(range(x.rank), x.rank)]
    if x.rank > 1 and g.chance():
        sizes[:2] = [g.op("Mul", *sizes[:2])]
    if g.chance():
        sizes[-1:] = [g.constant([-1], I64), *([g.constant([2], I64)] if g.chance(0.3) else [])]
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0))


def halve(g: Builder) -> Value:
    x = operand(g)
    require(g.opset >= 13)
    axis = g.rng.randrange(x.rank)
    whole = length(g, x, axis)
    first = g.op("Div", whole, g.constant([g.between(1, 3)], I64))
    sizes = g.op("Concat", first, g.op("Sub", whole, first), axis=0)
    return g.rng.choice(g.ops("Split", 2, x, sizes, axis=axis))


def add_positions(g: Builder) -> Value:
    """A table that is cut to the length of the input, which may turn out longer."""
    require(g.opset >= 10)
    x = g.pick(FLOATS, ranks=(1, 2, 3), empty=False)
    table = g.constant(g.data(x.dtype, [x.shape[-1] + g.between(0, 9)]))
    return g.op("Add", x, g.op("Slice", table, g.constant([0], I64), length(g, x, x.rank - 1)))


def stretch(g: Builder) -> Value:
    require(g.opset >= 13)
    x = g.pick([F32], ranks=(4,), empty=False)
    sides = [g.op("Mul", length(g, x, axis), g.constant([g.between(1, 2)], I64)) for axis in (2, 3)]
    sizes = g.op("Concat", length(g, x, 0), length(g, x, 1), *sides, axis=0)
    return g.op("Resize", x, None, None, sizes, mode=g.one_of("nearest", "nearest", "linear"))


RECIPES: list[Recipe] = [cut, cut, pad, repeat, count, regroup, halve, add_positions, stretch]
