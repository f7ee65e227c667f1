"""Shrinks a failing case until nothing more can be taken from it."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import onnx
import oracle
from builder import free_names
from generate import Case
from onnx import helper, numpy_helper
from oracle import Feed
from resized import Request


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    while smaller := next(filter(fails, candidates(case)), None):
        case = smaller
    return case


def candidates(case: Case) -> Iterator[Case]:
    """Cases with fewer nodes, outputs or requests, the boldest first."""
    graph, contents = case.model.graph, all_values(case)
    nodes, outputs = list(graph.node), [output.name for output in graph.output]
    choices = [(nodes, [name]) for name in contents]
    choices += [(nodes, [n for n in outputs if n != name]) for name in outputs if len(outputs) > 1]
    choices += [([n for n in nodes if n is not node], outputs) for node in reversed(nodes)]
    for kept, wanted in choices:
        for as_constants in (False, True):
            smaller = rebuild(case, contents, kept, wanted, as_constants)
            if smaller and size(smaller) < size(case):
                yield smaller
    for index in range(len(case.requests)):
        yield Case(case.model, case.inputs, case.requests[:index] + case.requests[index + 1 :])


def size(case: Case) -> tuple[int, int]:
    return len(case.model.graph.node), len(case.model.graph.output)


def all_values(case: Case) -> Feed:
    """The contents of each node's results that are finite tensors, producers first."""
    contents = {}
    for name in (name for node in case.model.graph.node for name in node.output if name):
        model = copy.deepcopy(case.model)
        del model.graph.output[:]
        model.graph.output.extend(oracle.untyped([name]))
        try:
            [array] = oracle.load(model)(case.inputs)
        except oracle.Rejected:
            continue
        if isinstance(array, np.ndarray) and np.isfinite(array).all():
            contents[name] = array
    return contents


def rebuild(
    case: Case, contents: Feed, nodes: list[onnx.NodeProto], outputs: list[str], as_constants: bool
) -> Case | None:
    """What `outputs` need of `nodes`. The results of other nodes become inputs or constants."""
    needed, kept = set(outputs), list[onnx.NodeProto]()
    for node in reversed(nodes):
        if needed & set(node.output):
            needed = (needed - set(node.output)) | free_names([node])
            kept.insert(0, node)
    constants = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer
    }
    known = contents | case.inputs | constants
    if not needed | set(outputs) <= known.keys():
        return None
    fixed = needed & (constants.keys() | (contents.keys() if as_constants else set()))
    inputs = {name: known[name] for name in sorted(needed - fixed)}
    graph = helper.make_graph(
        kept,
        case.model.graph.name,
        [oracle.declare(name, array) for name, array in inputs.items()],
        [oracle.declare(name, known[name], free=True) for name in outputs],
        [numpy_helper.from_array(known[name], name) for name in sorted(fixed)],
    )
    # The results of other nodes are known at one size alone.
    requests = [
        Request({name: request.inputs[name] for name in inputs}, request.is_sound)
        for request in case.requests
        if inputs.keys() <= request.inputs.keys()
    ]
    return Case(oracle.make_model(graph, case.model.opset_import[0].version), inputs, requests)
