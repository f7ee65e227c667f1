"""Intervals for the results of sums, element by element.

A tolerance for a whole tensor hides an error in a small element beside a large one. Here each
element may be off only by a part of the magnitudes of its own terms. The sums are taken in f64 by
ONNX's reference, because ONNX Runtime's own long sums drift.
"""

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from oracle import Array, Feed
from values import F64

# The doc string of a node that sums its operands, or products of its first two.
MARK = "a sum with bounds"
TOLERANCE = 1e-4
# Below this, f32 holds every whole number.
EXACT_UP_TO = 2**24


def bounds(model: onnx.ModelProto, inputs: Feed) -> Feed:
    """The lowest and the highest right values, stacked, of each output that a marked node makes."""
    graph, opsets = model.graph, {entry.domain: entry.version for entry in model.opset_import}
    known = inputs | {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            known[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
    outputs = {output.name for output in graph.output}
    return {
        node.output[0]: interval(node, opsets, [known[name] for name in node.input])
        for node in graph.node
        if node.doc_string == MARK and node.output[0] in outputs
    }


def interval(node: onnx.NodeProto, opsets: dict[str, int], operands: list[Array]) -> Array:
    evaluator = ReferenceEvaluator(node, opsets=opsets)

    def evaluate(arrays: list[Array]) -> Array:
        return np.asarray(evaluator.run(None, dict(zip(node.input, arrays, strict=True)))[0])

    wide = [array.astype(F64) if array.dtype.kind == "f" else array for array in operands]
    sizes = [abs(array) if array.dtype.kind == "f" else array for array in wide]
    exact, magnitude = evaluate(wide), evaluate(sizes)
    allowed = TOLERANCE * magnitude
    if node.op_type == "Conv":
        # A window with no terms gives exactly the bias, and whole numbers sum exactly.
        terms = evaluate(sizes[:2] + [0 * bias for bias in sizes[2:]])
        is_whole = all((array == array.round()).all() for array in wide)
        allowed[(terms == 0) | (is_whole & (magnitude < EXACT_UP_TO))] = 0
    return np.stack([exact - allowed, exact + allowed])
