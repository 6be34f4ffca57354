#!/bin/sh
# Runs the detector, the viewer and the hit finder together, in the current folder: run.sh [FRAMES]
set -eu
here=$(dirname "$0")
# Otherwise the subscribers could replay the last run before the detector replaces it.
rm -rf detector.h5 detector.h5.steps

python "$here/viewer.py" detector.h5 &
viewer=$!
python "$here/hit_finder.py" detector.h5 hits.h5 &
hit_finder=$!
python "$here/detector.py" detector.h5 "${1:-500}" 2
wait $viewer
wait $hit_finder
