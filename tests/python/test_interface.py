"""Each public name of ONNX Runtime works as it does there, or the manual lists it as absent.

Each scenario runs on both runtimes, and must give the same on them.
"""

import ast
import copy
import gc
import inspect
import json
import pickle
import queue
import re
import threading
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tenon

CPU = "CPUExecutionProvider"
X = np.array([[1, -2], [-3, 4]], np.float32)
MANUAL = Path(__file__).parents[2] / "docs/python.md"


def model(graph, ir_version=8):
    header = f'<ir_version: {ir_version}, opset_import: ["" : 17], metadata_props: ["k": "v"]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


SHIFT_GRAPH = """g (float[n, 2] x, float[k] w, float[2] v) => (float[n, 2] y)
    <float[2] w = {1, 2}, float[2] v = {10, 20}> { t = Add(x, w) y = Mul(t, v) }"""
SHIFT = model(SHIFT_GRAPH)
SCALE = model(
    """g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {1, 2}>
    { c = Neg(w) [scale] y = Mul(x, c) }"""
)


def exceptions(ort):
    return ort.capi.onnxruntime_pybind11_state


def ports(listed):
    return [(port.name, port.type, port.shape) for port in listed]


def results(session, **feed):
    return [y.tolist() for y in session.run(None, {"x": X, **feed})]


SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@scenario
def descriptions(ort, folder):
    (folder / "m.onnx").write_bytes(SHIFT)
    session = ort.InferenceSession(folder / "m.onnx", providers=[CPU], enable_fallback=0)
    meta = session.get_modelmeta()
    assert isinstance(meta, ort.ModelMetadata) and isinstance(session.get_inputs()[0], ort.NodeArg)
    assert session._model_path == str(folder / "m.onnx") and session._model_bytes is None
    return (
        [ports(session.get_inputs()), ports(session.get_outputs())],
        [meta.custom_metadata_map, meta.description, meta.domain, meta.graph_description],
        [meta.graph_name, meta.producer_name],
        [session.get_providers(), session._providers],
        [session.get_provider_options(), session._provider_options],
    )


@scenario
def the_models_version(ort, folder):
    proto = onnx.load_from_string(SCALE)
    proto.model_version = 7
    return ort.InferenceSession(proto.SerializeToString()).get_modelmeta().version


