"""Which nodes the provider takes, and what it computes. ONNX Runtime alone is the oracle."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from sessions import alone, on_tenon, split

ZOO = Path(os.environ["TENON_ZOO"])
HEAD = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3]>'
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def agreeing(model, *feeds, **options):
    """Gives the split of a session whose results are ONNX Runtime's."""
    session, oracle = on_tenon(model, **options), alone(model)
    for feed in feeds:
        for got, expected in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            if expected.dtype == object:
                assert got.tolist() == expected.tolist()
            else:
                np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)
    return split(session)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("resnet18", 1e-4), ("resnet18_qdq", 0.08), ("minilm", 1e-4), ("minilm_int4", 0.08)],
)
def test_a_real_model_is_one_subgraph(name, tolerance):
    session = on_tenon(ZOO / name / "model.onnx", strict=1)
    taken, left = split(session)
    assert (len(taken), left) == (1, [])
    got = session.run(None, dict(np.load(ZOO / name / "inputs.npz")))[0]
    expected = next(iter(np.load(ZOO / name / "expected.npz").values()))
    assert np.abs(got - expected).max() <= tolerance * np.abs(expected).max()


STRINGS = f"""{HEAD} g(float[n, 2] x, string[n] words) => (float[n, 2] y, string[n] loud) {{
    loud = StringConcat(words, words)
    scaled = Mul(x, x)
    whole = Cast<to = 7>(scaled)
    [spell] text = Cast<to = 8>(whole)
    [read] read = Cast<to = 1>(text)
    [sum] sum = Add(read, scaled)
    [tanh] y = Tanh(sum)
}}"""


def string_feed(rows):
    return {"x": 2 * floats(rows, 2), "words": np.array(["é" * it for it in range(rows)], object)}


def test_strings_are_left_and_free_sizes_stay_free():
    taken, left = agreeing(STRINGS, *map(string_feed, [3, 1, 7, 0, 3]))
    assert sorted(taken) == [["Add", "Tanh"], ["Cast", "Mul"]]
    assert left == ["Cast", "Cast", "StringConcat"]


def test_a_rule_or_a_range_may_name_one_subgraph_but_not_none():
    agreeing(STRINGS, string_feed(2), place="tanh=reference", size="n=1..8")
    with pytest.raises(Exception, match="`missing=cpu` matches no node"):
        on_tenon(STRINGS, place="missing=cpu")
    with pytest.raises(Exception, match="no dimension `m`"):
        on_tenon(STRINGS, size="m=1..8")


def test_work_on_weights_joins_its_reader():
    model = f"""{HEAD} g(float[2] x) => (float[2] y) <int8[2] w = {{1, 2}}, float s = {{0.5}}> {{
        weights = DequantizeLinear(w, s)
        negated = Neg(x)
        text = Cast<to = 8>(negated)
        read = Cast<to = 1>(text)
        y = Mul(read, weights)
    }}"""
    taken, _ = agreeing(model, {"x": floats(2)})
    assert sorted(taken) == [["DequantizeLinear", "Mul"], ["Neg"]]


@pytest.mark.parametrize("ty", ["float[b, n, 4]", "float[]"])
def test_an_attribute_that_tenon_lacks_leaves_its_node_even_with_free_sizes(ty, capfd):
    model = f"""{HEAD} g({ty} x, float[4, 12] w, float[12] bias) => ({ty} y) {{
        [turning] turned = com.microsoft.Attention<num_heads = 1, do_rotary = 1>(x, w, bias)
        y = Relu(turned)
    }}"""
    options = ort.SessionOptions()
    options.log_severity_level = 1
    assert split(on_tenon(model, options)) == ([["Relu"]], ["Attention"])
    assert "Tenon leaves Attention `turning` to ONNX Runtime" in capfd.readouterr().err


def test_random_numbers_are_onnx_runtimes():
    model = f"""{HEAD} g(float[4] x) => (float[4] y) {{
        noise = RandomNormalLike<seed = 1.0>(x) y = Add(x, noise)
    }}"""
    assert agreeing(model, *[{"x": floats(4)}] * 2) == ([["Add"]], ["RandomNormalLike"])


