"""What a command prints. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

import typer

from sketchcore.errors import Option, SketchError, SketchWarning

if TYPE_CHECKING:
    from rich.progress import Progress

_INTERRUPTED = 130
_QUIET_SECONDS = 1.0
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def run(
    command: Callable[[], object], spell: Callable[[Option], str], action: str | None = None
) -> int:
    """Run a command, turning any failure into one line and an exit status.

    `spell` writes the options that errors and warnings advise. If the command is slow, a terminal
    shows `action` and each `progress_bar` within it.
    """

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        warn(message.spelled(spell) if isinstance(message, SketchWarning) else str(message))

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), progress_bar(action) if action else nullcontext():
            warnings.simplefilter("default", SketchWarning)
            warnings.showwarning = show_warning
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
        note(f"Error: {_describe(error, spell)}")
        return int(getattr(error, "exit_code", 1))


def _describe(error: Exception, spell: Callable[[Option], str]) -> str:
    if isinstance(error, SketchError):
        return error.spelled(spell)
    if hasattr(error, "format_message"):  # A usage error, whose class Typer does not export.
        path = getattr(getattr(error, "ctx", None), "command_path", "sketchcore")
        return f"{error.format_message()} See `{path} --help`."
    return f"{type(error).__name__}: {error}. Set SKETCHCORE_DEBUG=1 to see where."


def _one_line(text: str) -> str:
    """Names come from users' files, and must not move the cursor or start a line."""
    return _CONTROLS.sub(" ", text)


def note(message: str) -> None:
    """Print one line to standard error."""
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
    body = list(rows)
    numeric = [any(type(row[at]) in (int, float) for row in body) for at in range(len(header))]
    lines = [[_cell(value) for value in row] for row in (header, *body)]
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


@cache
def _bars() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        *(BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
        console=Console(stderr=True, soft_wrap=True, markup=False, highlight=False),
        transient=True,
        # Whatever is redirected reaches the terminal, so a pipe must be left alone.
        redirect_stdout=sys.stdout.isatty(),
    )


_pending: list[threading.Timer] = []


@contextmanager
def progress_bar(action: str) -> Iterator[Callable[[int, int], None]]:
    """Show a step on a terminal once it is slow, and give a `progress(done, total)` for it."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    bars = _bars()
    task = bars.add_task(_one_line(action), total=None)
    _pending.append(timer := threading.Timer(_QUIET_SECONDS, bars.start))
    timer.start()
    try:
        yield lambda done, total: bars.update(task, completed=done, total=total or None)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            _hide_bars()


def _hide_bars() -> None:
    while _pending:
        (timer := _pending.pop()).cancel()
        timer.join()
    if sys.stderr.isatty() and _bars().live.is_started:
        _bars().stop()


def confirm(question: str) -> None:
    """Ask on the terminal, where no bar may be drawn over the question, and stop at a no."""
    _hide_bars()
    typer.confirm(question, abort=True, err=True)
