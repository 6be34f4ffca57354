#!/usr/bin/env bash
# Builds the journal fuzzer and runs it briefly. Further arguments go to libFuzzer: -max_total_time=3600, say.
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: $0 BUILD_FOLDER [LIBFUZZER_OPTION...]" >&2
  exit 2
fi
source "$(dirname "$0")/setup.sh"
shift

# As one unit, the sources compile several times faster than they do apart.
printf '#include "%s"\n' "$root"/src/{base,store,manifest}/*.cpp >library.cpp
printf '#include "%s"\n' "$root"/tests/{support/simulated_disk,fuzz/journal_fuzz}.cpp >target.cpp
printf '%s\n' library.cpp target.cpp | xargs -P 2 -n 1 "${compiler[@]}" -c
"${compiler[@]}" library.o target.o "$prefix/lib/libz-ng.so" -Wl,-rpath,"$prefix/lib" -o journal_fuzz

./journal_fuzz "${options[@]}" -max_total_time=30 -max_len=49 -len_control=0 "$@"
