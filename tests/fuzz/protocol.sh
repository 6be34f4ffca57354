#!/usr/bin/env bash
# Builds the fuzzer of the relay's protocol and runs it briefly. Further arguments go to libFuzzer.
# The parts that read the network's bytes are compiled again, and the rest comes from the libraries of an ordinary build.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "usage: $0 BUILD_FOLDER ORDINARY_BUILD [LIBFUZZER_OPTION...]" >&2
  exit 2
fi
ordinary=$(cd "$2" && pwd)
source "$(dirname "$0")/setup.sh"
shift 2

# The ordinary libraries may each be one unit, so a part is taken whole or not at all. Left out are two files that
# CMake compiles by themselves, the relay's server and session, and the handshake, which the fuzzer replaces.
for part in remote subscriber relay net hdf5 manifest; do
  printf '#include "%s"\n' "$root/src/$part"/*.cpp | grep -Ev '/(offer|values|server|session|handshake)\.cpp"' >"$part.cpp"
done
printf '%s\n' {remote,subscriber,relay,net,hdf5,manifest}.cpp "$root/tests/fuzz/protocol_fuzz.cpp" |
  xargs -P 2 -d '\n' -n 1 "${compiler[@]}" -I"$root/include" -c
"${compiler[@]}" {remote,subscriber,relay,net,hdf5,manifest,protocol_fuzz}.o \
  "$ordinary"/src/libvol_stream_{remote,subscriber,driver,mpi,arena,store,base}.a \
  "$prefix"/lib/lib{hdf5,z-ng}.so -Wl,-rpath,"$prefix/lib" -o protocol_fuzz

rm -rf corpus
mkdir corpus
PYTHONPATH="$ordinary/python" python "$root/tests/fuzz/protocol_stream.py"
# The ledgers of the groups that it makes up go to a /dev/shm of its own.
unshare --user --map-root-user --mount sh -c 'mount -t tmpfs ledgers /dev/shm && exec "$@"' sh \
  ./protocol_fuzz corpus "${options[@]}" -max_total_time=20 "$@"
