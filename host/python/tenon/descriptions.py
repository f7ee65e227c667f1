"""What a session says about its model."""

from dataclasses import dataclass
from typing import Self

from .arrays import ONNX_NAMES


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free size is its name, or `None`."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def _of(cls, name: str, dtype: str | None, shape: list[int | str | None] | None) -> Self:
        return cls(
            name, f"tensor({ONNX_NAMES[dtype] if dtype else 'undefined'})", list(shape or [])
        )


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    custom_metadata_map: dict[str, str]
    graph_name: str = ""
    graph_description: str = ""
