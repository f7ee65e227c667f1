"""The provider's options, Tenon's plugins under it, and how failures reach the caller."""

import os
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from sessions import on_tenon, split

# A folder with the plugin `faulty`.
FAULTY = {"plugin_dir": os.environ["TENON_TEST_FAULTY"], "backends": "faulty"}
HEAD = '<ir_version: 10, opset_import: ["": 21, "tenon.example": 1, "ai.onnx.ml": 3]>'
RELU = f"{HEAD} g(float[4] x) => (float[4] y) {{ y = Relu(x) }}"
X = {"x": np.array([-1, 2, -3, 4], np.float32)}


def test_a_model_runs_on_a_plugins_backend():
    case = Path(os.environ["TENON_ZOO"], "resnet18")
    # With `strict`, no node can fall back from the only backend.
    session = on_tenon(case / "model.onnx", backends="dnnl", strict="true")
    assert split(session)[1] == []
    (got,) = session.run(None, dict(np.load(case / "inputs.npz")))
    (expected,) = np.load(case / "expected.npz").values()
    np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


def test_a_plugins_operator_runs_with_the_type_of_its_input():
    for name, dtype in [("float", np.float32), ("double", np.float64)]:
        session = on_tenon(f"""{HEAD} g({name}[n] x) => ({name}[n] y) {{
            p = tenon.example.Polynomial<coefficients = [2.0, 3.0], powers = [0, 2]>(x)
            y = Neg(p)
        }}""")
        assert session.run(None, {"x": np.array([1, 2], dtype)})[0].tolist() == [-5, -14]


def test_a_classifier_with_text_labels_is_left_to_onnx_runtime():
    model = f"""{HEAD} g(float[n, 2] x) => (string[n] label, float[n, 2] scores) {{
        scaled = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)
        label, scores = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 0.0, 0.0, 1.0],
            intercepts = [0.0, 0.0], classlabels_strings = ["left", "right"]>(scaled)
    }}"""
    session = on_tenon(model)
    assert split(session) == ([["Scaler"]], ["LinearClassifier"])
    labels, scores = session.run(None, {"x": np.array([[3, 2], [1, 4]], np.float32)})
    assert (labels.tolist(), scores.tolist()) == (["left", "right"], [[4, 2], [0, 6]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cpu"}, "option `backend`: there is no such option: .*`backends`"),
        ({"backends": "nowhere"}, "nowhere"),
        ({"threads": 0}, "option `threads`: `0` is not a number from 1 to 1024"),
        ({"opt-level": 3}, "option `opt-level`: `3` is not a number from 0 to 2"),
        ({"strict": "maybe"}, "option `strict`: `maybe` is not"),
        ({"tune": -1}, "option `tune`: `-1` is not a number of seconds"),
        ({"size": "n=3"}, "option `size`: `n=3` is not like"),
        ({"place": "cpu"}, "option `place`"),
        ({"disable_pass": "simplify,dead_code"}, "no pass `dead_code`: .*`dead-code`"),
        ({"pass_option": "verify=often"}, "`often` is not `true` or `false`"),
        ({"option": "cpu.speed=11"}, "speed"),
        ({"precision": "f8"}, "none of the backends in use computes in f8"),
        ({"plugin_dir": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_a_bad_option_fails_when_the_session_opens(options, message):
    with pytest.raises(Exception, match=f"Tenon: .*{message}"):
        on_tenon(RELU, **options)


def test_strict_forbids_the_slow_path_and_the_session_logs_it_otherwise(capfd):
    model = f"{HEAD} g(float[256, 256] x) => (float[256, 256] y) {{ y = MatMul(x, x) }}"
    feed = {"x": np.ones((256, 256), np.float32)}
    assert (on_tenon(model, backends="example").run(None, feed)[0] == 256).all()
    log = capfd.readouterr().err
    assert "[W:onnxruntime" in log and "`reference`" in log
    with pytest.raises(Exception, match="(?s)Tenon: --strict.*MatMul"):
        on_tenon(model, backends="example", strict=1).run(None, feed)


def test_an_operators_failure_names_its_node_and_the_session_lives_on():
    model = f"{HEAD} g(float[4] x, int64[1] i) => (float[1] y) {{ [pick] y = Gather(x, i) }}"
    session = on_tenon(model)
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.EPFail, match="Tenon: .*`pick`"):
        session.run(None, X | {"i": np.array([9])})
    assert session.run(None, X | {"i": np.array([1])})[0] == [2]


@pytest.mark.parametrize("call", ["create", "check", "run", "task"])
def test_a_panic_becomes_an_error(call):
    with pytest.raises(Exception, match=f"Tenon: .*planted in {call}"):
        on_tenon(RELU, **FAULTY, option=f"faulty.call={call}").run(None, X)


def test_an_isolated_plugin_runs_and_its_crash_is_an_error():
    assert on_tenon(RELU, **FAULTY, isolate=1, strict=1).run(None, X)[0].tolist() == [0, 2, 0, 4]
    crashing = on_tenon(RELU, **FAULTY, isolate=1, option="faulty.call=run; faulty.fault=abort")
    with pytest.raises(Exception, match="Tenon: .*faulty"):
        crashing.run(None, X)
