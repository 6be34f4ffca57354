# Every target sets up what it needs: a conda environment in .env/ and a build in build/.

ENV := $(CURDIR)/.env
BUILD := $(CURDIR)/build
BENCHMARKS := ON
# With HDF5=1.14 a target has an environment and a build of its own, less the packages that solve only with HDF5 2.x.
ifeq ($(HDF5),1.14)
  ENV := $(CURDIR)/.env-hdf5-1.14
  BUILD := $(CURDIR)/build/hdf5-1.14
  BENCHMARKS := OFF
  REPIN := s/^hdf5=[^=]*/hdf5=1.14.6/; /^(adios2|lammps|openpmd-api)=/d
  PYTEST_SELECTION := -m "not hdf5_2"
endif
# So it has with MPI=1. h5py's MPI build needs an older MPICH than HDF5 2.2 does, and MPICH needs libfabric 2.
ifdef MPI
  VARIANT := mpi$(if $(HDF5),-hdf5-$(HDF5))
  REPIN := s/^hdf5=.*/hdf5=$(if $(HDF5),1.14.6,2.1.0)=mpi_mpich*/; s/^h5py=.*/&=mpi_mpich*/; /^libfabric=/d
  # ADIOS2's needs the newer MPICH, and HDF5 1.14.
  ifeq ($(MPI),adios)
    VARIANT := mpi-adios
    REPIN := s/^hdf5=.*/hdf5=1.14.6=mpi_mpich*/; s/^h5py=.*/libadios2=2.12.1=mpi_mpich*/; /^libfabric=/d
  endif
  ENV := $(CURDIR)/.env-$(VARIANT)
  BUILD := $(CURDIR)/build/$(VARIANT)
  MPI_OPTIONS := -DVOL_STREAM_FABRIC=OFF
endif
PREFIX ?= $(ENV)
JOBS ?= $(shell nproc)
# Each part compiles as one unit, which halves a whole build. UNITY=OFF is quicker after a small edit.
UNITY ?= ON
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))

export PATH := $(BUILD)/main/bin:$(ENV)/bin:$(PATH)
export PYTHONPATH := $(BUILD)/main/python
export CMAKE_PREFIX_PATH := $(ENV)
export CC := $(ENV)/bin/$(shell uname -m)-conda-linux-gnu-gcc
export CXX := $(ENV)/bin/$(shell uname -m)-conda-linux-gnu-g++
export LDFLAGS := -Wl,-rpath-link,$(ENV)/lib
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
unexport HDF5_VOL_CONNECTOR

CMAKE_OPTIONS := -G Ninja --log-level=WARNING -DCMAKE_UNITY_BUILD=$(UNITY) $(MPI_OPTIONS)
# These tests of the store have one thread, so ThreadSanitizer has nothing to find in them.
ONE_THREAD := ^(Seeds|Files|Slow)/|^StoreFailure|^StoreModelLarge
# For the linter, on what a serial build leaves out.
WITH_MPI := -Isrc -Iinclude -isystem .env-mpi/include -isystem .env/include -DADIOS2_HAVE_MPI -DADIOS2_USE_MPI
SOURCES = $(shell find benchmarks examples include python src tests tools -name '*.[ch]' -o -name '*.[ch]pp')

.PHONY: all demo test test-build test-suite test-hdf5-1.14 test-sanitizers test-fuzz lint lint-singly format bench install clean
.PHONY: soak test-mpi bench-mpi mpi-packages mpi-build
.PHONY: test-pip test-packages chromium bench-viewer sdist dist conda-package
.NOTPARALLEL:

all: $(ENV)/.build-packages
	cmake -S . -B "$(BUILD)/main" $(CMAKE_OPTIONS) -DVOL_STREAM_PYTHON=ON -DVOL_STREAM_EXAMPLES=ON \
	  -DPython_EXECUTABLE="$(ENV)/bin/python"
	cmake --build "$(BUILD)/main" --target $(or $(TARGETS),h5stream _core examples)

demo: all
	examples/demo/run.sh "$(BUILD)/demo"

