"""The installed wheel, with NumPy and PyTorch imported first. `suite/packages.rs` runs this."""

import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tenon  # isort: skip

PLUGINS = Path(tenon.__file__).parent / "bin" / "plugins"
RESNET = Path(os.environ["TENON_TEST_CASE"])


def text(inputs, body):
    return f"tenon 1 graph({inputs}) opset 17 {{ {body} }}".encode()


TWO = text("x: f32[n, 2]", "a = Relu(x); b = Neg(x); return a, b")
X = np.array([[1, -2], [-3, 4]], np.float32)
ENDLESS = text(
    "x: f32[1], turns: i64[]",
    """y = Loop(turns, _, x) body(turn: i64[], go: bool[], a: f32[1]) {
         b = Neg(a); return go, b
       }
       return y""",
)


@pytest.mark.parametrize("backend", ["cpu", "dnnl"])
def test_resnet50_is_right(backend):
    session = tenon.InferenceSession(RESNET / "model.onnx", backends=[backend], strict=True)
    (got,) = session.run(None, dict(np.load(RESNET / "inputs.npz")))
    (expected,) = np.load(RESNET / "expected.npz").values()
    assert session.get_backends() == [backend]
    assert np.abs(got - expected).max() < 1e-4 * np.abs(expected).max()


def test_a_script_for_onnx_runtime_changes_only_its_import():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17], metadata_props: ["labels": "a,b"]>'
        "g (double[n, 2, ?] x, int64 k) => (double[n, 2, ?] y, int64 z) { y = Abs(x) z = Neg(k) }"
    ).SerializeToString()

    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        ports = session.get_inputs() + session.get_outputs()
        outputs = session.run(["z", "y"], {"x": [[[-1.0], [2.0]]], "k": np.array(3)})
        return (
            [(port.name, port.type, port.shape) for port in ports],
            [(y.dtype, y.shape, y.tolist(), y.flags.writeable) for y in outputs],
            session.get_modelmeta().custom_metadata_map,
            session.get_providers(),
        )

    assert script(tenon) == script(onnxruntime)


def test_providers_are_mapped_or_warned_of():
    session = tenon.InferenceSession(TWO, providers=[("DnnlExecutionProvider", {})])
    assert session.get_backends() == ["dnnl", "cpu"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        tenon.InferenceSession(TWO, providers=["CUDAExecutionProvider"])


def beside_libraries(manifest, folder):
    (folder / "own.toml").write_text(manifest)
    for library in PLUGINS.glob("*.so"):
        (folder / library.name).symlink_to(library)
    return {"plugin_dirs": [folder]}


@pytest.fixture
def with_gpu(tmp_path):
    """The example backend, under TensorRT's name and with its place and device."""
    real = tomllib.loads((PLUGINS / "tensorrt.toml").read_text())["backend"]
    manifest = (PLUGINS / "example.toml").read_text().replace('"example"', '"tensorrt"')
    placement = f"[backend]\npriority = {real['priority']}\ndevice = '{real['device']}'\n"
    return beside_libraries(re.sub(r"\[backend\][^[]*", placement, manifest), tmp_path)


def test_the_cpu_provider_means_the_processor(with_gpu, tmp_path):
    cpu, gpu = "CPUExecutionProvider", "TensorrtExecutionProvider"
    (tmp_path / "m.txt").write_bytes(TWO)
    command = [sys.executable, "-m", "tenon", "compile", "m.txt", "-o", "m.tenon", "--plugin-dir=."]
    subprocess.check_call(command, cwd=tmp_path)
    for model in (TWO, tmp_path / "m.tenon"):
        for providers, used in [
            (None, [gpu, cpu]),
            ([gpu, cpu], [gpu, cpu]),
            ([cpu], [cpu]),
            ([cpu, gpu], [cpu]),
        ]:
            session = tenon.InferenceSession(model, providers=providers, **with_gpu)
            assert session.get_providers() == used
            assert ("tensorrt" in session.get_backends()) == (gpu in used)
            assert session.run(["b"], {"x": X})[0].tolist() == (-X).tolist()


def test_tensorrts_provider_options_reach_its_backend(tmp_path):
    gpu = "TensorrtExecutionProvider"
    manifest = (PLUGINS / "example.toml").read_text().replace('"example"', '"tensorrt"')
    real = (PLUGINS / "tensorrt.toml").read_text()
    manifest += "".join(re.findall(r"\[options\.(?:device|precision)\].*?\n\n", real, re.DOTALL))
    folder = beside_libraries(manifest, tmp_path)

    def options(*arguments):
        session = tenon.InferenceSession(TWO, None, *arguments, **folder)
        assert session.get_providers()[0] == gpu
        return session.__getstate__()[1].options

    given = {"device_id": 1, "trt_fp16_enable": True, "trt_engine_cache_enable": True}
    both = ["tensorrt.device=1", "tensorrt.precision=f16"]
    assert options([(gpu, given)]) == options([gpu], [given]) == both
    assert options([gpu, "CPUExecutionProvider"], [{"trt_fp16_enable": "False"}, given]) == []


def test_an_open_session_does_not_read_its_file_again(tmp_path):
    def save(w, labels):
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["" : 17], metadata_props: ["labels": "{labels}"]>'
            "g (float[1] x) => (float[n] y) { y = Add(x, w) }"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(w.astype(np.float32), "w"))
        onnx.save(model, tmp_path / "m.onnx")

    save(np.full(1 << 18, 2), "a,b")
    session = tenon.InferenceSession(tmp_path / "m.onnx")
    assert pickle.loads(pickle.dumps(session)).get_modelmeta().graph_name == "g"
    save(np.full(1, 5), "c")
    assert (session.run(None, {"x": [1]})[0] == 3).all()
    assert session.get_modelmeta().custom_metadata_map == {"labels": "a,b"}
    with pytest.raises(tenon.InvalidModel, match="has changed since"):
        pickle.dumps(session)


