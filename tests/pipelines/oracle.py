"""Judges what a pipeline has exported, with ONNX and ONNX Runtime alone.

pruned CASE WORKSPACE     prints the error against the original with the removed channels unread
error MODEL DATA.npz      prints the root mean square error against the outputs in the data
accuracy MODEL DATA.npz   prints the share of the labels that the model gets right
photos CASE OUT           writes calibration.npz as the zoo's, and unseen.npz with golden outputs
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options)


def valid(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model


def relative(got, expected):
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def pruned(case, workspace):
    model = onnx.load(case / "model.onnx")
    plan = json.loads((workspace / "plans/prune.json").read_text())
    kept = {edge["consumer"]: edge["keep"] for edge in plan["edges"]}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    # Which channels of each tensor are still there. These models have no concat or wide flatten.
    alive = {}
    for node in model.graph.node:
        read = next((alive[name] for name in node.input if name in alive), None)
        if node.name in kept and read is not None:
            array = numpy_helper.to_array(weights[node.input[1]]).copy()
            array[:, np.setdiff1d(np.arange(array.shape[1]), read)] = 0
            weights[node.input[1]].CopyFrom(numpy_helper.from_array(array, node.input[1]))
        if (channels := kept.get(node.name, read)) is not None:
            alive[node.output[0]] = channels
    feed = dict(np.load(case / "inputs.npz"))
    got = session(valid(workspace / "export/model.onnx")).run(None, feed)[0]
    print(relative(got, session(model).run(None, feed)[0]))


def error(path, data):
    runner, data = session(valid(path)), np.load(data)
    got = np.concatenate([runner.run(None, {"image": x[None]})[0] for x in data["image"]])
    print(np.sqrt(np.mean(np.square(got - data["output"]))))


def accuracy(path, data):
    data = np.load(data)
    scores = session(valid(path)).run(None, {"image": data["image"]})[0]
    print((scores.argmax(1) == data["label"]).mean())


def photos(case, out):
    sys.path.insert(0, str(Path(__file__).parents[1] / "benchmark"))
    from photos import photos

    images, runner = np.concatenate(photos(72)), session(onnx.load(case / "model.onnx"))
    golden = np.concatenate([runner.run(None, {"image": x[None]})[0] for x in images[24:]])
    np.savez(out / "calibration.npz", image=images[:24])
    np.savez(out / "unseen.npz", image=images[24:], output=golden)
    print(len(golden))


if __name__ == "__main__":
    commands = {command.__name__: command for command in (pruned, error, accuracy, photos)}
    commands[sys.argv[1]](*map(Path, sys.argv[2:]))
