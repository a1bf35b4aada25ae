"""The speed of the whole product, with each target as a ratio to a peer or the released version.

    python -m benchmarks.end_to_end DATA_FOLDER --released CHECKOUT [--only PARTS] [--scale SHARE]

CHECKOUT is a folder that holds the released source. Each module here lists its `PARTS`, which print
their figures and say which targets they met. `benchmarks.accuracy` and `benchmarks.crosstabs`
measure the accuracy.
"""

from __future__ import annotations

import argparse
import os
import pkgutil
import sys
import warnings
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import sketchcore as sc
from benchmarks.end_to_end.bench import Bench, Side
from benchmarks.scale_files import Files

HERE = Path(__file__).resolve().parent
PARTS = {
    part.__name__: part
    for module in pkgutil.iter_modules([str(HERE)])
    if not module.name.startswith("_")
    for part in getattr(import_module(f"{__package__}.{module.name}"), "PARTS", ())
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tables")
    parser.add_argument("--released", required=True, metavar="CHECKOUT", type=Path)
    parser.add_argument("--only", default=",".join(PARTS), type=lambda text: text.split(","))
    parser.add_argument("--scale", type=float, default=1, help="a share of the large files' rows")
    parser.add_argument("--scratch", type=Path, help="a folder that keeps the large files")
    parser.add_argument("--avx2", action="store_true", help="hold Numba and OpenBLAS to AVX2")
    given = parser.parse_args()
    if unknown := set(given.only) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    warnings.simplefilter("ignore", sc.SketchWarning)
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        del os.environ[name]
    # As in an ordinary installation, modules are compiled once and not at every import.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.pop("OPENBLAS_CORETYPE", None)
    if given.avx2:
        os.environ.update(
            OPENBLAS_CORETYPE="Haswell",
            NUMBA_CPU_NAME="haswell",
            NUMBA_CPU_FEATURES="+avx2,+fma,+avx,+sse4.2,+bmi2",
        )
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        bench = Bench(
            Side.of(HERE.parents[1], folder / "ours"),
            Side.of(given.released.resolve(), folder / "released"),
            Files(given.data.resolve(), (given.scratch or folder).resolve(), given.scale),
        )
        met = [each for name in given.only for each in PARTS[name](bench)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