@scenario
def undeclared_shapes_and_question_marks(ort, folder):
    proto = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 3, h, ?] x, int64[2] s) => (float[] relu, float[?, ?, ?, ?] turned,
            float[m, c, ?, ?] twice, float[?, ?] reshaped, float[?, ?, ?, ?] cut, int64[?] sizes)
          <int64[1] zero = {0}, int64[1] end = {100}> {
            relu = Relu(x) turned = Transpose(x) twice = Concat<axis=0>(x, x)
            reshaped = Reshape(x, s) cut = Slice(x, zero, end, zero) sizes = Shape(x)
        }"""
    )
    proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "?"
    session = ort.InferenceSession(proto.SerializeToString())
    unnamed = {"?": None}
    outputs = [[unnamed.get(size, size) for size in port.shape] for port in session.get_outputs()]
    assert outputs[1] == [None, None, 3, "n"]
    return ports(session.get_inputs()), outputs


@scenario
def overridden_initializers(ort, folder):
    session, one = ort.InferenceSession(SHIFT), np.ones(1, np.float32)
    feeds = [{}, {"w": one}, {"v": X[0]}, {"w": 3 * one}, {}, {"w": X[1], "v": X[0]}]
    with pytest.raises(exceptions(ort).InvalidArgument):
        results(session, v=one)
    old = ort.InferenceSession(model(SHIFT_GRAPH, ir_version=3))
    with pytest.raises(exceptions(ort).InvalidArgument):
        results(old, v=X[0])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(one))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return (
        [results(session, **feed) for feed in feeds],
        [sorted(ports(it.get_overridable_initializers())) for it in (session, old)],
        binding.copy_outputs_to_cpu()[0].tolist(),
    )


@scenario
def options_that_change_the_model(ort, folder):
    options, w = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X[1])
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("of another model", 5)
    options.add_initializer("w", w)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(SCALE, options)
    with pytest.raises(exceptions(ort).InvalidArgument):
        session.run(None, {"x": X[:1]})
    return ports(session.get_inputs() + session.get_outputs()), results(session)


@scenario
def options_that_change_no_result(ort, folder):
    options, run = ort.SessionOptions(), ort.RunOptions()

    def values(options):
        return (
            [options.enable_cpu_mem_arena, options.enable_mem_pattern, options.enable_mem_reuse],
            [options.intra_op_num_threads, options.inter_op_num_threads, options.logid],
            [options.log_severity_level, options.log_verbosity_level, options.enable_profiling],
            [options.use_deterministic_compute, options.use_per_session_threads],
            [options.execution_mode.name, options.execution_order.name],
            [options.graph_optimization_level.value, options.has_providers()],
            [run.log_severity_level, run.log_verbosity_level, run.logid],
            [run.only_execute_path_to_fetches, options.profile_file_prefix],
        )

    defaults = values(options)
    options.enable_cpu_mem_arena, options.intra_op_num_threads = False, 1
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.add_session_config_entry("mine", "kept")
    run.add_run_config_entry("mine", "also kept")
    session = ort.InferenceSession(SCALE, options, disabled_optimizers=["ConstantFolding"])
    for absent in (options.get_session_config_entry, run.get_run_config_entry):
        with pytest.raises(RuntimeError):
            absent("other")
    kept = session.get_session_options()
    return (
        [defaults, values(kept), session.run(None, {"x": X}, run)[0].tolist()],
        [kept.get_session_config_entry("mine"), run.get_run_config_entry("mine")],
    )


@scenario
def enumerations(ort, folder):
    kinds = (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder)
    return [{name: it.value for name, it in kind.__members__.items()} for kind in kinds]


@scenario
def changing_providers(ort, folder):
    options = ort.SessionOptions()
    options.add_provider(CPU, {})
    session = ort.InferenceSession(SCALE, options)
    session.disable_fallback()
    session.set_providers([CPU], [{}])
    session.enable_fallback()
    assert CPU in ort.get_available_providers() and ort.get_all_providers()[-1] == CPU
    return session.get_providers(), results(session)


@scenario
def the_optimized_model(ort, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ort.InferenceSession(SCALE, options)
    saved = onnxruntime.InferenceSession(options.optimized_model_filepath)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    return [node.op_type for node in nodes], ports(saved.get_inputs()), results(saved)


def with_external_data(folder):
    proto = onnx.load_from_string(model("g (float[2, 2] x) => (float[2, 2] y) { y = Mul(x, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    return (folder / "m.onnx").read_bytes()


def naming_folder(ort, folder):
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(folder))
    return options


@scenario
def external_data_of_bytes(ort, folder):
    return results(ort.InferenceSession(with_external_data(folder), naming_folder(ort, folder)))


@scenario
def external_data_away_from_the_file(ort, folder):
    (folder / "data").mkdir()
    (folder / "m.onnx").write_bytes(with_external_data(folder / "data"))
    (folder / "w").write_bytes(bytes(X.nbytes))
    return results(ort.InferenceSession(folder / "m.onnx", naming_folder(ort, folder / "data")))


@scenario
def a_size_that_only_long_inputs_change(ort, folder):
    pooling = "y = MaxPool<kernel_shape = [1], strides = [512]>(x)"
    graph = f"g (float[1, 1, n] x) => (float[1, 1, frames] y) {{ {pooling} }}"
    return ports(ort.InferenceSession(model(graph)).get_outputs())


@scenario
def an_overridden_question_mark(ort, folder):
    proto, options = onnx.load_from_string(SCALE), ort.SessionOptions()
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "?"
    options.add_free_dimension_override_by_name("?", 2)
    return ports(ort.InferenceSession(proto.SerializeToString(), options).get_inputs())


@scenario
def a_value_of_bfloat16(ort, folder):
    bits = np.array([0x3F80, 0xC000], np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    session = ort.InferenceSession(model("g (bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }"))
    return session.run_with_ort_values(None, {"x": value})[0].numpy().tolist()


@scenario
def profiles(ort, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ort.InferenceSession(SCALE, options)
    for _ in range(3):
        results(session)
    name = session.end_profiling()
    events = json.loads(Path(name).read_text())
    nodes = [event for event in events if event["cat"] == "Node"]
    assert session.get_profiling_start_time_ns() > 0
    return (
        re.sub(r"\d", "0", Path(name).name),
        [sorted(nodes[0]), sum(event["name"] == "model_run" for event in events)],
        [(it["name"], it["args"]["op_name"], it["args"]["provider"]) for it in nodes],
        [session.end_profiling(), ort.InferenceSession(SCALE).end_profiling()],
    )


@scenario
def terminating_and_running_in_the_background(ort, folder):
    options, run, answers = ort.SessionOptions(), ort.RunOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, seen = ort.InferenceSession(SCALE, options), []
    for run.terminate in (True, False):
        session.run_async(["y"], {"x": X}, lambda *it: answers.put(it), "mine", run)
        outputs, data, error = answers.get(timeout=60)
        seen.append(([y.tolist() for y in outputs], data, "terminate" in error))
    run.terminate = True
    with pytest.raises(exceptions(ort).Fail, match="terminate"):
        session.run(None, {"x": X}, run)
    return seen


@scenario
def values(ort, folder):
    session, value = ort.InferenceSession(SCALE), ort.OrtValue.ortvalue_from_numpy(X.copy())
    (y,) = session.run_with_ort_values(None, {"x": value})
    zeros = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    zeros.update_inplace(X)
    made = session.create_ortvalue_from_shape_and_type([3], np.int64, "cpu")
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, onnx.TensorProto.INT32)
    assert ort.OrtValue.from_dlpack(value).data_ptr() == value.data_ptr()
    return (
        [it.numpy().tolist() for it in (y, zeros, bits)],
        [made.shape(), made.data_type(), made.element_type(), made.tensor_size_in_bytes()],
        [y.device_name(), y.has_value(), y.is_tensor(), y.is_sparse_tensor()],
        y.is_tensor_sequence(),
    )


@scenario
def bindings(ort, folder):
    session, y = ort.InferenceSession(SCALE), np.zeros_like(X)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(y))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return y.tolist(), binding.get_outputs()[0].numpy().tolist()


@scenario
def failures(ort, folder):
    (folder / "cut.onnx").write_bytes(SCALE[:-9])
    with pytest.raises(exceptions(ort).NoSuchFile):
        ort.InferenceSession(folder / "absent.onnx")
    with pytest.raises(exceptions(ort).InvalidProtobuf):
        ort.InferenceSession(folder / "cut.onnx")
    with pytest.raises(exceptions(ort).InvalidGraph) as raised:
        ort.InferenceSession(model("g (float[1] x) => (float[1] y) { y = Unheard(x) }"))
    assert not isinstance(raised.value, exceptions(ort).InvalidProtobuf)
    classes = inspect.getmembers(exceptions(ort), inspect.isclass)
    return [name for name, it in classes if issubclass(it, Exception) and name[0] != "_"]


@scenario
def the_module(ort, folder):
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(2)
    ort.set_default_logger_verbosity(0)
    ort.preload_dlls(cuda=False, cudnn=False)
    assert ort.get_version_string() == ort.version == ort.__version__
    assert ort.get_build_info() and ort.package_name == ort.__name__
    return ort.get_device(), ort.cuda_version, ort.has_collective_ops()


@pytest.mark.parametrize("function", SCENARIOS, ids=lambda it: it.__name__)
def test_it_works_as_in_onnx_runtime(function, tmp_path):
    folders = [tmp_path / "theirs", tmp_path / "ours"]
    for folder in folders:
        folder.mkdir()
    expected = function(onnxruntime, folders[0])
    assert function(tenon, folders[1]) == expected


def test_what_needs_a_gpu_or_the_network_in_onnx_runtime(capsys):
    target = tenon.OrtValue.ortvalue_from_numpy(np.zeros_like(X))
    tenon.copy_tensors([tenon.OrtValue.ortvalue_from_numpy(X)], [target])
    assert target.numpy().tolist() == X.tolist()
    tenon.enable_telemetry_events()
    tenon.print_debug_info()
    assert CPU in capsys.readouterr().out


def public_names(ort):
    session = ort.InferenceSession(SCALE)
    owners = [ort, session, session.io_binding(), session.get_inputs()[0], session.get_modelmeta()]
    owners += [ort.SessionOptions(), ort.RunOptions(), ort.OrtValue.ortvalue_from_numpy(X)]
    names = {(index, name) for index, it in enumerate(owners) for name in dir(it) if name[0] != "_"}
    # What its `__init__` imports for itself, and the tools that a test has imported from it.
    strays = {name for name, _ in inspect.getmembers(ort, inspect.ismodule)} - {"capi"}
    return names - {(0, name) for name in strays | {"import_capi_exception"}}


def test_each_public_name_is_tried_here_or_listed_as_absent():
    theirs, ours = public_names(onnxruntime), public_names(tenon)
    present, absent = ({name for _, name in names} for names in (theirs & ours, theirs - ours))
    tree = ast.parse(Path(__file__).read_text())
    tried = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert present - tried == set()

    section = MANUAL.read_text().split("## What is absent")[1].split("\n## ")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    matched = {
        pattern: {name for name in present | absent if fnmatchcase(name, pattern)}
        for pattern in re.findall(r"`([\w*]+)`", rows)
    }
    assert set().union(*matched.values()) == absent
    assert all(matched.values())


class LikeInsightface(tenon.InferenceSession):
    """It pickles only its path, and opens again when it is unpickled."""

    def __init__(self, model_path, **keywords):
        super().__init__(model_path, **keywords)
        self.model_path = model_path

    def __getstate__(self):
        return {"model_path": self.model_path}

    def __setstate__(self, values):
        self.__init__(values["model_path"], providers=[CPU])


def test_a_subclass_with_its_own_pickling(tmp_path):
    (tmp_path / "m.onnx").write_bytes(SCALE)
    session = pickle.loads(pickle.dumps(LikeInsightface(str(tmp_path / "m.onnx"))))
    assert session._providers == [CPU]
    session.set_providers(["DnnlExecutionProvider", CPU])
    assert session.get_backends() == ["dnnl", "cpu"]
    assert session._providers == ["DnnlExecutionProvider", CPU]
    assert results(session) == [(X * [-1, -2]).tolist()]


def test_a_pickled_session_keeps_what_its_options_did(tmp_path):
    options, w = naming_folder(tenon, tmp_path), np.full((2, 2), 3, np.float32)
    options.add_initializer("w", tenon.OrtValue.ortvalue_from_numpy(w))
    session = tenon.InferenceSession(with_external_data(tmp_path), options)
    w[:] = 0
    assert results(session) == results(pickle.loads(pickle.dumps(session))) == [(3 * X).tolist()]


def test_terminate_stops_a_run_from_another_thread():
    session = tenon.InferenceSession(
        b"""tenon 1 graph(x: f32[1], turns: i64[]) opset 17 {
          y = Loop(turns, _, x) body(turn: i64[], go: bool[], a: f32[1]) {
            b = Neg(a); return go, b }
          return y }"""
    )
    run = tenon.RunOptions()
    threading.Timer(0.1, setattr, [run, "terminate", True]).start()
    with pytest.raises(tenon.TenonError, match="terminate"):
        session.run(None, {"x": [1], "turns": 1 << 60}, run)
    assert copy.deepcopy(run).terminate
    assert session.run(None, {"x": [1], "turns": 3}, tenon.RunOptions())[0] == -1


def test_a_profile_that_is_not_ended_is_written_with_the_session(tmp_path):
    options = tenon.SessionOptions(enable_profiling=True, profile_file_prefix=f"{tmp_path}/p")
    results(tenon.InferenceSession(SCALE, options))
    gc.collect()
    (file,) = tmp_path.iterdir()
    assert "scale_kernel_time" in file.read_text()


def test_an_option_that_cannot_take_effect_raises(tmp_path):
    for key, value in [("ep.context_enable", "1"), ("session.save_model_format", "ORT")]:
        options = tenon.SessionOptions()
        options.add_session_config_entry(key, value)
        with pytest.raises(tenon.Unsupported, match=key):
            tenon.InferenceSession(SCALE, options)
    with pytest.raises(tenon.Unsupported, match="own format"):
        tenon.InferenceSession(SCALE, tenon.SessionOptions(optimized_model_filepath="m.ort"))
    for name, cause in [("w", r"is f32\[2\], so f32\[2, 2\]"), ("u", "no initialiser `u`")]:
        options = tenon.SessionOptions()
        options.add_initializer(name, X)
        with pytest.raises(tenon.InvalidArgument, match=cause):
            tenon.InferenceSession(SCALE, options)


def test_options_neither_replace_the_model_nor_leave_its_folder(tmp_path):
    contents = with_external_data(tmp_path)
    for name in ("m.onnx", "w"):
        options = tenon.SessionOptions(optimized_model_filepath=str(tmp_path / name))
        with pytest.raises(tenon.TenonError, match="input"):
            tenon.InferenceSession(tmp_path / "m.onnx", options)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/w").symlink_to(tmp_path / "w")
    with pytest.raises(tenon.InvalidModel, match="link out of"):
        tenon.InferenceSession(contents, naming_folder(tenon, tmp_path / "inner"))
