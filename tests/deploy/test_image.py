"""The image's recipe, held against the wheels that it would install."""

import re
import struct
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
RECIPE = (ROOT / "deploy/Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = re.search(r'pip install .*"\.\[(.*)\]"', RECIPE)[1].split(",")
# The libraries of the Debian packages that python:3.11-slim has: libc6, and three that apt needs.
BASE = re.compile(
    r"ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv)\.so\.\d|libgcc_s\.so\.1|libstdc\+\+\.so\.6"
    r"|libz\.so\.1"
)
DEBIAN_PACKAGES = {"libgomp.so.1": "libgomp1", "libgomp.so.1.0.0": "libgomp1"}
# Numba falls back on another threading layer when this one does not load.
OPTIONAL = re.compile(r"tbbpool\.")


def installed_files():
    """Return the files of the project's dependencies and the image's extras, and of theirs."""
    optional = [line for extra in EXTRAS for line in PROJECT["optional-dependencies"][extra]]
    waiting = [Requirement(line) for line in (*PROJECT["dependencies"], *optional)]
    seen, files = set(), set()
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, *sorted(wanted.extras))) in seen:
            continue
        seen.add(key)
        wheel = metadata.distribution(wanted.name)
        files |= {Path(file.locate()) for file in wheel.files if ".so" in file.suffixes}
        waiting += [
            each
            for each in map(Requirement, wheel.requires or ())
            if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *key[1:]))
        ]
    return files


def needed_libraries(path):
    """Return the DT_NEEDED entries of a 64-bit, little-endian ELF file."""
    with path.open("rb") as file:

        def read(offset, size):
            file.seek(offset)
            return file.read(size)

        if read(0, 4) != b"\x7fELF":
            return []
        table, count = struct.unpack("<Q12xH", read(40, 22))
        sections = list(struct.iter_unpack("<4xI16xQQI20x", read(table, 64 * count)))
        return [
            read(sections[strings][1] + value, 256).partition(b"\0")[0].decode()
            for kind, offset, size, strings in sections
            if kind == 6  # SHT_DYNAMIC
            for tag, value in struct.iter_unpack("<qQ", read(offset, size))
            if tag == 1
        ]


def test_the_image_has_each_shared_library_that_its_wheels_need():
    files = installed_files()
    needed = {name for f in files if not OPTIONAL.match(f.name) for name in needed_libraries(f)}
    lacking = {name for name in needed - {file.name for file in files} if not BASE.fullmatch(name)}
    last_stage = RECIPE.rpartition("\nFROM ")[2]
    packages = re.search(r"apt-get install (.*)", last_stage)[1].split()
    assert last_stage.startswith("python:3.11-slim\n")
    assert {name for name in lacking if DEBIAN_PACKAGES.get(name) not in packages} == set()
    assert "libc.so.6" in needed or not needed  # Elsewhere than on Linux, no wheel is ELF.


def test_the_image_has_the_extra_of_each_format_that_can_be_read():
    assert set(EXTRAS) == PROJECT["optional-dependencies"].keys() - {"dev", "docs", "plots", "test"}
