"""Lists every frame with enough bright pixels in a stream of its own: hit_finder.py FILE HITS."""

import sys

import numpy as np
import volstream

FRAMES = "/entry/frames"
THRESHOLD = 100
MIN_PEAKS = 10


def main(path: str, hits_path: str) -> None:
    with (
        volstream.create(hits_path) as hits,
        volstream.follow(path, FRAMES, tail=True, from_step=0) as stream,
    ):
        stream.subscribe_predicate(FRAMES, ">", THRESHOLD)
        for step in stream:
            # A frame with no bright pixel is left out of its step; in any other, the rest are masked.
            if FRAMES in step and (peaks := np.count_nonzero(~np.ma.getmaskarray(step[FRAMES]))) >= MIN_PEAKS:
                with hits.step():
                    hits.append("/frame", step.first_row[FRAMES])
                    hits.append("/peaks", peaks)
        print(f"hit finder: listed {hits.steps} hits in {hits_path}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
