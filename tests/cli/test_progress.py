"""Progress bars, on a real terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

COMMAND = """
import time
from sketchcore_service.cli import console

def command():
    time.sleep(0.7)
    with console.progress_bar("Adding") as progress:
        progress(1, 4)
        time.sleep(0.7)
    print("result")
    console.warn("careful")
    print("[bold]" + "wide " * 30)
    console.confirm("Go ahead?")

console._QUIET_SECONDS = 0.1
console.run(command, str, "Working")
"""
WIDE = "[bold]" + " ".join(["wide"] * 30)
TERMINAL = {"TERM": "xterm", "COLUMNS": "80"}


def on_screen(written):
    """Return the lines that a terminal is left with."""
    lines = [""]
    for piece in re.split(r"(\x1b\[[?\d;]*\w|\n)", written.replace("\r", "")):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif not piece.startswith("\x1b"):
            lines[-1] += piece
    return [line.strip() for line in lines if line.strip()]


def test_slow_steps_show_on_a_terminal_and_leave_no_trace():
    ours, theirs = pty.openpty()
    written = b""
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen([sys.executable, "-c", COMMAND], env=os.environ | TERMINAL, **streams):
        os.close(theirs)
        with suppress(OSError):  # As Linux marks the end.
            while piece := os.read(ours, 4096):
                written += piece
                if written.endswith(b"[y/N]: "):
                    os.write(ours, b"y\n")
    os.close(ours)
    assert b"Working" in written
    assert re.search(rb"Adding.* 25%", written)
    assert on_screen(written.decode()) == ["result", "Warning: careful", WIDE, "Go ahead? [y/N]: y"]


def test_nothing_is_drawn_into_a_pipe():
    done = subprocess.run([sys.executable, "-c", COMMAND], input=b"y\n", capture_output=True)
    assert done.stdout.decode().split() == ["result", *WIDE.split()]
    assert done.stderr.strip() == b"Warning: careful\nGo ahead? [y/N]:"
