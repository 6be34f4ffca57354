"""An installed copy works from anywhere, with nothing of the build."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXPECTED = [f"step {step}: {4 * step}" for step in range(10)]


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("an installation")
    output_of("cmake", "--install", Path(shutil.which("h5stream")).parents[1], "--prefix", folder)
    return folder


def test_the_library_exports_only_its_api(prefix):
    symbols = [
        line.split()[-1]
        for line in output_of("nm", "-D", "--defined-only", prefix / "lib/libvol_stream.so").splitlines()
    ]
    header = (prefix / "include/H5VLstream.h").read_text()
    assert "H5Fbegin_step" in symbols
    assert [symbol for symbol in symbols if f" {symbol}(" not in header] == []


def test_the_command_the_plugin_and_the_package_use_one_library(prefix):
    code = """if True:
        import h5py, volstream
        with h5py.File("run.h5", "w") as f:
            for n in range(2):
                f[str(n)] = n
                f.flush()
        print([list(step) for step in volstream.follow("run.h5")])
        mapped = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}
        print(*(path for path in mapped if "libvol_stream.so" in path))
    """
    environment = os.environ | {"PYTHONPATH": str(next(prefix.glob("lib/python*/site-packages")))}
    steps, library = output_of(
        prefix / "bin/h5stream", "run", "--", sys.executable, "-c", code, env=environment
    ).splitlines()
    assert steps == "[['/0'], ['/1']]"
    assert Path(library) == (prefix / "lib/libvol_stream.so").resolve()


def test_programs_build_with_cmake_and_with_pkg_config(prefix, root):
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(user CXX)
        find_package(vol_stream REQUIRED)
        add_executable(subscriber "{root}/examples/c/subscriber.cpp")
        target_compile_features(subscriber PRIVATE cxx_std_20)
        target_link_libraries(subscriber vol_stream::vol_stream)
    """)
    output_of("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build")
    Path("prefix").symlink_to(prefix)
    environment = os.environ | {"PKG_CONFIG_PATH": "prefix/lib/pkgconfig"}
    flags = output_of("pkg-config", "--cflags", "--libs", "vol_stream", env=environment).split()
    flags += os.environ["LDFLAGS"].split()  # conda's linker finds its own C++ library only through these
    output_of(
        os.environ["CC"],
        root / "examples/c/writer.c",
        "-o",
        "writer",
        *flags,
        f"-Wl,-rpath,{prefix}/lib:{sys.prefix}/lib",
    )
    output_of("./writer")
    assert output_of("build/subscriber").splitlines() == EXPECTED
