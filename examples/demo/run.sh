#!/bin/sh
# Runs the heat simulation and its Python subscriber side by side: run.sh FOLDER
set -eu
steps=200
mkdir -p "$1"
rm -rf "$1/heat.h5" "$1/heat.h5.steps"

heat_simulation "$1/heat.h5" $steps &
simulation=$!
python "$(dirname "$0")/watch.py" "$1/heat.h5" $steps "$1/heat.png" || { kill $simulation; exit 1; }
wait $simulation

echo "$1/heat.h5 is an ordinary HDF5 file:"
h5ls "$1/heat.h5"
