"""The status line, on a real terminal."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

COMMAND = """
import sys, time
from sketchcore_service.cli import console

def command():
    time.sleep(0.7)
    with console.progress_bar("Adding") as progress:
        progress(1, 4)
        time.sleep(0.7)
    print("result")
    console.warn("careful")
    print("Go ahead?", end="", file=sys.stderr)
    time.sleep(0.7)
    print(file=sys.stderr)
    time.sleep(0.7)

console._QUIET_SECONDS = 0.1
console.run(command, str, "Working")
"""


def on_screen(written):
    """Return the lines that a terminal is left with."""
    lines = []
    for line in written.split("\r\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return lines


def test_slow_steps_show_on_a_terminal_and_leave_no_trace():
    ours, theirs = pty.openpty()
    written = b""
    with subprocess.Popen([sys.executable, "-c", COMMAND], stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):  # As Linux marks the end.
            while piece := os.read(ours, 4096):
                written += piece
    os.close(ours)
    assert b"Working... " in written
    assert b"Adding [#####               ] 25%" in written
    assert on_screen(written.decode()) == ["result", "Warning: careful", "Go ahead?", ""]


def test_nothing_is_drawn_into_a_pipe():
    done = subprocess.run([sys.executable, "-c", COMMAND], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"result\n", b"Warning: careful\nGo ahead?\n")
