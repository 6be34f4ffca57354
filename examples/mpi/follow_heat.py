"""Follows mpi_heat. A step that lacked one rank's rows, or mixed two steps, would not conserve heat."""

import sys

import volstream

for step in volstream.follow(sys.argv[1], "/temperature", from_step=0):
    plate = step["/temperature"]
    print(f"step {step.phys}: hottest {plate.max():.3f}, total {plate.sum():.1f}")