test-build: $(ENV)/.test-packages $(patsubst %,$(ENV)/envs/%/.packages,pytables hdf5-1.10.6 hdf5-1.12.2)
	cmake -S . -B "$(BUILD)/main" $(CMAKE_OPTIONS) -DVOL_STREAM_PYTHON=ON -DVOL_STREAM_EXAMPLES=ON \
	  -DPython_EXECUTABLE="$(ENV)/bin/python" -DVOL_STREAM_TESTS=ON -DVOL_STREAM_BENCHMARKS=$(BENCHMARKS)
	cmake --build "$(BUILD)/main"

test: test-sanitizers test-fuzz test-suite test-pip test-mpi

test-suite: test-build chromium
	ctest --test-dir "$(BUILD)/main" -j$(JOBS) --output-on-failure --no-tests=error --progress
	pytest -q -n $$(($(JOBS) + 1)) --dist worksteal $(PYTEST_SELECTION) $(ARGS)

# The viewer's tests need a browser, and conda-forge has no Chromium. CHROMIUM may name another like it.
chromium:
	@command -v "$${CHROMIUM:-chromium}" >/dev/null || { test "$$(id -u)" = 0 && apt-get update -qq && \
	  apt-get install -qq --yes --no-install-recommends chromium >/dev/null; } || \
	  { echo "The viewer's tests need Chromium. Install it, or set CHROMIUM to a program like it." >&2; exit 1; }

# pip borrows the build folder, so nothing else may use that meanwhile.
test-pip: test-build
	INSTALL_ROUTES=pip pytest -q tests/live/test_install.py

# Three more whole builds: of what is committed, of the source package, and of the conda recipe.
test-packages: $(ENV)/.test-packages dist conda-package
	INSTALL_ROUTES=git,wheel,conda DIST="$(BUILD)/dist" CONDA="$(CONDA)" \
	  pytest -q --timeout 3600 tests/live/test_install.py

test-hdf5-1.14:
	$(MAKE) test-suite HDF5=1.14

ifdef MPI
$(ENV)/.build-packages: environment/mpi.txt

mpi-packages: $(ENV)/.build-packages

mpi-build: mpi-packages
	cmake -S . -B "$(BUILD)/main" $(CMAKE_OPTIONS) -DVOL_STREAM_VIEWER=OFF -DPython_EXECUTABLE="$(ENV)/bin/python" \
	  $(if $(filter adios,$(MPI)),-DVOL_STREAM_BENCHMARKS=ON,-DVOL_STREAM_PYTHON=ON -DVOL_STREAM_EXAMPLES=ON)
	cmake --build "$(BUILD)/main" $(if $(filter adios,$(MPI)),--target vol_stream_bench)

test-mpi: mpi-build
	pytest -q -n $(JOBS) --dist worksteal tests/mpi $(ARGS)
else
test-mpi:
	$(MAKE) test-mpi MPI=1
endif

bench-mpi: test-build
	$(MAKE) mpi-build MPI=adios
	PATH="$$PATH:$(CURDIR)/.env-mpi-adios/bin" python benchmarks/run.py build/mpi-adios/main/bin/vol_stream_bench \
	  --sections mpi,mpi-control $(ARGS)

# The parts with no HDF5 in them. ThreadSanitizer cannot place its memory under every kernel's randomisation.
test-sanitizers: $(ENV)/.test-packages
	$(call sanitize,address,address$(comma)undefined)
	$(call sanitize,thread,thread,-E '$(ONE_THREAD)')

test-fuzz: test-build
	tests/fuzz/journal.sh "$(BUILD)/fuzz/journal" & journal=$$!; \
	  tests/fuzz/protocol.sh "$(BUILD)/fuzz/protocol" "$(BUILD)/main"; protocol=$$?; \
	  wait $$journal && exit $$protocol

lint: test-build viewer/node_modules/.package-lock.json
	clang-format --dry-run --Werror $(SOURCES)
	ruff check
	ruff format --check
	mypy
	npm --prefix viewer run --silent lint
	run-clang-tidy -p "$(BUILD)/main" -j$(JOBS) -quiet -source-filter '^(?!.*/(\.env/|nanobind))'
	$(MAKE) lint-singly
	$(MAKE) mpi-packages MPI=1
	clang-tidy --quiet src/mpi/parallel.cpp benchmarks/src/mpi_*.cpp -- -std=c++20 $(WITH_MPI)
	clang-tidy --quiet examples/mpi/*.c -- $(WITH_MPI)

# A unity build hides missing includes, and these checks look only at the file that is compiled.
lint-singly: $(ENV)/.test-packages
	cmake -S . -B "$(BUILD)/singly" $(CMAKE_OPTIONS) -DCMAKE_UNITY_BUILD=OFF -DVOL_STREAM_VIEWER=OFF \
	  -DVOL_STREAM_PYTHON=ON -DPython_EXECUTABLE="$(ENV)/bin/python"
	run-clang-tidy -p "$(BUILD)/singly" -j$(JOBS) -quiet -source-filter '^(?!.*/(\.env/|nanobind))' \
	  -checks='-*,misc-unused-alias-decls,misc-unused-using-decls'

