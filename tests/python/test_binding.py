"""Bound inputs and outputs, and a small language model that keeps its caches in them."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon  # isort: skip

GROUPS, SIZE, WORDS = 2, 16, 50
DECODER = f"""
<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
decoder (int64[b, s] ids, int32[b] last, int32 total, float[b, {GROUPS}, p, {SIZE}] keys,
         float[b, {GROUPS}, p, {SIZE}] values)
    => (float[b, s, {WORDS}] logits, float[b, {GROUPS}, t, {SIZE}] new_keys,
        float[b, {GROUPS}, t, {SIZE}] new_values) {{
    x = Gather(table, ids)
    [layer] y, new_keys, new_values = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = {GROUPS}, do_rotary = 1> (x, , , keys, values, last, total, cos, sin)
    logits = com.microsoft.MatMulNBits <K = 64, N = {WORDS}, block_size = 32> (y, weights, scales)
}}"""  # noqa: E501


def decoder():
    random, model = np.random.default_rng(0), onnx.parser.parse_model(DECODER)
    shapes = {"table": (WORDS, 8 * SIZE), "cos": (40, 8), "sin": (40, 8), "scales": (WORDS, 2)}
    arrays = {name: random.uniform(-1, 1, it).astype(np.float32) for name, it in shapes.items()}
    arrays["weights"] = random.integers(0, 256, (WORDS, 2, 16), np.uint8)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(it, k) for k, it in arrays.items())
    return model.SerializeToString()


def decode(ort, prompts, capacity=20, **choices):
    """The logits of eight steps. The caches start with NaN, which must reach nothing."""
    session, rows = ort.InferenceSession(decoder(), **choices), np.arange(len(prompts))
    binding = session.io_binding()
    binding.bind_output("logits")
    for name in ["keys", "values"]:
        memory = np.full((len(rows), GROUPS, capacity, SIZE), np.nan, np.float32)
        cache = ort.OrtValue.ortvalue_from_numpy(memory)
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(f"new_{name}", cache)
    last = np.array([len(it) - 1 for it in prompts], np.int32)
    ids, ends, steps = np.array([(it + [0] * 9)[: max(last) + 1] for it in prompts]), last, []
    for _ in range(8):
        binding.bind_cpu_input("ids", ids)
        binding.bind_cpu_input("last", last)
        binding.bind_cpu_input("total", np.array(max(last) + 1, np.int32))
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        steps.append(binding.get_outputs()[0].numpy()[rows, ends].copy())
        ids, last, ends = steps[-1].argmax(-1).reshape(-1, 1), last + 1, np.zeros_like(ends)
    return np.stack(steps, axis=1)


@pytest.mark.parametrize("backend", ["cpu", "dnnl", "reference"])
def test_each_reply_in_a_batch_is_onnx_runtimes_for_that_prompt_alone(backend):
    prompts = [[3, 1, 4, 1, 5, 9, 2], [6, 5], [35, 8, 9, 7]]
    alone = np.concatenate([decode(onnxruntime, [prompt]) for prompt in prompts])
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(decode(tenon, prompts, backends=[backend]), alone, atol=1e-3)


def test_a_sequence_longer_than_its_cache_names_the_node():
    with pytest.raises(tenon.InvalidArgument, match="`layer`.*does not fit"):
        decode(tenon, [[1, 2, 3]], capacity=5)


SUM = b"tenon 1 graph(x: f32[2], sum: f32[2]) opset 17 { y = Add(x, sum); z = Neg(x); return y, z }"


def test_bound_memory_is_read_and_written_where_it_lies():
    session = tenon.InferenceSession(SUM)
    binding, (x, total, z) = session.io_binding(), np.ones((3, 2), np.float32)
    binding.bind_cpu_input("x", x)
    binding.bind_input("sum", "cpu", 0, np.float32, [2], total.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, [2], total.ctypes.data)
    binding.bind_ortvalue_output("z", tenon.OrtValue.ortvalue_from_numpy(z))
    session.run_with_iobinding(binding)
    x[:] = [10, 20]
    session.run_with_iobinding(binding)
    assert [total.tolist(), z.tolist()] == [[12, 22], [-10, -20]]
    assert [it.tolist() for it in binding.copy_outputs_to_cpu()] == [[12, 22], [-10, -20]]


def test_memory_that_overlaps_in_part_is_refused():
    session, memory = tenon.InferenceSession(SUM), np.zeros(5, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", memory[:2])
    binding.bind_cpu_input("sum", memory[2:4])
    binding.bind_ortvalue_output("y", tenon.OrtValue.ortvalue_from_numpy(memory[3:]))
    with pytest.raises(tenon.InvalidArgument, match="`y` overlaps .* input `sum`"):
        session.run_with_iobinding(binding)


def test_an_output_is_the_sessions_own_memory_and_outlives_later_runs():
    session, x = tenon.InferenceSession(SUM), np.ones(2, np.float32)
    first = session.run(None, {"x": x, "sum": x})[0]
    for _ in range(5):
        session.run(None, {"x": -x, "sum": x})
    assert not first.flags.owndata and first.tolist() == [2, 2]


def test_a_slow_path_is_warned_of_once():
    model = b"tenon 1 graph(x: f64[99, 99]) opset 17 { y = MatMul(x, x); return y }"
    session = tenon.InferenceSession(model, backends=["cpu"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            session.run(None, {"x": np.eye(99)})
    assert [it.category for it in caught] == [tenon.SlowPathWarning]
    assert "MatMul (cpu: f64" in str(caught[0].message)
