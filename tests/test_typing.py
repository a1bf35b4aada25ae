"""The shipped types describe what a user's program really gets."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
INFERRED = """
from typing import assert_type

model = sc.decode(both, "kmeans", k=3)
assert_type(model, sc.KMeansModel)
assert_type(sc.sweep(both, "pca", range(1, 3)), list[sc.PcaModel])
model.risk.lowest  # type: ignore[union-attr]
"""


def test_strict_mypy_accepts_the_readmes_program(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    program = tmp_path / "program.py"
    program.write_text("\n".join([*blocks, INFERRED]), "utf-8")
    # The project's settings are strict, and excuse only libraries that ship no types.
    command = [sys.executable, "-m", "mypy", "--strict", str(program)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
