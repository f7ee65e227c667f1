"""Tenon's exceptions, and a few classes, under the names that ONNX Runtime has for them here."""

from .. import errors
from ..descriptions import ModelMetadata, NodeArg
from ..errors import InvalidArgument, InvalidProtobuf, NoSuchFile
from ..session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

Fail = RuntimeException = errors.TenonError
InvalidGraph = errors.InvalidModel
EPFail = EngineError = errors.PluginError
NotImplemented = errors.Unsupported


class _NeverRaised(errors.TenonError):
    """Stands for the failures that have no counterpart, so that a program can name them."""


DeviceReset = ModelLoadCanceled = ModelLoaded = ModelRequiresCompilation = _NeverRaised
NoModel = NotFound = _NeverRaised

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelMetadata",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotFound",
    "NotImplemented",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
]
