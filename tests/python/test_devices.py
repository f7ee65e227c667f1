"""Tensors that stay on the simulated device of `tests/plugins/remote`."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest
import tenon

FOLDER = Path(os.environ["TENON_TEST_REMOTE"])
MODEL = b"""tenon 1 graph(sum: f32[n], x: f32[n]) opset 17 {
  next = Add(sum, x); y = Neg(x); return next, y
}"""
X = np.array([1, -2], np.float32)


def copies():
    """To the device, and from it."""
    count = ctypes.CDLL(FOLDER / "libtenon_test_remote.so").remote_count
    return np.array([count(0, ctypes.c_size_t(direction)) for direction in (1, 2)])


@pytest.fixture
def session():
    return tenon.InferenceSession(MODEL, backends=["remote"], plugin_dirs=[FOLDER], strict=True)


def on_device(array):
    return tenon.OrtValue.ortvalue_from_numpy(array, "ext", 0)


def test_a_device_is_found_without_a_session(monkeypatch):
    monkeypatch.setenv("TENON_PLUGIN_PATH", str(FOLDER))
    value = tenon.OrtValue.ortvalue_from_shape_and_type([2], np.float32, "ext", 3)
    assert (value.device_name(), value.__dlpack_device__()) == ("ext", (12, 3))
    assert value.numpy().tolist() == [0, 0]
    value.update_inplace(X)
    assert value.numpy().tolist() == [1, -2]
    with pytest.raises(tenon.TenonError, match="no backend works on rocm:0"):
        tenon.OrtValue.ortvalue_from_numpy(X, "rocm")


def test_bound_state_and_fresh_outputs_stay_on_the_device(session):
    state, x, binding = on_device(X), on_device(X * 10), session.io_binding()
    before = copies()
    binding.bind_ortvalue_input("sum", state)
    binding.bind_output("next", "ext", 0, np.float32, [2], state.data_ptr())
    binding.bind_output("y", "ext")
    for _ in range(3):
        binding.bind_ortvalue_input("x", x)
        session.run_with_iobinding(binding)
        x = binding.get_outputs()[1]
    assert (copies() - before).tolist() == [0, 0]
    assert x.device_name() == "ext"
    assert [it.tolist() for it in binding.copy_outputs_to_cpu()] == [[11, -22], [-10, 20]]

    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[1].device_name() == "cpu"


def test_dlpack_shares_a_tensor_on_the_device(session):
    value = on_device(X)
    before, address = copies(), value.data_ptr()
    twin = tenon.OrtValue.from_dlpack(value)
    del value
    assert (twin.data_ptr(), twin.shape(), twin.data_type()) == (address, [2], "tensor(float)")
    (total,) = session.run(["next"], {"sum": twin, "x": twin})
    assert total.tolist() == [2, -4]
    assert (copies() - before)[0] == 0
