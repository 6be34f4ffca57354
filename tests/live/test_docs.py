"""The code in the README and the manual. A page's blocks run in order, in one folder, as a reader's would."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- checked by: make (\S+) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These need MPI, and `make test-mpi` runs them.
OWN_TESTS = {"mpi.md"}


def blocks(page):
    """The language and text of each to run. A make target checks those that build vol-stream."""
    return [
        (kind, text)
        for target, kind, text in BLOCK.findall(page.read_text())
        if kind != "text" and not target
    ]


def page_case(page):
    needs_lammps = any(" lmp " in text for _, text in blocks(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.hdf5_2] * needs_lammps)


@pytest.fixture
def shell():
    """Runs a script. What that leaves in the background is stopped when the test ends."""
    started = []

    def run(script, environment):
        options = {"env": environment, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(subprocess.Popen(["sh", "-e", "-c", script], **options))
        if "h5stream view" in script:
            assert any(line.startswith("http://127.0.0.1:") for line in started[-1].stdout)
        assert started[-1].wait() == 0

    yield run
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", [page_case(p) for p in PAGES if blocks(p) and p.name not in OWN_TESTS])
def test_the_code_on_a_page_runs_from_top_to_bottom(page, shell, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("DISPLAY")}
    shutil.copytree(ROOT / "examples", "examples")
    if page.name == "c.md":
        environment |= as_installed(tmp_path / "prefix")
    python = []
    for kind, text in blocks(page):
        assert kind in ("python", "sh", "cmake"), f"nothing runs a block of {kind!r}"
        if kind == "python":
            python.append(text)
            continue
        run_python(python)
        if kind == "cmake":
            Path("CMakeLists.txt").write_text(text)
        else:
            shell(text, environment)
    run_python(python)


def run_python(texts):
    """Blocks that follow one another are one program."""
    if texts:
        command = [sys.executable, "-W", "error", "-c", "\n".join(texts)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    texts.clear()


def as_installed(prefix):
    """The variables of a user who has installed vol-stream and a compiler."""
    build = Path(shutil.which("h5stream")).parents[1]
    subprocess.run(["cmake", "--install", build, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
    (prefix / "bin/cc").write_text('#!/bin/sh\nexec "$CC" "$@" $LDFLAGS\n')
    (prefix / "bin/cc").chmod(0o755)
    return {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "CMAKE_PREFIX_PATH": f"{prefix}:{sys.prefix}",
        "CMAKE_GENERATOR": "Ninja",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_lead_somewhere(page):
    text = page.read_text()
    for target in re.findall(r"(?:^|`|by: )make ([a-z][\w.-]*)(?=[` \n])(?! [a-z])", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
