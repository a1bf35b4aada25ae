"""The command line. Only the module of the command that is asked for gets imported.

`JOBS` says which module holds each command. They share `arguments` (common arguments and their
checks), `flags` (options as flags), `help` and `console` (output, errors and the exit status).
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from sketchcore import __version__, sketching
from sketchcore.decoding import CoresetFolder, keeping_coresets
from sketchcore.errors import Option, SketchError
from sketchcore_service.cli.console import run
from sketchcore_service.cli.flags import flag_of, flags_of, new_app, spell_flag
from sketchcore_service.cli.help import PanelledCommand, PanelledGroup

# By job, each command's module, which has `register(app)`, and its line in the help.
JOBS = {
    "Start here": {
        "demo": ("demo", "See it all work on made-up data, in under a minute."),
    },
    "Make sketches": {
        "spec": ("sketches", "Make the spec that every site sketches with."),
        "summarize": ("sketches", "Summarise a table, to agree on a spec without pooling rows."),
        "sketch": ("sketches", "Sketch a table in one pass."),
        "merge": ("merging", "Add up sketches that share a spec."),
    },
    "Ask questions": {
        "info": ("sketches", "Show what a sketch holds."),
        "describe": ("questions", "Describe each column of a sketch's table."),
        "query": ("questions", "Answer a question in SQL from a sketch."),
        "coreset": ("models", "Export weighted points that stand in for the table."),
    },
    "Fit and use models": {
        "decode": ("models", "Fit a model to a sketch."),
        "risk": ("models", "Estimate a model's loss from a sketch, or compute it from rows."),
        "predict": ("models", "Apply a model to every row of a table."),
        "export": ("shipping", "Write a model as ONNX, or trees in LightGBM's format."),
        "model": ("shipping", "Keep models in a collection, which then serves their predictions."),
        "update": ("refining", "Make one more pass over rows, or take a site's part in rounds."),
        "refine": ("refining", "Bring a model to full-data quality with updates or rows."),
        "rounds": ("refining", "Show and steer a service's refinements."),
    },
    "Compare and monitor": {
        "compare": ("comparing", "Say whether sketches differ, by how much, and where."),
        "drift": ("monitors", "Check each window of a stream, and say why any alarms."),
        "monitor": ("monitors", "Keep monitors that a service evaluates as windows close."),
        "alarm": ("monitors", "List and acknowledge a service's alarms."),
    },
    "Use a service": {
        "collection": ("collections", "Create, list, show, change and delete collections."),
        "push": ("pushing", "Send a sketch, or the sketch of a table, to a service."),
        "contribution": ("collections", "List what a collection was sent, and take it back."),
    },
    "Run a service": {
        "serve": ("serving", "Run the HTTP service."),
        "token": ("serving", "Make, show, list and revoke a service's tokens."),
        "store": ("serving", "Check or copy a service's store."),
        "migrate": ("serving", "Bring an old store or pickle up to date."),
    },
}
MODULES = {name: module for job in JOBS.values() for name, (module, _) in job.items()}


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


def app_for(arguments: Sequence[str]) -> typer.Typer:
    app = new_app(cls=PanelledGroup)
    app.callback()(_root)
    if arguments[0] in MODULES:
        import_module(f"{__name__}.{MODULES[arguments[0]]}").register(app)
        for command in app.registered_commands:
            command.cls = PanelledCommand
    else:
        for job, commands in JOBS.items():
            for name, (_, summary) in commands.items():
                app.command(name, short_help=summary, rich_help_panel=job)(lambda: None)
    return app


def _spell(arguments: Sequence[str], option: Option) -> str:
    """Write advice as a flag of the running command, or else name a command that has the flag."""
    flags = flags_of(app_for(arguments), arguments)
    if any(word.partition("=")[0] == "--spec" for word in arguments):
        # A spec file has already fixed the flags that make a spec.
        fixed = map(flag_of, sketching.SpecOptions.model_fields)
        flags = {flag: flags[flag] for flag in flags.keys() - fixed}
    if spelled := spell_flag(option, flags):
        return spelled
    if option.name == "token":
        return "one"  # The message goes on to name the variable.
    for name in dict.fromkeys(
        ["spec", "sketch", "push", "decode", "compare", "predict", *MODULES, "collection set"]
    ):
        if spelled := spell_flag(option, flags_of(app_for(name.split()), name.split())):
            return f"{spelled} (a flag of `sketchcore {name}`)"
    return f"{option} (in Python or over HTTP)"


def _coreset_folder() -> CoresetFolder | None:
    """Return where commands keep coresets for one another, unless that is turned off."""
    megabytes = os.environ.get("SKETCHCORE_CACHE_MB") or "500"
    if not megabytes.isdecimal():
        raise SketchError("Set SKETCHCORE_CACHE_MB to a whole number, or to 0 for no cache.")
    root = os.environ.get("SKETCHCORE_CACHE") or platformdirs.user_cache_dir("sketchcore")
    return CoresetFolder(Path(root, "coresets"), int(megabytes) << 20) if int(megabytes) else None


def invoke(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    words = list(arguments[1:] if arguments[:1] == ["--"] else arguments) or ["--help"]

    def command() -> object:
        with keeping_coresets(_coreset_folder()):
            return app_for(words)(words, prog_name="sketchcore", standalone_mode=False)

    serves = words[0] in ("serve", "demo")
    return run(command, partial(_spell, words), None if serves else f"Running {words[0]}")


def main() -> None:
    """Run the command in `sys.argv`."""
    # Searching the imported modules for cycles, as they load and again at exit, finds none and
    # takes a fifth of a short command's time.
    gc.set_threshold(30_000)
    # The work has threads of its own, and those of BLAS would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = invoke(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
