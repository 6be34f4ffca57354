"""Programs whose HDF5 is not the one that the connector was built with."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

RUN = ["h5stream", "run", "--"]
STOPPED = 125
NEWER, OLD = (Path(sys.prefix, "envs", f"hdf5-{version}") for version in ("1.12.2", "1.10.6"))
OURS = Path(sys.prefix, "lib/libhdf5.so").resolve()
PLUGINS = Path(shutil.which("h5stream")).parents[1] / "lib/vol-stream"

# Loads an HDF5 long after it has started, as Python does, and creates a file.
LOAD_LATE = """
    import ctypes, sys
    hdf5, default = ctypes.CDLL(sys.argv[1]), ctypes.c_int64(0)
    hdf5.H5Fcreate(b"out.h5", 2, default, default)
    sys.stdin.read()
"""


def run(command, **environment):
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return subprocess.run(command, env=os.environ | environment, **options)


def assert_stopped(status, errors, theirs):
    assert status == STOPPED, errors
    assert f"has been stopped. It uses HDF5 {theirs}" in errors
    assert f"built for HDF5 {h5py.version.hdf5_version}" in errors
    assert "never loaded" not in errors
    assert not Path("out.h5").exists()


def test_another_soname_is_stopped_before_it_writes():
    command = [NEWER / "bin/h5mkgrp", "out.h5", "group"]
    by_hand = run(command, HDF5_VOL_CONNECTOR="vol-stream", HDF5_PLUGIN_PATH=str(PLUGINS))
    for result in run([*RUN, *command]), by_hand:
        assert_stopped(result.returncode, result.stderr, f"1.12.2 in '{NEWER}/")


def test_one_that_is_loaded_later_is_stopped(python):
    process = python(LOAD_LATE, NEWER / "lib/libhdf5.so", prefix=RUN, stderr=subprocess.PIPE)
    errors = process.communicate()[1]
    assert_stopped(process.returncode, errors, f"1.12.2 in '{NEWER}/")


def copy_of_ours(name):
    """As auditwheel vendors a library: its soname becomes its new name."""
    soname = ".".join(OURS.name.split(".")[:3]).encode()
    name = name or soname.decode()
    Path(name).write_bytes(
        OURS.read_bytes().replace(soname + b"\0", name.encode().ljust(len(soname) + 1, b"\0"))
    )
    Path("libs").symlink_to(OURS.parent)
    return Path(name).resolve(), os.environ | {"LD_LIBRARY_PATH": "libs"}


def test_the_same_version_under_a_mangled_name_is_stopped(python):
    library, environment = copy_of_ours("libhdf5-ab.so")
    process = python(LOAD_LATE, library, prefix=RUN, stderr=subprocess.PIPE, env=environment)
    errors = process.communicate()[1]
    assert_stopped(process.returncode, errors, f"{h5py.version.hdf5_version} in '{library}'")


def test_the_same_soname_in_another_folder_works(python):
    library, environment = copy_of_ours(None)
    process = python(LOAD_LATE, library, prefix=RUN, stderr=subprocess.PIPE, env=environment)
    assert process.communicate() == ("", "")
    assert process.returncode == 0
    h5py.File("out.h5").close()


def test_one_that_is_linked_statically_is_stopped():
    Path("main.c").write_text("""
        #include <hdf5.h>
        int main(void) { return H5Fclose(H5Fcreate("out.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)); }
    """)
    libraries = [NEWER / "lib/libhdf5.a", f"-L{NEWER}/lib", f"-Wl,-rpath,{NEWER}/lib,--allow-shlib-undefined"]
    libraries += ["-lcurl", "-lcrypto", "-lsz", "-l:libz.so.1", "-lpthread", "-ldl", "-lm"]
    subprocess.run([os.environ["CC"], "main.c", f"-I{NEWER}/include", *libraries], check=True)
    result = run([*RUN, "./a.out"])
    assert_stopped(result.returncode, result.stderr, "1.12.2, linked into it statically")
    assert run(["./a.out"]).returncode == 0


def test_a_connector_that_cannot_be_loaded_is_explained():
    shutil.copytree(PLUGINS, "lib/vol-stream")
    Path("lib/libvol_stream.so.0").write_text("not a library" * 10)
    environment = {"HDF5_VOL_CONNECTOR": "vol-stream", "HDF5_PLUGIN_PATH": "lib/vol-stream"}
    result = run(["h5mkgrp", "out.h5", "group"], **environment)
    assert_stopped(result.returncode, result.stderr, h5py.version.hdf5_version)
    assert "libvol_stream.so.0: invalid ELF header" in result.stderr


def test_one_with_no_connectors_is_reported_while_it_runs(python):
    prefix = [*RUN, "sh", "-c", '"$@"; exit', "a script"]
    process = python(LOAD_LATE, OLD / "lib/libhdf5.so", prefix=prefix, stderr=subprocess.PIPE)
    warning = process.stderr.readline()
    assert f"is running WITHOUT steps or crash safety. It uses HDF5 1.10.6 in '{OLD}/" in warning
    assert process.communicate() == ("", "")
    assert process.returncode == 0


def test_a_program_that_ends_without_the_connector_is_reported():
    for command in [OLD / "bin/h5mkgrp"], ["env", "-u", "HDF5_VOL_CONNECTOR", "h5mkgrp"]:
        result = run([*RUN, *command, "out.h5", "group"])
        Path("out.h5").unlink()
        assert result.returncode == 0
        assert "steps or crash safety" in result.stderr


@pytest.mark.parametrize(("prefix", "variables"), [(NEWER, {}), (OLD, {"HDF5_VOL_CONNECTOR": "vol-stream"})])
def test_another_hdf5_that_looks_for_a_filter_passes_the_plugin_by(prefix, variables):
    with h5py.File("in.h5", "w", libver=("earliest", "v110")) as f:
        f.create_dataset("d", data=[7] * 4096, compression="lzf")
    command = [prefix / "bin/h5dump", "--enable-error-stack", "in.h5"]
    Path("empty").mkdir()
    expected = run(command, HDF5_PLUGIN_PATH="empty")
    result = run(command, HDF5_PLUGIN_PATH=str(PLUGINS), **variables)
    assert "'lzf' is not registered" in expected.stderr
    assert (result.returncode, result.stdout) == (expected.returncode, expected.stdout)
    assert "'lzf' is not registered" in result.stderr
