"""Opens sessions of stock ONNX Runtime on Tenon's provider, and says who runs their nodes."""

import functools
import os

import onnx
import onnxruntime as ort

NAME = "TenonExecutionProvider"


@functools.cache
def library():
    if path := os.environ.get("TENON_TEST_PROVIDER"):
        return path
    import tenon.provider

    return tenon.provider.get_library_path()


@functools.cache
def devices():
    ort.register_execution_provider_library("tenon", library())
    return [device for device in ort.get_ep_devices() if device.ep_name == NAME]


def source(model):
    """A model in ONNX's text form, or a file, as ONNX Runtime takes it."""
    model = onnx.parser.parse_model(model) if isinstance(model, str) else model
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def on_tenon(model, options=None, **provider_options):
    options = options or ort.SessionOptions()
    options.add_provider_for_devices(devices(), {k: str(it) for k, it in provider_options.items()})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Python would otherwise answer a failure by trying again without the provider.
    return ort.InferenceSession(source(model), options, enable_fallback=False)


def alone(model):
    return ort.InferenceSession(source(model), providers=["CPUExecutionProvider"])


def split(session):
    """The operators of each of Tenon's subgraphs, and those that are left to ONNX Runtime."""
    taken, left = [], []
    for part in session.get_provider_graph_assignment_info():
        operators = sorted(node.op_type for node in part.get_nodes())
        taken.append(operators) if part.ep_name == NAME else left.extend(operators)
    return taken, sorted(left)