@pytest.mark.parametrize(
    "x",
    [np.asfortranarray(X), X.astype(">f4"), torch.tensor(X, requires_grad=True), X.tolist()],
)
def test_any_form_of_an_input_gives_the_same(x):
    assert tenon.InferenceSession(TWO).run(["b"], {"x": x})[0].tolist() == (-X).tolist()


def test_inputs_are_not_copied_and_may_change_afterwards():
    session = tenon.InferenceSession(text("x: f32[n]", "y = ReduceMax(x); return y"))
    for x in (np.ones(1 << 22, np.float32), torch.ones(1 << 22)):
        tracemalloc.start()
        assert session.run(None, {"x": x})[0] == 1
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
        tracemalloc.stop()

    session = tenon.InferenceSession(text("x: f32[2, 2], s: i64[2]", "y = Reshape(x, s); return y"))
    shape = np.array([1, 4])
    assert session.run(None, {"x": X, "s": shape})[0].shape == (1, 4)
    shape[:] = 4, 1
    assert session.run(None, {"x": X, "s": shape})[0].shape == (4, 1)
    assert tenon.InferenceSession(TWO).run(None, {"x": X[:0]})[0].shape == (0, 2)


def test_failures_are_exceptions_that_name_the_cause():
    session = tenon.InferenceSession(TWO)
    for names, feed, cause in [
        (None, {}, "input `x` is missing"),
        (None, {"x": X.astype(np.float64)}, "must be f32"),
        (None, {"x": np.array(["a"])}, "input `x` is <U1"),
        (["c"], {"x": X}, "no output 'c'"),
    ]:
        with pytest.raises(tenon.InvalidArgument, match=cause):
            session.run(names, feed)
    with pytest.raises(tenon.InvalidModel, match="absent.onnx"):
        tenon.InferenceSession("absent.onnx")
    with pytest.raises(tenon.PluginError, match="dnnl"):
        tenon.InferenceSession(TWO, backends=["dnl"])


def test_a_run_releases_the_gil_and_obeys_ctrl_c():
    session = tenon.InferenceSession(ENDLESS)
    # A background job starts with the signal ignored, and Python leaves it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread can only send the signal if the run lets go of the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"x": [1], "turns": 1 << 60})
    assert session.run(None, {"x": [1], "turns": 3})[0] == -1


def in_a_fork(work):
    """Starts `work` in a forked child, and gives a function that waits for it to succeed."""
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()

    def wait():
        child.join(120)
        assert child.exitcode == 0

    return wait


