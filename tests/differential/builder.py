"""Builds a random graph node by node, running each node as it is added."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import bounds
import numpy as np
import onnx
import oracle
from onnx import helper, numpy_helper
from oracle import Array, Feed, Rejected
from values import ANY, BOOL, F16, I64, DType, Value, with_noise

T = TypeVar("T")

# Operators whose results have the same bits in every right implementation.
EXACT = {
    "Abs", "Cast", "CastLike", "Ceil", "CenterCropPad", "Clip", "Compress", "Concat",
    "ConstantOfShape", "DepthToSpace", "Dropout", "Expand", "EyeLike", "Flatten", "Floor", "Gather",
    "GatherElements", "GatherND", "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min", "Neg",
    "OneHot", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "ReverseSequence", "Round",
    "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu",
    "Unique", "Unsqueeze", "Where",
}  # fmt: skip


def require(condition: object) -> None:
    """Gives up the current recipe unless the condition holds."""
    if not condition:
        raise Rejected("the recipe does not apply")


@dataclass
class Step:
    """Nodes that ONNX Runtime runs together, at any sizes."""

    operands: list[str]
    outputs: list[str]
    last: onnx.NodeProto
    run: Callable[[Feed], list[Array]]

    def results(self, known: dict[str, Value], noise: np.random.Generator) -> list[Value]:
        operands = [known[name] for name in self.operands]
        arrays = up = down = self.run({v.name: v.array for v in operands})
        if not all(operand.is_exact for operand in operands):
            up, down = (self.run({v.name: v.shadows[side] for v in operands}) for side in (0, 1))
        results = []
        for name, array, *shadows in zip(self.outputs, arrays, up, down, strict=True):
            value = Value(name, array, (shadows[0], shadows[1]))
            # ONNX Runtime may carry more precision than f16 from one node to the next.
            narrowed = array.dtype == F16 and any(v.dtype != F16 for v in operands[:1])
            is_exact = self.last.op_type in EXACT and not narrowed
            results.append(value if is_exact else with_noise(value, noise))
        return results


class Builder:
    """One graph, or one body in it, which sees the values of the graphs around it."""

    def __init__(self, seed: int, opset: int, outer: "Builder | None" = None) -> None:
        self.rng = random.Random(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = opset
        self.root: Builder = outer.root if outer else self
        self.depth: int = outer.depth + 1 if outer else 0
        self.numbers: Iterator[int] = outer.numbers if outer else itertools.count()
        self.known: dict[str, Value] = outer.known if outer else {}
        # The values that later nodes may read and the graph may give back, oldest first.
        self.pool: list[Value] = list(outer.pool) if outer else []
        self.nodes: list[onnx.NodeProto] = []
        self.steps: list[Step] = []
        self.inputs: list[Value] = []
        self.initializers: list[Value] = []
        # The results that are compared element by element, whatever their size and range.
        self.sums: list[Value] = []

    def body(self) -> "Builder":
        return Builder(self.rng.getrandbits(32), self.opset, self)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undoes whatever was added if it is rejected."""
        lists: list[list[Any]] = [self.pool, self.nodes, self.steps, self.initializers]
        lists.append(self.root.inputs)
        lengths = [len(items) for items in lists]
        try:
            yield
        except Rejected:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

    # Random choices

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def maybe(self, value: T, since: int = 0) -> T | None:
        """The value half of the time, in the opsets that have a place for it."""
        return value if self.opset >= since and self.chance() else None

    def between(self, low: int, high: int) -> int:
        return self.rng.randint(low, high)

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.between(low, high) for _ in range(count)]

    def axis(self, rank: int) -> int:
        require(rank > 0)
        return self.spelling(self.rng.randrange(rank), rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        require(rank >= least)
        chosen = self.rng.sample(range(rank), self.between(least, rank))
        return [self.spelling(axis, rank) for axis in chosen]

    def spelling(self, axis: int, rank: int) -> int:
        """An axis, perhaps counted from the end."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def size(self) -> int:
        return self.one_of(1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17)

    def data(self, dtype: DType, shape: Sequence[int]) -> Array:
        if dtype == BOOL:
            return np.array(self.arrays.random(shape) < self.one_of(0, 0.5, 0.5, 0.5, 1))
        if dtype.kind != "f":
            return np.array(self.arrays.integers(0 if dtype.kind == "u" else -6, 7, shape), dtype)
        if self.chance(0.25):  # Ties, zeros and halves
            return np.array(self.arrays.integers(-6, 7, shape) / 2, dtype)
        return np.array(self.arrays.normal(size=shape), dtype)

    # Operands

    def value(self, array: Array, is_constant: bool = False) -> Value:
        name = f"{'c' if is_constant else 'v'}{next(self.numbers)}"
        self.known[name] = Value(name, array, (array, array), is_constant)
        return self.known[name]

    def offer(self, value: Value) -> Value:
        if value.is_comparable():
            self.pool.append(value)
        return value

    def input(self, array: Array) -> Value:
        self.root.inputs.append(self.value(array))
        return self.offer(self.root.inputs[-1])

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        value = self.value(np.array(data, dtype), is_constant=True)
        if self.opset >= 9 and self.chance(0.3):
            tensor = numpy_helper.from_array(value.array)
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
        else:
            self.initializers.append(value)
        return self.offer(value)

    def given(self, data: Any, dtype: DType | None = None) -> Value:
        """These contents, as an input or as a constant."""
        array = np.array(data, dtype)
        return self.input(array) if self.chance() else self.constant(array)

    def ints(self, data: Any, dtype: DType = I64) -> Value:
        """An operand that decides a shape: mostly constant, else known only in the run."""
        if self.chance(0.85):
            return self.constant(data, dtype)
        value = self.input(np.array(data, dtype))
        return value if self.chance() else self.op("Neg", self.input(np.array(-value.array)))

    def weight(self, dtype: DType, shape: Sequence[int], spread: float = 1) -> Value:
        """Mostly a constant, and often one that another node has too."""
        found = [v for v in self.pool if (v.dtype, v.shape) == (dtype, list(shape))]
        if found and self.chance(0.4):
            return self.rng.choice(found)
        array = self.data(dtype, shape)
        array = np.array(array * spread, dtype) if dtype.kind == "f" else array
        return self.constant(array) if self.chance(0.85) else self.input(array)

    def like(self, dtype: DType, shape: Sequence[int]) -> Value:
        found = [v for v in self.pool if (v.dtype, v.shape) == (dtype, list(shape))]
        if found and self.chance(0.7):
            return self.rng.choice(found)
        return self.given(self.data(dtype, shape))

    def broadcastable(self, x: Value, dtype: DType | None = None, grow: bool = True) -> Value:
        """An operand that broadcasts with `x`, or only to it."""
        shape = x.shape
        if self.chance(0.6):
            shape = [self.one_of(1, size) for size in shape[self.between(0, x.rank) :]]
        if grow and self.chance(0.15):
            shape = [self.between(1, 3) if size == 1 else size for size in [1, *x.shape]]
        return self.like(dtype or x.dtype, shape)

    def pick(
        self,
        dtypes: Sequence[DType] = ANY,
        ranks: Sequence[int] = (0, 1, 2, 2, 3, 3, 4, 4, 5),
        empty: bool = True,
    ) -> Value:
        """Mostly a recent value of such a type, or else a new input."""
        found = [v for v in self.pool if v.dtype in dtypes and v.rank in ranks]
        found = [
            v for v in found if (empty or v.array.size) and (not v.is_constant or self.chance(0.1))
        ]
        if found and self.chance(0.92):
            return found[-1] if self.chance(0.6) else self.rng.choice(found)
        rank = self.rng.choice(ranks)
        shape = [self.size() if rank < 5 else self.between(1, 4) for _ in range(rank)]
        if shape and empty and self.chance(0.06):
            shape[self.rng.randrange(rank)] = 0
        return self.input(self.data(self.rng.choice(dtypes), shape))

    # Nodes

    def op(self, op: str, *operands: Value | None, **attributes: Any) -> Value:
        return self.ops(op, 1, *operands, **attributes)[0]

    def ops(self, op: str, count: int, *operands: Value | None, **attributes: Any) -> list[Value]:
        """Appends a node with `count` outputs. Operands and attributes of `None` are left out."""
        require(onnx.defs.has(op, self.opset))
        return self.node("", op, [True] * count, operands, attributes)

    def contrib(self, op: str, *operands: Value | None, **attributes: Any) -> Value:
        return self.contribs(op, [True], *operands, **attributes)[0]

    def contribs(
        self, op: str, wanted: list[bool], *operands: Value | None, **attributes: Any
    ) -> list[Value]:
        """Appends one of ONNX Runtime's own operators, with those outputs that are wanted."""
        domain = "" if op in oracle.UNOFFICIAL else oracle.MICROSOFT
        return self.node(domain, op, wanted, operands, attributes)

    def node(
        self,
        domain: str,
        op: str,
        wanted: list[bool],
        operands: Sequence[Value | None],
        attributes: dict[str, Any],
    ) -> list[Value]:
        inputs = [operand.name if operand else "" for operand in operands]
        outputs = [f"v{next(self.numbers)}" if is_wanted else "" for is_wanted in wanted]
        for names in (inputs, outputs):
            while names and not names[-1]:
                names.pop()
        name = self.maybe(f"n{outputs[0]}")
        node = helper.make_node(op, inputs, outputs, name, domain=domain or None, **attributes)
        return self.append([node], [name for name in outputs if name])

    def bounded(self, op: str, *operands: Value | None, **attributes: Any) -> Value:
        """Appends a sum of inputs and constants, which becomes an output with `bounds`."""
        self.sums.append(self.op(op, *operands, **attributes))
        self.nodes[-1].doc_string = bounds.MARK
        # ONNX Runtime's value has drifted, and would spoil what later nodes are compared with.
        self.withdraw(self.sums[-1])
        return self.sums[-1]

    def withdraw(self, *values: Value) -> None:
        """Offers these to no later recipe."""
        self.pool[:] = [it for it in self.pool if all(it is not value for value in values)]

    def append(self, nodes: list[onnx.NodeProto], outputs: list[str]) -> list[Value]:
        """Appends nodes that are run together, and offers these of their outputs."""
        operands = sorted(free_names(nodes))
        values = [self.known[name] for name in operands]
        inputs = [oracle.declare(v.name, v.array, free=not v.is_constant) for v in values]
        graph = helper.make_graph(nodes, "step", inputs, oracle.untyped(outputs))
        run = oracle.load(oracle.make_model(graph, self.opset))
        step = Step(operands, outputs, nodes[-1], run)
        for value in step.results(self.known, self.arrays):
            self.known[value.name] = self.offer(value)
        self.nodes += nodes
        self.steps.append(step)
        return [self.known[name] for name in outputs]

    def with_ints(
        self, op: str, x: Value, name: str, ints: list[int] | None, since: int, **attributes: Any
    ) -> Value:
        """An operator whose attribute `name` became its second operand in opset `since`."""
        if ints is None:
            return self.op(op, x, **attributes)
        if self.opset >= since:
            return self.op(op, x, self.ints(ints), **attributes)
        return self.op(op, x, **{name: ints}, **attributes)


Recipe = Callable[[Builder], Value]


def free_names(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The names that these nodes and their bodies read from outside."""
    read = {name for node in nodes for name in node.input if name}
    for body in (a.g for node in nodes for a in node.attribute if a.HasField("g")):
        own = {port.name for port in body.input} | {tensor.name for tensor in body.initializer}
        read |= free_names(body.node) - own
    return read - {name for node in nodes for name in node.output}
