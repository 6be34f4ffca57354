"""The sources keep to docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()
# The rows of its table, from the lowest part up.
CALLS_HDF5 = {
    part: calls == "Yes"
    for part, calls in re.findall(r"^\| `src/(\w+)`.*\| (Yes|No) \|$", PAGE, re.MULTILINE)
}
PARTS = list(CALLS_HDF5)


def sources(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]*") if path.suffix != ".map"]
    assert paths
    return paths


def includes(path):
    return re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


def test_the_table_has_every_part():
    assert sorted(PARTS) == sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


@pytest.mark.parametrize("part", PARTS)
def test_a_part_includes_only_parts_above_it(part):
    below = tuple(f"{other}/" for other in PARTS[PARTS.index(part) + 1 :])
    for path in sources(f"src/{part}"):
        assert not [name for name in includes(path) if name.startswith((*below, "../"))], path


@pytest.mark.parametrize("part", [part for part in PARTS if not CALLS_HDF5[part]])
def test_a_part_that_does_not_call_hdf5_includes_nothing_that_does(part):
    with_hdf5 = ("hdf5", "H5", *(f"{other}/" for other in PARTS if CALLS_HDF5[other]))
    for path in sources(f"src/{part}"):
        assert not [name for name in includes(path) if name.startswith(with_hdf5)], path


def test_only_one_file_calls_mpi():
    paths = sources("src", "tools", "python/bindings")
    assert [path.name for path in paths if re.search(r"\bMPI_\w+\(", path.read_text())] == ["parallel.cpp"]


def test_the_files_that_the_page_names_exist():
    folders = "src", "include", "tools", "python", "tests", "cmake", "viewer/src"
    paths = [str(path) for folder in folders for path in (ROOT / folder).rglob("*")]
    names = re.findall(r"`([\w/]+\.(?:[ch]pp|[ch]|py|ts|cmake))`", PAGE)
    assert names
    assert not [name for name in names if not any(path.endswith(f"/{name}") for path in paths)]