def pool_threads():
    names = [(task / "comm").read_text() for task in Path("/proc/self/task").iterdir()]
    return sum(name.startswith("tenon-") for name in names)


def test_sessions_share_one_thread_pool_by_default():
    def work():
        sessions = [tenon.InferenceSession(TWO, backends=["cpu"]) for _ in range(5)]
        for session in sessions:
            session.run(None, {"x": np.ones((1 << 18, 2), np.float32)})
        assert pool_threads() < len(os.sched_getaffinity(0))

    # A child has none of the threads of the other tests' sessions.
    in_a_fork(work)()


@pytest.fixture
def with_isolated(tmp_path):
    """The example backend, in a child process and under the name `isolated`."""
    manifest = (PLUGINS / "example.toml").read_text()
    return beside_libraries(manifest.replace('"example"', '"isolated"\nisolate = true'), tmp_path)


@pytest.mark.parametrize("backend", ["cpu", "dnnl", "torch", "isolated"])
def test_a_forked_child_uses_drops_and_creates_sessions(backend, with_isolated):
    def create():
        model = text("x: f32[n]", "y = Relu(x); return y")
        keywords = {"backends": [backend], "strict": True, "threads": 2, **with_isolated}
        return tenon.InferenceSession(model, **keywords)

    def check(session, value):
        x = np.tile(np.float32([value, -value]), 1 << 17)
        for _ in range(30):
            assert np.array_equal(session.run(None, {"x": x})[0], np.maximum(x, 0))

    def work():
        sessions.pop()
        check(sessions[0], 2)
        assert backend != "cpu" or pool_threads() == 1
        sessions.pop()
        check(create(), 3)

    sessions = [create(), create()]
    for index in range(2):
        check(sessions[index], 1)
    wait = in_a_fork(work)
    check(sessions[0], 4)
    wait()
    for index in range(2):
        check(sessions[index], 5)


def test_a_pickled_session_runs_in_another_process():
    session = tenon.InferenceSession(TWO, backends=["example"])
    code = "import pickle, sys; s = pickle.load(sys.stdin.buffer)\n"
    code += "print(s.get_backends(), s.run(['a'], {'x': [[-1, 2]]})[0].tolist())"
    said = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(session))
    assert said == b"['example'] [[0.0, 2.0]]\n"


def test_the_commands_are_callable(tmp_path):
    report = tenon.explain(TWO, {"x": X}, backends=["example"], html=tmp_path / "page.html")
    assert "example" in {region["backend"] for region in report["regions"]}
    assert tenon.verify(TWO, {"x": X}, {"a": X.clip(0), "b": -X})
    verdict = tenon.verify(TWO, {"x": X}, {"a": X, "b": -X})
    assert not verdict and "`a`: WRONG" in verdict.report
    assert "nn.Module" in (tenon.emit(TWO, "torch", tmp_path / "out") / "model.py").read_text()
    with pytest.raises(tenon.TenonError, match="no plugin `none`"):
        tenon.explain(TWO, backends=["none"])
    assert b"dnnl" in subprocess.check_output([sys.executable, "-m", "tenon", "plugin", "list"])


def test_a_module_is_the_baseline_of_a_pipeline(tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
    np.savez(tmp_path / "data.npz", x=torch.rand(20, 6).numpy())
    file = tmp_path / "p.toml"
    file.write_text("max_error = 0.1\n[dataset]\npath = 'data.npz'\n[quantise]\n[compile]\n")
    report = tenon.pipeline(file, module)
    errors = {stage["name"]: stage["error"] for stage in report["stages"]}
    assert errors["baseline"] < 1e-5 < errors["compile"] < 0.1
    assert report["module_ms"] > 0 and module.training

    file.write_text(file.read_text().replace("0.1", "1e-5"))
    with pytest.raises(tenon.PipelineError, match="`quantise` failed") as raised:
        tenon.pipeline(file, module)
    assert not raised.value.report["success"]


def test_dnnl_runs_beside_the_libstdcxx_that_numpy_loads():
    """In a fresh process, because the first copy of that library to load decides."""
    script = """
import os, numpy, tenon
case = os.environ["TENON_TEST_CASE"]
session = tenon.InferenceSession(f"{case}/model.onnx", backends=["dnnl"])
session.run(None, dict(numpy.load(f"{case}/inputs.npz")))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
