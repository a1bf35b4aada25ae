import json

import pytest

from sketchcore_service.cli import invoke


class Shell:
    """Runs commands in this process, in a folder of the test's own."""

    def __init__(self, capsys):
        self._capsys = capsys

    def _run(self, line, extra):
        status = invoke([*line.split(), *map(str, extra)])
        self.out, self.err = self._capsys.readouterr()
        return status

    def __call__(self, line, *extra):
        assert self._run(line, extra) == 0, self.err
        return self.out

    def json(self, line, *extra):
        return json.loads(self(line, *extra, "--json"))

    def refusal(self, line, *extra):
        """Return the message of a command that fails deliberately, with one line."""
        assert self._run(line, extra) != 0
        errors = [each for each in self.err.splitlines() if each.startswith("Error: ")]
        assert errors == self.err.splitlines()[-1:]
        assert not self.out
        assert "SKETCHCORE_DEBUG" not in self.err
        return errors[0]


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
