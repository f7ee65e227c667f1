"""Weights of 2, 4 and 8 bits that share a scale in blocks."""

import math

import onnx
from builder import Builder, Recipe, require
from onnx import helper, numpy_helper
from values import F16, F32, I32, I64, U8, DType, Value


def fields(g: Builder, shape: list[int]) -> Value:
    return g.constant(g.arrays.integers(0, 256, shape), U8)


def scales(g: Builder, dtype: DType, shape: list[int], bits: int) -> Value:
    return g.constant(g.arrays.normal(size=shape) / 2**bits, dtype)


def rows_of(g: Builder, dtype: DType, depth: int) -> Value:
    leading = g.one_of([1], [1], [1, 1], [g.size()], [2, g.size()], [40])
    return g.input(g.data(dtype, [*leading, depth]))


def product(g: Builder) -> Value:
    bits, size = g.one_of(2, 4, 4, 4, 8), g.one_of(16, 32, 32, 64, 128, 256)
    depth, columns = (
        g.one_of(size, 2 * size, 3 * size, g.between(1, 3 * size)),
        g.one_of(1, 7, 16, 43),
    )
    blocks, level = math.ceil(depth / size), g.one_of(None, 0, 1, 4, 4)
    x = rows_of(g, F32 if level == 4 else g.one_of(F32, F32, F16), depth)
    if level == 4:  # It allows rounding to 8 bits, which these values survive.
        whole = g.arrays.integers(-127, 128, x.shape)
        whole[..., ::size] = 127
        x = g.op("Mul", g.given(whole, F32), g.constant(1 / 64, F32))
    weights = fields(g, [columns, blocks, size * bits // 8])
    shape = g.one_of([columns, blocks], [columns * blocks])
    packed = fields(g, [columns, math.ceil(blocks * bits / 8)])
    real = g.constant(g.arrays.uniform(0, 2**bits, shape), x.dtype)
    groups = g.constant(g.arrays.permutation(blocks * size) // size, I32)
    zero_points = g.one_of(None, packed, real)
    # With `groups`, ONNX Runtime reads packed zero points and drops them, and has only 4 bits.
    is_regrouped = bits == 4 and zero_points is not packed and g.chance(0.3)
    return g.contrib(
        "MatMulNBits",
        x,
        weights,
        scales(g, x.dtype, shape, bits),
        zero_points,
        groups if is_regrouped else None,
        g.maybe(g.constant(g.data(x.dtype, [columns]))),
        K=depth,
        N=columns,
        bits=bits,
        block_size=size,
        accuracy_level=level,
    )


def code_book(g: Builder) -> Value:
    size, depth, columns = g.one_of(16, 32, 64), g.between(1, 70), g.size()
    count = depth * columns
    weights = fields(g, [math.ceil(count / 2)])
    operands = [rows_of(g, F32, depth), weights, scales(g, F32, [math.ceil(count / size)], 1)]
    kind = g.between(0, 1)
    return g.contrib("MatMulBnb4", *operands, K=depth, N=columns, block_size=size, quant_type=kind)


def nibbles(g: Builder, kind: int, shape: list[int]) -> onnx.NodeProto:
    """A constant of 4-bit integers, which only the nodes beside it can read."""
    low = -8 if kind == onnx.TensorProto.INT4 else 0
    array = g.arrays.integers(low, low + 16, shape).astype(helper.tensor_dtype_to_np_dtype(kind))
    name = f"c{next(g.numbers)}"
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def with_nibbles(
    g: Builder, shape: list[int], axis: int, size: int
) -> tuple[list[onnx.NodeProto], list[str]]:
    """The nodes and the names of 4-bit data, its scales and perhaps its zero points."""
    require(g.opset >= 21)
    kind, blocks = g.one_of(onnx.TensorProto.INT4, onnx.TensorProto.UINT4), list(shape)
    blocks[axis] = math.ceil(shape[axis] / size)
    nodes = [nibbles(g, kind, it) for it in [shape, blocks][: g.between(1, 2)]]
    names = [node.output[0] for node in nodes]
    names.insert(1, scales(g, F32, blocks, 4).name)
    return nodes, names


def dequantized(g: Builder) -> Value:
    """The standard's spelling of a product or a lookup."""
    size, is_transposed = g.one_of(16, 32, 64, 5), g.chance()
    depth, columns = g.one_of(size, 3 * size, g.between(1, 3 * size)), g.one_of(1, 7, 16, 43)
    shape, axis = ([columns, depth], 1) if is_transposed else ([depth, columns], 0)
    nodes, names = with_nibbles(g, shape, axis, size)
    real, result = (f"v{next(g.numbers)}" for _ in range(2))
    nodes.append(helper.make_node("DequantizeLinear", names, [real], axis=axis, block_size=size))
    if g.chance(0.25):
        indices = g.given(g.arrays.integers(-shape[0], shape[0], [2, g.size()]), I64)
        nodes.append(helper.make_node("Gather", [real, indices.name], [result]))
    elif is_transposed:
        x = g.like(F32, [g.size(), depth])
        nodes.append(helper.make_node("Gemm", [x.name, real], [result], transB=1))
    else:
        nodes.append(helper.make_node("MatMul", [rows_of(g, F32, depth).name, real], [result]))
    return g.append(nodes, [result])[0]


def lookup(g: Builder) -> Value:
    size, rows = g.one_of(16, 32), g.size()
    indices = g.given(
        g.arrays.integers(-rows, rows, g.several(g.between(1, 2), 1, 4)), g.one_of(I32, I64)
    )
    if g.opset >= 21 and g.chance():
        shape, axis = [rows, g.between(1, 70)], g.between(0, 1)
        nodes, names = with_nibbles(g, shape, axis, size)
        names.insert(1, indices.name)
        result = f"v{next(g.numbers)}"
        node = helper.make_node(
            "GatherBlockQuantized",
            names,
            [result],
            domain="com.microsoft",
            quantize_axis=axis,
            block_size=size,
        )
        return g.append([*nodes, node], [result])[0]
    bits, blocks = g.one_of(2, 4, 8), g.between(1, 3)
    data, factors = (
        fields(g, [rows, blocks * size * bits // 8]),
        scales(g, g.one_of(F32, F16), [rows, blocks], bits),
    )
    zero_points = g.maybe(fields(g, [rows, math.ceil(blocks * bits / 8)]))
    operands = [data, indices, factors, zero_points]
    return g.contrib("GatherBlockQuantized", *operands, bits=bits, block_size=size)


RECIPES: list[Recipe] = [product, product, code_book, dequantized, lookup]
