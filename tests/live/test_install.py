"""An installed copy works from anywhere, with nothing of the build.

INSTALL_ROUTES says how it is installed. `make test-pip` and `make test-packages` set it.
"""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXPECTED = [f"step {step}: {4 * step}" for step in range(10)]


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_folder():
    return Path(shutil.which("h5stream")).parents[1]


@dataclass
class Installation:
    prefix: Path  # has bin/h5stream, include/ and lib/
    command: Path
    python: Path
    python_path: str = ""

    @property
    def environment(self):
        """As a user has it who has not activated anything."""
        variables = {"PATH": "/usr/bin:/bin", "XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"]}
        return variables | {"PYTHONPATH": self.python_path}

    def output_of(self, *command):
        return output_of(*command, env=self.environment)


def with_pip(folder, *arguments):
    """Nothing is fetched: the environment has what the build needs."""
    python = folder / "bin/python"
    options = ["--no-build-isolation", "--no-index", "--no-deps", "--no-cache-dir", "--ignore-installed"]
    output_of(python, "-m", "pip", "install", *options, *arguments, env=os.environ | {"PYTHONPATH": ""})
    package = next(folder.glob("lib/python3.*/site-packages/volstream")).resolve()
    return Installation(package, folder / "bin/h5stream", python)


def venv(folder):
    output_of(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder)
    return folder


def conda_environment(folder, *arguments):
    channel = ["--override-channels", "--channel", "conda-forge"]
    output_of(os.environ["CONDA"], "create", "--yes", "--quiet", "--prefix", folder, *arguments, *channel)
    return folder


def by_cmake(folder):
    prefix = folder / "an installation"
    output_of("cmake", "--install", build_folder(), "--prefix", prefix)
    packages = next(prefix.glob("lib/python*/site-packages"))
    return Installation(prefix, prefix / "bin/h5stream", Path(sys.executable), str(packages))


def by_pip(folder):
    """In the build folder, so that it compiles nothing again. That gets its own settings back afterwards."""
    build = build_folder()
    cache = (build / "CMakeCache.txt").read_bytes()
    try:
        return with_pip(venv(folder), ROOT, f"-Cbuild-dir={build}", "-Cbuild.targets=h5stream;_core")
    finally:
        (build / "CMakeCache.txt").write_bytes(cache)
        (build / ".skbuild-info.json").unlink(missing_ok=True)
        shutil.rmtree(build / ".cmake", ignore_errors=True)  # pip's questions to CMake
        output_of("cmake", build)


def by_git(folder):
    return with_pip(venv(folder), f"git+{ROOT.as_uri()}")


def by_wheel(folder):
    """The wheel that was built from the source package, in an environment other than it was built in."""
    pins = (ROOT / "environment/build.txt").read_text().splitlines()
    wanted = [pin for pin in pins if re.match("(hdf5|libfabric|numpy|openssl|pip|python|zlib-ng)=", pin)]
    (wheel,) = Path(os.environ["DIST"]).glob("volstream-*.whl")
    return with_pip(conda_environment(folder / "env", *wanted, "h5py"), wheel)


def by_conda(folder):
    channel = Path(os.environ["DIST"], "conda").as_uri()
    prefix = conda_environment(folder / "env", "vol-stream", "h5py", "--channel", channel)
    return Installation(prefix, prefix / "bin/h5stream", prefix / "bin/python")


ROUTES = {"cmake": by_cmake, "pip": by_pip, "git": by_git, "wheel": by_wheel, "conda": by_conda}


@pytest.fixture(scope="module", params=os.environ.get("INSTALL_ROUTES", "cmake").split(","))
def installed(request, tmp_path_factory):
    return ROUTES[request.param](tmp_path_factory.mktemp(request.param))


def test_the_library_exports_only_its_api(installed):
    table = output_of("nm", "-D", "--defined-only", installed.prefix / "lib/libvol_stream.so")
    symbols = [line.split()[-1] for line in table.splitlines()]
    header = (installed.prefix / "include/H5VLstream.h").read_text()
    assert "H5Fbegin_step" in symbols
    assert [symbol for symbol in symbols if f" {symbol}(" not in header] == []


def test_no_run_path_leads_to_a_build_folder(installed):
    patterns = [
        "bin/h5stream",
        "lib/libvol_stream*.so",
        "lib/vol-stream/*.so",
        "**/volstream/_core*.so",
        "_core*.so",
    ]
    binaries = [path for pattern in patterns for path in installed.prefix.glob(pattern)]
    assert len(binaries) >= 6
    for binary in binaries:
        for run_path in re.findall(r"Library r\w+: \[(.*)\]", output_of("readelf", "-d", binary)):
            others = {folder for folder in run_path.split(":") if not folder.startswith("$ORIGIN")}
            assert {Path(folder).resolve() for folder in others} <= {Path(sys.prefix, "lib").resolve()}, (
                binary
            )


