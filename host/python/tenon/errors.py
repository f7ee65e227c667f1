"""The exceptions that Tenon raises."""

from typing import Any


class TenonError(RuntimeError):
    """Any failure. Its message names the file, node, input or plugin."""


class InvalidModel(TenonError):
    """The model cannot be read, or holds something that Tenon does not run."""


class NoSuchFile(InvalidModel):
    """The model's file does not exist."""


class InvalidProtobuf(InvalidModel):
    """The file is damaged, or holds no model."""


class Unsupported(TenonError, NotImplementedError):
    """An option of ONNX Runtime's asks for something that Tenon does not do."""


class InvalidArgument(TenonError, ValueError):
    """An input, an output's name or an option does not fit."""


class PluginError(TenonError):
    """A plugin is absent, cannot run here, or has failed."""


class PipelineError(TenonError):
    """A stage has failed. `report` holds what was measured until then."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report


class SlowPathWarning(UserWarning):
    """More than a tenth of a run's work was left to `reference`."""
