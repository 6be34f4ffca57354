#!/usr/bin/env bash
# Builds the journal fuzzer and runs it briefly. Further arguments go to libFuzzer: -max_total_time=3600, say.
# It needs clang++-21 with compiler-rt on PATH (or as FUZZ_CXX), and xxHash and zlib-ng under CMAKE_PREFIX_PATH.
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: $0 BUILD_FOLDER [LIBFUZZER_OPTION...]" >&2
  exit 2
fi
root=$(cd "$(dirname "$0")/../.." && pwd)
prefix=${CMAKE_PREFIX_PATH:-$root/.env}
prefix=${prefix%%:*}
compiler=("${FUZZ_CXX:-clang++-21}" -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -I"$root/src" -I"$root/tests" -idirafter "$prefix/include")
mkdir -p "$1"
cd "$1"
shift

# As one unit, the sources compile several times faster than they do apart.
printf '#include "%s"\n' "$root"/src/{base,store,manifest}/*.cpp >library.cpp
printf '#include "%s"\n' "$root"/tests/{support/simulated_disk,fuzz/journal_fuzz}.cpp >target.cpp
printf '%s\n' library.cpp target.cpp | xargs -P 2 -n 1 "${compiler[@]}" -c
"${compiler[@]}" library.o target.o "$prefix/lib/libz-ng.so" -Wl,-rpath,"$prefix/lib" -o journal_fuzz

./journal_fuzz -seed=1 -max_total_time=30 -max_len=49 -len_control=0 -timeout=20 -close_fd_mask=2 \
  -verbosity=0 -print_funcs=0 -print_final_stats=1 "$@"
