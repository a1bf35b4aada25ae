"""The formats to which a model is exported."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sketchcore.errors import TaskError
from sketchcore.files import PathLike

if TYPE_CHECKING:
    from sketchcore.tasks import Model

ExportFormat = Literal["onnx", "lightgbm"]
SUFFIXES: dict[ExportFormat, str] = {"onnx": ".onnx", "lightgbm": ".txt"}


def format_of(path: PathLike) -> ExportFormat:
    for format, suffix in SUFFIXES.items():
        if Path(path).suffix.lower() == suffix:
            return format
    raise TaskError(
        f"Cannot tell the format of {path}. End its name in .onnx, or in .txt for LightGBM's."
    )


def exported(model: Model, format: ExportFormat) -> bytes:
    """Return the content of a model's file in another format."""
    if format == "lightgbm":
        from sketchcore.export.lightgbm_text import lightgbm_text

        return lightgbm_text(model).encode()
    from sketchcore.export.onnx_models import onnx_model

    return onnx_model(model)
