"""What commands share: arguments, errors and output. Results go to stdout, all else to stderr."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sketchcore.errors import SketchError, SketchWarning
from sketchcore_service.cli.flags import comma_list, with_flags

if TYPE_CHECKING:
    from distributed import Client

__all__ = [
    "AsJson",
    "Data",
    "Scheduler",
    "client_of",
    "comma_list",
    "is_sketch_file",
    "new_app",
    "note",
    "progress_bar",
    "require_not_an_input",
    "require_writable",
    "run",
    "show_facts",
    "show_json",
    "show_lines",
    "show_table",
    "warn",
    "with_flags",
]

Data = Annotated[
    list[str],
    typer.Argument(metavar="DATA", help="Files, folders, globs, URLs, or - for standard input."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler; by default, threads do the work."),
]

_INTERRUPTED = 130
_KEYWORDS = {"extremes=False": "--no-extremes"} | {
    f'missing="{policy}"': f"--missing {policy}" for policy in ("skip", "fill", "error")
}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def new_app(**settings: Any) -> typer.Typer:
    """Return an application, or a group of commands, with plain help that loads quickly."""
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


def run(command: Callable[[], object]) -> int:
    """Run a command, turning any failure into one line and an exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SketchWarning)
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            status = command()
            sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except BrokenPipeError:  # Whoever read the output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("SKETCHCORE_DEBUG"):
            raise
        note(f"Error: {_describe(error)}")
        return int(getattr(error, "exit_code", 1))


def _describe(error: Exception) -> str:
    if isinstance(error, SketchError):
        return str(error)
    if hasattr(error, "format_message"):  # A usage error, whose class Typer does not export.
        path = getattr(getattr(error, "ctx", None), "command_path", "sketchcore")
        return f"{error.format_message()} See `{path} --help`."
    return f"{type(error).__name__}: {error}. Set SKETCHCORE_DEBUG=1 to see where."


def _one_line(text: str) -> str:
    """Names come from users' files, and must not move the cursor or start a line."""
    return _CONTROLS.sub(" ", text)


def note(message: str) -> None:
    """Print one line to standard error, with the library's keywords written as flags."""
    for keyword, flag in _KEYWORDS.items():
        message = message.replace(keyword, flag)
    print(_one_line(message), file=sys.stderr)


def warn(message: str) -> None:
    """Print a warning to standard error."""
    note(f"Warning: {message}")


def show_json(result: Any) -> None:
    """Print JSON values, among which may be pydantic models."""
    print(json.dumps(result, default=lambda model: model.model_dump(mode="json")))


def show_lines(lines: Iterable[str]) -> None:
    """Print lines of text that may hold names from users' files."""
    print("\n".join(map(_one_line, lines)))


def _cell(value: object) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "-"}[value]
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return f"{value:,}" if isinstance(value, int) else _one_line(str(value))


def show_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, with numbers to the right. Nothing is cut off or wrapped."""
    held = list(rows)
    numeric = [any(type(row[at]) in (int, float) for row in held) for at in range(len(header))]
    lines = [[_cell(value) for value in row] for row in (header, *held)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in cells).rstrip())


def show_facts(facts: dict[str, object]) -> None:
    """Print names and values, one a line, leaving out those that are None."""
    width = max(map(len, facts))
    for name, value in facts.items():
        if value is not None:
            print(f"{name:{width}}  {_cell(value)}")


@contextmanager
def progress_bar(action: str) -> Iterator[Callable[[int, int], None] | None]:
    """Give a `progress(done, total)` that draws on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(action, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def client_of(scheduler: str | None) -> Iterator[Client | None]:
    """Connect to a scheduler if one is named; otherwise each pass decides what it needs."""
    if scheduler is None:
        yield None
        return
    from sketchcore_workers import connect

    with connect(scheduler) as client:
        yield client


def require_writable(output: Path | None, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or that is an input."""
    if output is None:
        return
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise SketchError(f"Cannot write {output}. Name a file in a folder that exists.")
    require_not_an_input(output, inputs)


def require_not_an_input(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that would take an input's place."""
    if output.exists() and any(Path(given).exists() and output.samefile(given) for given in inputs):
        raise SketchError(f"{output} is an input, and would be lost. Choose another -o.")


def is_sketch_file(path: str) -> bool:
    """Return whether a path names a sketch rather than rows."""
    import zipfile

    if path.endswith(".sketch"):
        return True
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "zarr.json" in archive.namelist()
