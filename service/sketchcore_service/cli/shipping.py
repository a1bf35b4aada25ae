"""Commands that export a model, or keep it in a collection."""

from pathlib import Path
from typing import Annotated

import typer

from sketchcore.export import format_of
from sketchcore_service.cli.arguments import AsJson, require_writable
from sketchcore_service.cli.console import note, show_json, show_table
from sketchcore_service.cli.flags import new_app
from sketchcore_service.cli.models import ModelFile
from sketchcore_service.cli.remote import CollectionUrl, Token, connected, load_model

ModelName = Annotated[str, typer.Argument(metavar="NAME", help="The model's name.")]


def register(app: typer.Typer) -> None:
    app.command()(export)
    models = new_app(help="Keep models in a collection, which then serves their predictions.")
    models.command("save")(save_model)
    models.command("list")(list_models)
    models.command("get")(get_model)
    models.command("delete")(delete_model)
    app.add_typer(models, name="model")


def export(
    model: ModelFile,
    output: Annotated[
        Path, typer.Option("-o", "--output", help="NAME.onnx, or NAME.txt for LightGBM's format.")
    ],
) -> None:
    """Write a model for a program that has no sketchcore. It takes the table's own columns."""
    format_of(output)
    require_writable(output, [model])
    load_model(model).export(output)
    note(f"Wrote {output}.")


def save_model(url: CollectionUrl, name: ModelName, model: ModelFile, token: Token = None) -> None:
    """Keep a model under a name, in place of any that has it."""
    loaded = load_model(model)
    with connected(url, token) as collection:
        collection.save_model(name, loaded)
    note(f'Stored the {loaded.task} model "{name}". Its URL is the collection\'s and /models/NAME.')


def list_models(url: CollectionUrl, token: Token = None, as_json: AsJson = False) -> None:
    """List a collection's stored models."""
    with connected(url, token) as collection:
        models = collection.models()
    if as_json:
        show_json(models)
        return
    rows = ([m.name, m.task, f"{m.saved:%Y-%m-%d %H:%M}", ", ".join(m.columns)] for m in models)
    show_table(["name", "task", "saved (UTC)", "columns"], rows)


def get_model(
    url: CollectionUrl,
    name: ModelName,
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
    token: Token = None,
) -> None:
    """Write a stored model to a file."""
    with connected(url, token) as collection:
        collection.model(name).save(output)
    note(f"Wrote {output}.")


def delete_model(url: CollectionUrl, name: ModelName, token: Token = None) -> None:
    """Delete a stored model that no monitor names."""
    with connected(url, token) as collection:
        collection.delete_model(name)
    note(f'Deleted the model "{name}".')
