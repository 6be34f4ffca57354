"""Shows a region of interest of the newest frame, and skips those that it is too slow for: viewer.py FILE."""

import sys

import numpy as np
import volstream

REGION = np.s_[:, 120:136, 96:160]
SHADES = np.array(list(" .:-=+*#%@"))


def main(path: str) -> None:
    shown = skipped = 0
    picture = ""
    with volstream.follow(path, {"/entry/frames": REGION}, tail=True, latest=True) as stream:
        for step in stream:
            region = step["/entry/frames"][-1]
            rows = SHADES[np.minimum(region, len(SHADES) - 1)]
            picture = "\n".join([f"viewer: frame {step.phys} has {region.sum()} counts", *map("".join, rows)])
            if sys.stdout.isatty():
                print(f"\x1b[H\x1b[J{picture}", flush=True)
            shown += 1
            skipped += step.missed
    if not sys.stdout.isatty():
        print(picture)
    print(f"viewer: showed {shown} frames and skipped {skipped}")


if __name__ == "__main__":
    main(sys.argv[1])
