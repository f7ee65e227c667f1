"""Runs, explains, checks, emits and compresses ONNX models.

`InferenceSession` and the names around it follow ONNX Runtime's, so a script changes only its
import: `import tenon as ort`.
"""

from . import _native, commands, installed
from .binding import IOBinding
from .commands import Verdict, emit, explain, verify
from .errors import (
    InvalidArgument,
    InvalidModel,
    PipelineError,
    PluginError,
    SlowPathWarning,
    TenonError,
)
from .options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_device,
    set_default_logger_severity,
)
from .pipelines import pipeline
from .providers import get_available_providers
from .session import InferenceSession, ModelMetadata, NodeArg
from .values import OrtValue

__version__ = _native.VERSION
__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "PipelineError",
    "PluginError",
    "RunOptions",
    "SessionOptions",
    "SlowPathWarning",
    "TenonError",
    "Verdict",
    "disable_telemetry_events",
    "emit",
    "explain",
    "get_available_providers",
    "get_device",
    "pipeline",
    "set_default_logger_severity",
    "verify",
]

_native.start(commands.PROGRAM, installed.FOLDERS)
