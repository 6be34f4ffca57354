#!/bin/sh
# Streams an unmodified LAMMPS run into Python, in the current folder.
set -eu
here=$(dirname "$0")
rm -rf melt.h5 melt.h5.steps

python "$here/follow.py" melt.h5 &
h5stream run --step-on extend -- lmp -in "$here/in.melt" -screen none -log none
wait $!
