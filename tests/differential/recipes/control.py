"""If, Loop and Scan with random bodies, and sequences."""

from functools import partial

import numpy as np
import onnx
import oracle
from builder import Builder, Recipe, require
from onnx import helper, numpy_helper
from values import BOOL, F32, I64, Value

from recipes import elementwise, reduction

MAX_DEPTH = 2

# A loop's body is built on the values of its first turn. These stay well defined on all others.
CONTINUOUS: list[Recipe] = [elementwise.arithmetic, elementwise.clip, reduction.layer_norm]


def grow(g: Builder, recipes: list[Recipe], steps: int) -> None:
    """Adds up to `steps` recipes, trying others where one does not apply."""
    for _ in range(4 * steps):
        with g.attempt():
            result = g.rng.choice(recipes)(g)
            require(result in g.sums or result.is_comparable())
            steps -= 1
        if steps == 0:
            return


def finish(body: Builder, inputs: list[Value], outputs: list[Value]) -> onnx.GraphProto:
    """The body as a graph. Only its own nodes' results can be outputs, and each only once."""
    unused = {name for node in body.nodes for name in node.output}
    ports = []
    for value in outputs:
        value = value if value.name in unused else body.op("Identity", value)
        unused.discard(value.name)
        ports.append(oracle.declare(value.name, value.array, free=True))
    declared = [oracle.declare(value.name, value.array, free=True) for value in inputs]
    constants = [numpy_helper.from_array(value.array, value.name) for value in body.initializers]
    return helper.make_graph(body.nodes, f"body{next(body.numbers)}", declared, ports, constants)


def branch(recipes: list[Recipe], g: Builder) -> Value:
    require(g.depth < MAX_DEPTH)
    models = [g.pick() for _ in range(g.between(1, 2))]

    def side() -> onnx.GraphProto:
        body = g.body()
        grow(body, recipes, g.between(0, 3))
        alike = [[v for v in body.pool if (v.dtype, v.rank) == (m.dtype, m.rank)] for m in models]
        require(all(alike))
        return finish(body, [], [g.rng.choice(values[-2:]) for values in alike])

    if g.chance():
        condition = g.like(BOOL, g.one_of([], [1]))
    else:
        condition = g.op("Less", g.op("ReduceSum", g.pick([F32]), keepdims=0), g.constant(0.1, F32))
    return g.ops("If", len(models), condition, then_branch=side(), else_branch=side())[0]


def parameter(body: Builder, array: oracle.Array) -> Value:
    return body.offer(body.value(array))


def next_state(body: Builder, state: Value) -> Value:
    grow(body, CONTINUOUS, body.between(1, 3))
    alike = [v for v in body.pool if (v.dtype, v.shape) == (state.dtype, state.shape)]
    require(alike)
    return alike[-1]


def loop(g: Builder) -> Value:
    x, body = g.pick([F32], (1, 2, 3), empty=False), g.body()
    turn, going, state = (parameter(body, a) for a in (np.array(0, I64), np.array(True), x.array))
    counted = body.op("Add", state, body.op("Cast", turn, to=oracle.element_type(F32)))
    grows = g.chance(0.2)
    result = body.op("Concat", counted, x, axis=0) if grows else next_state(body, state)
    scanned = [g.one_of(result, counted, turn, x)] if not grows and g.chance() else []
    stops = g.opset >= 9 and g.chance()
    goes_on = body.op("Less", turn, body.constant(2, I64)) if stops else going
    graph = finish(body, [turn, going, state], [goes_on, result, *scanned])
    # With no turn, the specification leaves the shape of a scan output open.
    turns = None if stops and g.chance() else g.given(g.between(len(scanned), 4), I64)
    condition = g.given(bool(scanned) or g.chance(0.8)) if stops or g.chance() else None
    return g.ops("Loop", 1 + len(scanned), turns, condition, x, body=graph)[-1]


def scan(g: Builder) -> Value:
    require(g.opset >= 9)
    x, body = g.pick([F32], (2, 3), empty=False), g.body()
    axis = g.axis(x.rank)
    row = parameter(body, x.array.take(0, axis))
    start = g.like(F32, row.shape)
    state = parameter(body, start.array)
    mixed = body.op("Sub", row, state)
    graph = finish(body, [state, row], [next_state(body, state), mixed])
    return g.ops(
        "Scan",
        2,
        start,
        x,
        body=graph,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=g.maybe([1]),
        scan_output_axes=g.maybe([g.axis(x.rank)]),
        scan_output_directions=g.maybe([1]),
    )[1]


def sequence(g: Builder) -> Value:
    x = g.pick(ranks=(1, 2, 3), empty=False)
    axis = g.axis(x.rank)
    parts, edited, result = (f"s{next(g.numbers)}" for _ in range(3))
    position = g.ints(g.between(-x.shape[axis], x.shape[axis] - 1))
    nodes = [
        helper.make_node("SplitToSequence", [x.name], [parts], axis=axis),
        helper.make_node("SequenceInsert", [parts, x.name, position.name], [edited]),
        helper.make_node("ConcatFromSequence", [edited], [result], axis=axis)
        if g.chance()
        else helper.make_node("SequenceAt", [edited, position.name], [result]),
    ]
    return g.append(nodes, [result])[0]


def recipes(straight: list[Recipe]) -> list[Recipe]:
    """The recipes of this file, with branches that draw on `straight` and on these."""
    inner = list(straight)
    own: list[Recipe] = [*[partial(branch, inner)] * 3, loop, loop, scan, sequence]
    inner += own
    return own
