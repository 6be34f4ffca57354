# For rattler-build; `make conda-package` runs it. variants.yaml says which Python and HDF5 it is for.
package:
  name: vol-stream
  version: 0.1.0

# The source package has the viewer's page ready built, so the build needs no network.
source:
  path: ${{ env.get("VOL_STREAM_SDIST") }}

build:
  number: 0
  script:
    - cmake -S . -B build -G Ninja ${CMAKE_ARGS} -DCMAKE_UNITY_BUILD=ON -DVOL_STREAM_PYTHON=ON -DPython_EXECUTABLE="$PYTHON"
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.24
    - ninja
  host:
    - asio
    - cli11
    - cpp-httplib >=0.43
    - hdf5
    - hdf5 * nompi*
    # The packages of libfabric 2 have no headers.
    - libfabric 1.22.*
    - nanobind >=2.5,<3
    - nlohmann_json
    - numpy >=2
    - openssl
    - python
    - xxhash
    - zlib-ng
  run:
    - numpy >=2
    - python
  ignore_run_exports:
    from_package: [cpp-httplib, xxhash]

tests:
  - python:
      imports: [volstream]
      pip_check: false
  - script:
      - h5stream doctor

about:
  summary: "Atomic steps for HDF5: whole, immutable, crash-proof, and delivered live"
  license: MIT
  license_file:
    - LICENSE
    - viewer/dist/licences.txt