def test_control_flow_is_taken_whole_with_what_it_captures():
    model = f"""{HEAD} g(float[n] x, int64 turns) => (float[n] y) <float half = {{0.5}}> {{
        step = Sin(x)
        y = Loop(turns, "", x) <body = b(int64 i, bool go, float[n] old) => (bool on, float[n] new)
            <float one = {{1}}> {{
            on = Identity(go)
            scaled = Mul(old, half)
            new = Sum(scaled, step, one)
        }}>
    }}"""
    feeds = [{"x": floats(n), "turns": np.array(turns)} for n, turns in [(3, 4), (5, 0), (2, 1)]]
    assert agreeing(model, *feeds) == ([["Loop", "Sin"]], [])


def test_a_body_may_hold_sequences():
    model = f"""{HEAD} g(float[n] x, bool flip) => (float[m] y) {{
        y = If(flip) <
            then_branch = t() => (float[m] a) {{
                both = SequenceConstruct(x, x)
                a = ConcatFromSequence<axis = 0>(both)
            }},
            else_branch = e() => (float[m] b) {{ b = Abs(x) }}>
    }}"""
    feeds = [{"x": floats(3), "flip": np.array(flip)} for flip in (True, False)]
    assert agreeing(model, *feeds) == ([["If"]], [])


def test_a_body_may_be_all_that_reads_an_input():
    model = f"""{HEAD} g(float[n] x, bool flip) => (float[n] y) {{
        chosen = If(flip) <
            then_branch = t() => (float[n] a) {{ a = Neg(x) }},
            else_branch = e() => (float[n] b) {{ b = Abs(x) }}>
        y = Sin(chosen)
    }}"""
    feeds = [{"x": floats(3), "flip": np.array(flip)} for flip in (True, False)]
    assert agreeing(model, *feeds) == ([["If", "Sin"]], [])


def test_control_flow_with_strings_is_left_whole():
    model = f"""{HEAD} g(float[n] x, bool flip) => (float[n] y) {{
        floor = Floor(x)
        chosen = If(flip) <
            then_branch = t() => (float[n] a) {{ s = Cast<to = 8>(floor) a = Cast<to = 1>(s) }},
            else_branch = e() => (float[n] b) {{ b = Abs(floor) }}>
        y = Add(chosen, floor)
    }}"""
    feeds = [{"x": 5 * floats(3), "flip": np.array(flip)} for flip in (True, False)]
    taken, left = agreeing(model, *feeds)
    assert sorted(taken) == [["Add"], ["Floor"]] and "If" in left


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_nodes_is_split_and_only_strings_are_left(seed):
    random, values, lines = np.random.default_rng(seed), ["x", "w"], []
    for index in range(25):
        a, b = random.choice(values[-6:], 2)
        detour = f"t{index} = Cast<to = 8>({a}) v{index} = Cast<to = 6>(t{index})"
        lines.append(detour if random.random() < 0.25 else f"v{index} = Sub({a}, {b})")
        values.append(f"v{index}")
    outputs = ", ".join(f"int32[n] {name}" for name in values[2:] if random.random() < 0.3)
    model = f"""{HEAD} g(int32[n] x) => (int32[n] y {outputs and ","} {outputs})
        <int32[1] w = {{7}}> {{ {" ".join(lines)} y = Add(v24, x) }}"""
    feeds = [{"x": random.integers(-9, 9, n, np.int32)} for n in (3, 5)]
    assert set(agreeing(model, *feeds)[1]) <= {"Cast"}


def test_outputs_that_no_kernel_writes_arrive_too():
    model = f"""{HEAD} g(float[n] x) => (float[n] a, float[1, n] b, float[1, n] c, int64[1] size,
            int64[1, k] found, bool[n] positive) <int64[1] axes = {{0}}, float zero = {{0}}> {{
        a = Relu(x)
        b = Unsqueeze(a, axes)
        c = Unsqueeze(x, axes)
        size = Shape(x)
        found = NonZero(a)
        positive = Greater(a, zero)
    }}"""
    assert agreeing(model, *({"x": floats(n)} for n in [4, 9, 0, 4]))[1] == []


