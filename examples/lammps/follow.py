"""Prints the temperature of each frame of a LAMMPS trajectory as it is written: follow.py FILE."""

import sys

import volstream


def main(path: str) -> None:
    with volstream.follow(path, "/particles/all/*", tail=True, from_step=0) as stream:
        for frame in stream:
            velocity = frame["/particles/all/velocity/value"][0]
            timestep = frame["/particles/all/velocity/step"][0]
            print(f"timestep {timestep:5}: {len(velocity)} atoms at temperature {(velocity**2).mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