format: $(ENV)/.test-packages viewer/node_modules/.package-lock.json
	clang-format -i $(SOURCES)
	ruff format
	npm --prefix viewer run --silent format

bench: test-build
	python benchmarks/run.py "$(BUILD)/main/bin/vol_stream_bench" $(ARGS)

soak: all $(ENV)/.test-packages
	python benchmarks/soak.py $(ARGS)

bench-viewer: test-build chromium
	python benchmarks/view_rate.py $(ARGS)

# The source package has the viewer's page in it, so what is built from that needs no npm.
sdist: $(ENV)/.build-packages viewer/node_modules/.package-lock.json
	rm -rf viewer/dist "$(BUILD)"/dist/volstream-*.tar.gz
	npm --prefix viewer run --silent bundle
	python -m build --sdist --no-isolation --outdir "$(BUILD)/dist"

dist: sdist
	rm -f "$(BUILD)"/dist/volstream-*.whl
	pip wheel --no-build-isolation --no-deps --no-index --no-cache-dir --wheel-dir "$(BUILD)/dist" \
	  -C cmake.define.NPM_PROGRAM=false "$(BUILD)"/dist/volstream-*.tar.gz

conda-package: $(ENV)/envs/conda-package/.packages sdist
	VOL_STREAM_SDIST="$$(echo "$(BUILD)"/dist/volstream-*.tar.gz)" PATH="$(<D)/bin:$$PATH" rattler-build build \
	  --recipe conda/recipe.yaml --channel conda-forge --output-dir "$(BUILD)/dist/conda"

install: all
	cmake --install "$(BUILD)/main" --prefix "$(PREFIX)"

clean:
	rm -rf "$(BUILD)"

comma := ,

define sanitize
	cmake -S . -B "$(BUILD)/$(1)" $(CMAKE_OPTIONS) -DVOL_STREAM_TESTS=ON -DVOL_STREAM_SANITIZE=$(2)
	cmake --build "$(BUILD)/$(1)"
	setarch -R ctest --test-dir "$(BUILD)/$(1)" -j$(JOBS) --output-on-failure --no-tests=error --progress $(3)
endef

pins = $(shell sed -E '/^[a-z]/!d; $(REPIN)' $(1))

define install_packages
	@test -n "$(CONDA)" || { echo "vol-stream gets its compiler and HDF5 from conda-forge. Install micromamba," \
	  "mamba or conda, put it on PATH, and run make again." >&2; exit 1; }
	"$(CONDA)" $(if $(wildcard $(@D)/conda-meta),install,create) --yes --quiet --prefix "$(@D)" \
	  --override-channels --channel conda-forge $(foreach pin,$(1),'$(pin)')
	touch "$@"
endef

$(ENV)/.build-packages: environment/build.txt
	$(call install_packages,$(call pins,$^))

$(ENV)/.test-packages: environment/build.txt environment/test.txt | $(ENV)/.build-packages
	$(call install_packages,$(call pins,$^))

$(ENV)/envs/pytables/.packages: environment/pytables.txt environment/build.txt environment/test.txt | $(ENV)/.build-packages
	$(call install_packages,$(call pins,$<) $(filter hdf5=% h5py=% numpy=% python=%,$(call pins,$^)))

$(ENV)/envs/conda-package/.packages: environment/conda-package.txt | $(ENV)/.build-packages
	$(call install_packages,$(call pins,$<))

viewer/node_modules/.package-lock.json: viewer/package-lock.json | $(ENV)/.build-packages
	npm --prefix viewer ci --loglevel=error

# Other versions of HDF5, for programs that do not match the connector.
$(ENV)/envs/hdf5-%/.packages: | $(ENV)/.build-packages
	$(call install_packages,hdf5=$*=nompi* $(if $(filter 1.12.2,$*),hdf5-static))