def test_a_run_may_override_an_initialiser():
    model = f"""{HEAD} g(float[2] x, float[2] w) => (float[2] y) <float[2] w = {{2, 3}}> {{
        y = Mul(x, w)
    }}"""
    assert agreeing(model, {"x": floats(2)}, {"x": floats(2), "w": floats(2)}) == ([["Mul"]], [])


def bound(session, inputs, outputs):
    binding = session.io_binding()
    for bind, arrays in [(binding.bind_input, inputs), (binding.bind_output, outputs)]:
        for name, it in arrays.items():
            bind(name, "cpu", 0, it.dtype, it.shape, it.ctypes.data)
    session.run_with_iobinding(binding)


def test_an_output_may_be_bound_to_an_input():
    session = on_tenon(f"{HEAD} g(float[n, n] x) => (float[n, n] y) {{ y = MatMul(x, x) }}")
    x = floats(200, 200)
    expected = x @ x
    bound(session, {"x": x}, {"y": x})
    np.testing.assert_allclose(x, expected, atol=1e-3)


def resident_mib(field="VmRSS"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def peak_growth_mib(work):
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_mib()
    work()
    return resident_mib("VmHWM") - before


def test_tensors_are_not_copied_at_the_boundary():
    session = on_tenon(f"{HEAD} g(float[n] x) => (float[n] y) {{ y = Neg(x) }}")
    for mib in [64, 72]:
        x, y = np.ones(mib << 18, np.float32), np.ones(mib << 18, np.float32)
        assert peak_growth_mib(lambda: bound(session, {"x": x}, {"y": y})) < mib / 2  # noqa: B023
        assert (y == -1).all()


def test_a_cache_that_is_bound_both_ways_is_updated_in_place():
    model = """<ir_version: 10, opset_import: ["": 24]>
        g(float[1, 1, n, 256] past, float[1, 1, 1, 256] new, int64[1] at)
            => (float[1, 1, n, 256] next) {
        next = TensorScatter(past, new, at)
    }"""
    session, cache = on_tenon(model), np.ones((1, 1, 1 << 16, 256), np.float32)
    feed = {"past": cache, "new": floats(1, 1, 1, 256), "at": np.array([5])}
    assert peak_growth_mib(lambda: bound(session, feed, {"next": cache})) < 32
    assert (cache[0, 0, 5] == feed["new"]).all() and (np.delete(cache, 5, 2) == 1).all()


def test_weights_are_held_once(tmp_path):
    model = onnx.parser.parse_model(
        f"{HEAD} g(float[8, 4096] x) => (float[8, 4096] y) {{ y = MatMul(x, w) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4096, 4096), "f"), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    before = resident_mib()
    session = on_tenon(tmp_path / "model.onnx")
    assert (session.run(None, {"x": np.ones((8, 4096), "f")})[0] == 4096).all()
    assert resident_mib() - before < 1.5 * 64


def tenon_threads():
    names = (task.read_text() for task in Path("/proc/self/task").glob("*/comm"))
    return sum(name.startswith("tenon-") for name in names)


def test_tenon_starts_threads_only_when_asked_to():
    model = f"{HEAD} g(float[n, n] x) => (float[n, n] y) {{ y = MatMul(x, x) }}"
    x = floats(300, 300)
    for options, threads in [({}, 0), ({"threads": 3}, 2)]:
        session = on_tenon(model, **options)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ x, atol=1e-3)
        assert tenon_threads() == threads


def test_runs_may_overlap():
    session = on_tenon(f"{HEAD} g(float[n, n] x) => (float[n, n] y) {{ y = MatMul(x, x) }}")
    inputs = [floats(n, n) for n in range(100, 164)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: session.run(None, {"x": x})[0], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_allclose(y, x @ x, atol=1e-3)
