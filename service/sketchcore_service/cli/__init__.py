"""The command line. Only the module of the command that is asked for gets imported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from sketchcore import __version__
from sketchcore_service.cli.common import new_app, run

# Command -> (its module, which has `register(app)`; its line in the help).
COMMANDS = {
    "demo": ("demo", "See it all work on made-up data, in under a minute."),
    "spec": ("specs", "Make the spec that every site sketches with."),
    "summarize": ("specs", "Summarise a table, to agree on a spec without pooling rows."),
    "sketch": ("sketches", "Sketch a table in one pass."),
    "merge": ("sketches", "Add up sketches that share a spec."),
    "info": ("sketches", "Show what a sketch holds."),
    "decode": ("models", "Fit a model to a sketch."),
    "risk": ("models", "Estimate a model's loss from a sketch, or compute it from rows."),
    "predict": ("models", "Apply a model to every row of a table."),
    "coreset": ("models", "Export weighted points that stand in for the table."),
    "compare": ("comparing", "Say whether sketches differ, by how much, and where."),
    "serve": ("serving", "Run the HTTP service."),
    "push": ("pushing", "Send a sketch, or the sketch of a table, to a service."),
    "token": ("serving", "Make, list and revoke a service's tokens."),
    "store": ("serving", "Check a service's store."),
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"sketchcore {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """One pass turns a table into a small sketch; models, risks and drift come from the sketch."""


def _app(arguments: Sequence[str]) -> typer.Typer:
    app = new_app()
    app.callback()(_root)
    if arguments[0] in COMMANDS:
        import_module(f"{__name__}.{COMMANDS[arguments[0]][0]}").register(app)
    else:
        for name, (_, summary) in COMMANDS.items():
            app.command(name, short_help=summary)(lambda: None)
    return app


def invoke(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    given = [*arguments[arguments[:1] == ["--"] :]] or ["--help"]
    return run(lambda: _app(given)(given, prog_name="sketchcore", standalone_mode=False))


def main() -> None:
    """Run the command in `sys.argv`."""
    sys.exit(invoke(sys.argv[1:]))
