"""Small seeded transformers for the pipeline's tests, and their judge, which is ONNX Runtime.

make FOLDER                     writes encoder.onnx and decoder.onnx, each with samples
judge ORIGINAL RESULT SAMPLES   checks the result, and prints how it does as JSON
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, WORDS = 64, 4, 1024
HEAD = WIDTH // HEADS


class Net:
    def __init__(self):
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(0)

    def __call__(self, op, *inputs, outputs=None, **attributes):
        """Appends a node. An input that is no name becomes a constant."""
        names = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        name = attributes.pop("name", f"{op}{len(self.nodes)}")
        self.nodes.append(helper.make_node(op, names, outputs or [name], name, **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.random.normal(size=shape) / np.sqrt(shape[0])

    def table(self):
        """Rows that mostly lie in a few directions, as trained ones do."""
        few = self.random.normal(size=(WORDS, 8)) @ self.weights(8, WIDTH)
        return few + 0.2 * self.random.normal(size=(WORDS, WIDTH))

    def norm(self, x, gain):
        centred = self("Sub", x, self("ReduceMean", x, axes=[-1]))
        variance = self("ReduceMean", self("Pow", centred, 2.0), axes=[-1])
        return self("Mul", self("Div", centred, self("Sqrt", self("Add", variance, 1e-12))), gain)

    def save(self, path, inputs, outputs, opsets):
        ports = ([helper.make_tensor_value_info(*it) for it in side] for side in (inputs, outputs))
        graph = helper.make_graph(self.nodes, path.stem, *ports, self.constants)
        opsets = [helper.make_opsetid(*it) for it in opsets.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        helper.set_model_props(model, {"language": "none"})
        onnx.save(model, path)


TOKENS = [
    (name, TensorProto.INT64, ["batch", "length"]) for name in ("input_ids", "attention_mask")
]


def encoder(path):
    """A layer as PyTorch exports BERT's. Two channels of its input are outliers."""
    net, gain = Net(), np.ones(WIDTH)
    gain[[5, 40]] = 60
    rows = net("Gather", net.table(), "input_ids", name="embed")
    x = net.norm(rows, gain)

    def reshape(value, *rest):
        shape = net("Shape", value)
        sizes = [net("Unsqueeze", net("Gather", shape, axis), axes=[0]) for axis in (0, 1)]
        return net("Reshape", value, net("Concat", *sizes, *([it] for it in rest), axis=0))

    def heads(name, perm):
        product = net("MatMul", x, net.weights(WIDTH, WIDTH) / gain[:, None], name=name)
        biased = net("Add", net.weights(WIDTH), product)
        return net("Transpose", reshape(biased, HEADS, HEAD), perm=perm)

    mask = net("Cast", net("Unsqueeze", "attention_mask", axes=[1, 2]), to=TensorProto.FLOAT)
    mask = net("Mul", net("Sub", 1.0, mask), np.finfo(np.float32).min)
    scores = net("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
    shares = net("Softmax", net("Add", net("Div", scores, 4.0), mask, name="hide"), axis=3)
    mixed = net("Transpose", net("MatMul", shares, heads("value", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    merged = net("MatMul", reshape(mixed, WIDTH), net.weights(WIDTH, WIDTH), name="merge")
    y = net.norm(net("Add", merged, rows), np.ones(WIDTH))
    up = net("MatMul", y, net.weights(WIDTH, 2 * WIDTH), name="up")
    active = net("Mul", up, net("Add", net("Erf", up), 1.0))
    down = net("MatMul", active, net.weights(2 * WIDTH, WIDTH), name="down")
    net("Add", down, y, outputs=["hidden"])
    net.save(path, TOKENS, [("hidden", TensorProto.FLOAT, ["batch", "length", WIDTH])], {"": 11})


def decoder(path):
    """A layer as GenAI's builder writes it, with tied embeddings and a free size of a head."""
    net = Net()
    head = net.constant(net.table().T / 4)
    x = net("Gather", net("Transpose", head, perm=[1, 0]), "input_ids")
    last = net("Sub", net("ReduceSum", "attention_mask", [1], keepdims=0), 1)
    total = net("Gather", net("Shape", "attention_mask"), 1)
    lengths = [net("Cast", it, to=TensorProto.INT32) for it in (last, total)]
    past, present = ([f"{it}.key", f"{it}.value"] for it in ("past_key_values.0", "present.0"))
    packed = net("MatMul", x, 4 * net.weights(WIDTH, WIDTH + 4 * HEAD))
    options = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": 2}
    operands = [packed, "", "", *past, *lengths]
    mixed = net("GroupQueryAttention", *operands, outputs=["mixed", *present], **options)
    y = net("Add", net("MatMul", mixed, net.weights(WIDTH, WIDTH)), x)
    net("MatMul", y, head, outputs=["logits"])

    def caches(names):
        return [(name, TensorProto.FLOAT, ["batch", 2, name[:4], "head"]) for name in names]

    logits = ("logits", TensorProto.FLOAT, ["batch", "length", WORDS])
    net.save(path, TOKENS + caches(past), [logits, *caches(present)], {"": 17, "com.microsoft": 1})


def make(folder):
    encoder(folder / "encoder.onnx")
    decoder(folder / "decoder.onnx")
    random = np.random.default_rng(1)
    for name in ("seen", "unseen", "texts"):
        (folder / name).mkdir()
    np.savez(folder / "seen/0.npz", input_ids=random.integers(WORDS, size=(24, 20)))
    for index, length in enumerate([5, 13, 40]):
        # Unlike what calibration sees, these have padding and several rows.
        ids = random.integers(WORDS, size=(3, length))
        mask = (np.arange(length) < np.array([[length], [length - 2], [2]])).astype(np.int64)
        np.savez(folder / f"unseen/{index}.npz", input_ids=ids, attention_mask=mask)
    for index, length in enumerate([1, 7, 50, 90, 120]):
        np.savez(folder / f"texts/{index}.npz", input_ids=random.integers(WORDS, size=length))


def run(path, feeds):
    runner = ort.InferenceSession(path)
    empty = np.zeros((1, 2, 0, HEAD), np.float32)
    past = {port.name: empty for port in runner.get_inputs()[2:]}
    return [runner.run(None, feed | past)[0].astype(np.float64) for feed in feeds]


def perplexity(outputs, feeds):
    losses = []
    for (logits,), feed in zip(outputs, feeds, strict=True):
        following = feed["input_ids"][0, 1:]
        chosen = logits[np.arange(len(following)), following]
        losses += list(np.log(np.exp(logits[:-1]).sum(1)) - chosen)
    return np.exp(np.mean(losses))


def judge(original, result, samples):
    model = onnx.load(result)
    onnx.checker.check_model(model, full_check=True)
    assert [(it.key, it.value) for it in model.metadata_props] == [("language", "none")]
    feeds = [dict(np.load(path)) for path in sorted(samples.iterdir())]
    for feed in feeds:
        feed["input_ids"] = np.atleast_2d(feed["input_ids"])
        feed.setdefault("attention_mask", np.ones_like(feed["input_ids"]))
    golden, got = run(original, feeds), run(result, feeds)
    masks = [feed["attention_mask"] for feed in feeds]
    a, b = (
        np.concatenate([np.einsum("btw,bt->bw", *it) for it in zip(side, masks, strict=True)])
        for side in (got, golden)
    )
    wrong, right = (np.concatenate([it.ravel() for it in side]) for side in (got, golden))
    figures = {
        "error": np.linalg.norm(wrong - right) / np.linalg.norm(right),
        "cosine": np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)),
        "share": result.stat().st_size / original.stat().st_size,
        "ops": Counter(node.op_type for node in model.graph.node),
        "is_standard": all(node.domain == "" for node in model.graph.node),
    }
    if model.graph.output[0].name == "logits":
        figures["perplexities"] = [perplexity(side, feeds) for side in (golden, got)]
    print(json.dumps(figures))


if __name__ == "__main__":
    {"make": make, "judge": judge}[sys.argv[1]](*map(Path, sys.argv[2:]))
