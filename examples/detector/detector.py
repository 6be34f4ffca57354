"""A simulated detector: detector.py FILE FRAMES SUBSCRIBERS.

Each frame is a step. The file is the archive: it gets every frame, compressed, whatever the subscribers do.
"""

import sys

import numpy as np
import volstream

SHAPE = (256, 256)
BACKGROUND = 3
HIT_RATE = 0.2
PEAKS_PER_HIT = 12


def main(path: str, frames: int, subscribers: int) -> None:
    random = np.random.default_rng(0)
    with volstream.create(path) as out:
        out.wait_subscribers(subscribers, timeout_ms=60_000)
        for _ in range(frames):
            frame = random.poisson(BACKGROUND, SHAPE).astype(np.uint16)
            if random.random() < HIT_RATE:
                peaks = random.choice(frame.size, PEAKS_PER_HIT, replace=False)
                frame.flat[peaks] = random.integers(200, 4000, PEAKS_PER_HIT)
            with out.step():
                out.append("/entry/frames", frame, compression=1)
    print(f"detector: archived {frames} frames in {path}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