def test_a_subscriber_follows_a_live_writer_here_and_through_its_relay(installed, spawn):
    writer = """if True:
        import volstream
        with volstream.create("run.h5", na="tcp") as out:
            print(flush=True)
            out.wait_subscribers(2, timeout_ms=60_000)
            for n in range(3):
                with out.step():
                    out.append("/n", n)
    """
    reader = """if True:
        import sys, volstream
        print([int(step["/n"][0]) for step in volstream.follow(sys.argv[1], tail=True)])
    """
    spawn([installed.python, "-c", writer], env=installed.environment).stdout.readline()
    address = re.search(r'tcp://[^"]+', Path("run.h5.vsgroup").read_text())[0]
    readers = [
        spawn([installed.python, "-c", reader, path], env=installed.environment)
        for path in ("run.h5", address)
    ]
    assert [each.communicate()[0] for each in readers] == ["[0, 1, 2]\n"] * 2


def test_the_command_the_plugin_and_the_package_use_one_library(installed):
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
    steps, library = installed.output_of(
        installed.command, "run", "--", installed.python, "-c", code
    ).splitlines()
    assert steps == "[['/0'], ['/1']]"
    assert Path(library) == (installed.prefix / "lib/libvol_stream.so.0").resolve()


def test_the_doctor_finds_every_part(installed):
    report = installed.output_of(installed.command, "doctor", "--python", installed.python)
    good = {line.split()[1] for line in report.splitlines() if line.startswith("ok")}
    assert good >= {"libhdf5", "h5py", "volstream", "tcp", "libfabric", "viewer"}, report


def test_the_viewer_serves_its_page(installed, spawn):
    installed.output_of(installed.python, "-c", "import volstream; volstream.create('run.h5').close()")
    url = spawn([installed.command, "view", "run.h5"], env=installed.environment).stdout.readline().strip()
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    assert b'src="main.js"' in fetch(url).read()
    assert b"Follow live" in fetch(url + "main.js").read()
    assert b"@h5web/lib" in fetch(url + "licences.txt").read()


def test_c_and_cpp_programs_build_with_cmake_and_with_pkg_config(installed):
    examples = {"writer": ROOT / "examples/c/writer.c", "subscriber": ROOT / "examples/c/subscriber.cpp"}
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(user CXX)
        find_package(vol_stream REQUIRED)
        add_executable(writer "{examples["writer"]}")
        add_executable(subscriber "{examples["subscriber"]}")
        target_compile_features(subscriber PRIVATE cxx_std_20)
        target_link_libraries(writer vol_stream::vol_stream)
        target_link_libraries(subscriber vol_stream::vol_stream)
    """)
    output_of("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={installed.prefix}")
    output_of("cmake", "--build", "build")

    Path("prefix").symlink_to(installed.prefix)  # a shell would split the output of pkg-config at a space
    environment = os.environ | {"PKG_CONFIG_PATH": str(Path("prefix/lib/pkgconfig").absolute())}
    flags = output_of("pkg-config", "--cflags", "--libs", "vol_stream", env=environment).split()
    flags += os.environ["LDFLAGS"].split()  # conda's linker finds its own C++ library only through these
    output_of(os.environ["CC"], examples["writer"], "-o", "writer", *flags)
    output_of(os.environ["CXX"], "-std=c++20", examples["subscriber"], "-o", "subscriber", *flags)

    for folder in "./build", ".":
        installed.output_of(f"{folder}/writer")
        assert installed.output_of(f"{folder}/subscriber").splitlines() == EXPECTED


def test_the_conda_recipe_has_the_version_that_is_installed(installed):
    version = installed.output_of(installed.command, "--version").split()[-1]
    assert f"  version: {version}\n" in (ROOT / "conda/recipe.yaml").read_text()


def test_cmake_refuses_another_hdf5_than_it_was_built_with(installed):
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.24)
        project(user C)
        find_package(vol_stream REQUIRED)
    """)
    other = Path(sys.prefix, "envs/hdf5-1.12.2")
    command = ["cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={installed.prefix}"]
    result = subprocess.run([*command, f"-DHDF5_ROOT={other}"], capture_output=True, text=True)
    assert result.returncode != 0
    assert "1.12.2" in result.stderr
