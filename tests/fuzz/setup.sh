# What both fuzzers' scripts start with. It enters the build folder, which is their first argument.
# They need clang++-22 with compiler-rt on PATH (or as FUZZ_CXX), and their libraries under CMAKE_PREFIX_PATH.
root=$(cd "$(dirname "$0")/../.." && pwd)
prefix=${CMAKE_PREFIX_PATH:-$root/.env}
prefix=${prefix%%:*}
compiler=("${FUZZ_CXX:-clang++-22}" -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -I"$root/src" -I"$root/tests" -idirafter "$prefix/include")
options=(-seed=1 -timeout=20 -close_fd_mask=2 -verbosity=0 -print_funcs=0 -print_final_stats=1)
mkdir -p "$1"
cd "$1"
