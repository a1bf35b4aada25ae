"""What a command prints. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import io
import json
import math
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO

import typer

from sketchcore.errors import Option, SketchError, SketchWarning

_INTERRUPTED = 130
_QUIET_SECONDS = 1.0
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def run(
    command: Callable[[], object], spell: Callable[[Option], str], action: str | None = None
) -> int:
    """Run a command, turning any failure into one line and an exit status.

    `spell` writes the options that errors and warnings advise. If the command is slow, a terminal
    shows `action` or the latest `progress_bar`.
    """

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        warn(message.spelled(spell) if isinstance(message, SketchWarning) else str(message))

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), _showing_progress(action):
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


@dataclass(eq=False)
class _Step:
    action: str
    done: int = 0
    total: int = 0
    began: float = field(default_factory=time.monotonic)

    def update(self, done: int, total: int) -> None:
        self.done, self.total = done, total

    def __str__(self) -> str:
        elapsed = f"{time.monotonic() - self.began:.0f} s"
        if not self.total:
            return f"{self.action}... {elapsed}"
        share = self.done / self.total
        return f"{self.action} [{'#' * int(20 * share):20}] {share:.0%}, {elapsed}"


_steps: list[_Step] = []


@contextmanager
def progress_bar(action: str) -> Iterator[Callable[[int, int], None]]:
    """Name a step that may be slow, and give a `progress(done, total)` for it to call."""
    _steps.append(step := _Step(action))
    try:
        yield step.update
    finally:
        _steps.remove(step)


class _StatusLine:
    """The latest step, drawn on a terminal that has been quiet, and wiped before other output."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._lock = terminal, threading.RLock()
        self._drawn, self._due = 0, time.monotonic() + _QUIET_SECONDS

    def draw_until(self, stop: threading.Event) -> None:
        with suppress(OSError):  # The terminal may go away.
            while not stop.wait(0.2):
                with self._lock:
                    if time.monotonic() >= self._due:
                        width = os.get_terminal_size(self._terminal.fileno()).columns or 80
                        self._draw("".join(map(str, _steps[-1:]))[: width - 1])
            with self._lock:
                self._draw("")

    def write(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self._draw("")
            # An unfinished line may be a question, which must stay in view.
            if text:
                self._due = time.monotonic() + (_QUIET_SECONDS if text[-1] == "\n" else math.inf)
            return stream.write(text)

    def _draw(self, text: str) -> None:
        if text or self._drawn:
            self._terminal.write(f"\r{text:{self._drawn}}\r")
            self._terminal.flush()
            self._drawn = len(text)


class _SharedStream:
    """A stream on the terminal that the status line is on."""

    def __init__(self, stream: TextIO, line: _StatusLine) -> None:
        self._stream, self.write = stream, partial(line.write, stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _showing_progress(action: str | None) -> Iterator[None]:
    """Show `action`, or any step within it, whenever a terminal would otherwise stay silent."""
    streams = sys.stdout, sys.stderr
    if not sys.stderr.isatty():
        yield
        return
    line, stop = _StatusLine(sys.stderr), threading.Event()
    drawer = threading.Thread(target=line.draw_until, args=(stop,), daemon=True)
    shared: list[Any] = [_SharedStream(each, line) if each.isatty() else each for each in streams]
    sys.stdout, sys.stderr = shared
    drawer.start()
    try:
        with progress_bar(action) if action else nullcontext():
            yield
    finally:
        stop.set()
        drawer.join()
        sys.stdout, sys.stderr = streams
