"""What a model is read from: our own JSON, or the trees of LightGBM or XGBoost."""

from __future__ import annotations

from typing import Any

from sketchcore.errors import TaskError
from sketchcore.files import PathLike, read_file
from sketchcore.records import parse_json, require_version
from sketchcore.tasks.trees.dumps import dump_of, is_dump, read_dump

VERSION = 3


def model_fields(content: object, name: str) -> dict[str, Any]:
    """Return the fields of the model that parsed JSON, a dump or a Booster stands for."""
    if is_dump(content := dump_of(content)):
        content = read_dump(content, name)
    if not isinstance(content, dict) or "task" not in content:
        raise TaskError(f'{name} has no "task", so it is not a model. Check the file.')
    try:
        require_version(content, VERSION)
    except ValueError as error:
        raise TaskError(f"{name} cannot be read: {error}.") from None
    return content


def read_json(path: PathLike) -> Any:
    """Parse a model's file, or say what it is instead."""
    content = read_file(path, TaskError)
    if content.startswith((b"tree\nversion=", b"{L\0")):
        raise TaskError(
            f"{path} is a model of trees, but not in JSON. Write LightGBM's with "
            'json.dump(booster.dump_model(), file), or XGBoost\'s with save_model("m.json").'
        )
    if b"{" not in content.lstrip()[:8]:
        raise TaskError(
            f"{path} is not a model. Give the JSON file that `decode` writes from a sketch; "
            "on the command line, it comes after the rows."
        )
    return parse_json(content, TaskError, str(path))
