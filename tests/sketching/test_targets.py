"""The kernel in fresh processes: on other instruction sets, and with or without its cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

import sketchcore

TARGETS = {"generic": {"NUMBA_CPU_NAME": "generic"}, "host": {}}
if {"+avx2", "+fma", "+avx512f"} <= set(get_host_cpu_features().split(",")):
    TARGETS["avx2"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}

SKETCH_THREE_LAYOUTS = """
import numpy as np, sketchcore as sc
from sketchcore.sketching.kernel.loops import add_rows
rows = np.random.default_rng(0).normal(size=(50, 3))
spec = sc.Spec.from_data(rows, size=8)
frozen = np.frombuffer(rows.tobytes()).reshape(50, 3)
count = sum(sc.sketch(view, spec) for view in (rows[::2], np.asfortranarray(rows), frozen)).count
print(count, len(add_rows.signatures), sum(add_rows.stats.cache_hits.values()), sc.__file__)
"""


def python(*arguments, cwd=None, **settings):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=inherited | {name: str(value) for name, value in settings.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("target", TARGETS)
def test_each_instruction_set_gives_the_reference_sums_within_bounds(target, tmp_path):
    tests = Path(__file__).with_name("test_kernel.py")
    settings = {"NUMBA_BOUNDSCHECK": 1, "NUMBA_CACHE_DIR": tmp_path, **TARGETS[target]}
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests, **settings)


def test_one_compilation_serves_every_layout_and_the_next_process(tmp_path):
    runs = [python("-c", SKETCH_THREE_LAYOUTS, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    assert [run.split()[:3] for run in runs] == [["125", "1", "0"], ["125", "1", "1"]]


def test_an_installation_with_nowhere_to_cache_still_sketches(tmp_path):
    package = tmp_path / "sketchcore"
    shutil.copytree(
        Path(sketchcore.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the folder's place stops even root, whom permissions would not.
    blocked = package / "sketching" / "kernel" / "__pycache__"
    blocked.touch()
    found = python("-c", SKETCH_THREE_LAYOUTS, cwd=tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked)
    assert found.startswith("125 1 0") and str(package) in found
    assert not list(tmp_path.rglob("*.nbi"))
