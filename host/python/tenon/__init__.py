"""Runs, explains, checks, emits and compresses ONNX models.

`InferenceSession` and the names around it follow ONNX Runtime's, so a script changes only its
import: `import tenon as ort`.
"""

from . import _native, capi, commands, installed
from .binding import IOBinding
from .commands import Verdict, emit, explain, info, verify
from .descriptions import ModelMetadata, NodeArg
from .environment import (
    copy_tensors,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from .errors import (
    InvalidArgument,
    InvalidModel,
    InvalidProtobuf,
    NoSuchFile,
    PipelineError,
    PluginError,
    SlowPathWarning,
    TenonError,
    Unsupported,
)
from .pipelines import pipeline
from .providers import get_all_providers, get_available_providers
from .session import InferenceSession
from .session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .values import OrtValue

__version__ = version = _native.VERSION
package_name = "tenon"
cuda_version = ""
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "PipelineError",
    "PluginError",
    "RunOptions",
    "SessionOptions",
    "SlowPathWarning",
    "TenonError",
    "Unsupported",
    "Verdict",
    "capi",
    "copy_tensors",
    "cuda_version",
    "disable_telemetry_events",
    "emit",
    "enable_telemetry_events",
    "explain",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "info",
    "package_name",
    "pipeline",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "verify",
    "version",
]

_native.start(commands.PROGRAM, installed.FOLDERS)
