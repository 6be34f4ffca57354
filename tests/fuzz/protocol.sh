#!/usr/bin/env bash
# Builds the fuzzer of the relay's protocol and runs it briefly. Further arguments go to libFuzzer.
# What reads the network's bytes is compiled again, and the rest comes from the libraries of an ordinary build.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "usage: $0 BUILD_FOLDER ORDINARY_BUILD [LIBFUZZER_OPTION...]" >&2
  exit 2
fi
ordinary=$(cd "$2" && pwd)
source "$(dirname "$0")/setup.sh"
shift 2

printf '#include "%s"\n' "$root"/src/{net/connection,hdf5/{type,schema},manifest/region}.cpp \
  "$root"/src/remote/{client,messages,remote_file,remote_subscriber,step_decoder,subscription_codec,type_codec}.cpp >library.cpp
printf '#include "%s"\n' "$root"/src/{hdf5/filters,subscriber/{assemble,selection},remote/step_encoder}.cpp \
  "$root"/src/relay/{file_service,follow_service,service}.cpp "$root"/tests/fuzz/protocol_fuzz.cpp >target.cpp
printf '%s\n' library.cpp target.cpp | xargs -P 2 -n 1 "${compiler[@]}" -I"$root/include" -c
"${compiler[@]}" library.o target.o "$ordinary"/src/libvol_stream_{relay,remote,net,subscriber,driver,hdf5,arena,store,manifest,base}.a \
  "$prefix"/lib/lib{hdf5,z-ng}.so -Wl,-rpath,"$prefix/lib" -o protocol_fuzz

rm -rf corpus
mkdir corpus
PYTHONPATH="$ordinary/python" python "$root/tests/fuzz/protocol_stream.py"
# The ledgers of the groups that it makes up go to a /dev/shm of its own.
unshare --user --map-root-user --mount sh -c 'mount -t tmpfs ledgers /dev/shm && exec "$@"' sh \
  ./protocol_fuzz corpus "${options[@]}" -max_total_time=20 "$@"
