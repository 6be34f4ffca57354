"""Follows the heat simulation, shows its progress and saves a picture: watch.py FILE STEPS PICTURE."""

import sys

import volstream
from matplotlib.figure import Figure

PANELS = 4


def main(path: str, steps: int, picture: str) -> None:
    shown = {(panel + 1) * steps // PANELS - 1 for panel in range(PANELS)}
    frames = {}
    means = []
    with volstream.follow(path, tail=True) as stream:
        for step in stream:
            means.append(float(step["/mean"][0]))
            if step.phys in shown:
                frames[step.phys] = step["/temperature"]  # a view of shared memory, valid while it is kept
            if sys.stdout.isatty() or step.phys in shown:
                bar = "#" * (30 * (step.phys + 1) // steps)
                line = f"[{bar:.<30}] step {step.phys:4}  hottest {step['/temperature'].max():6.1f}"
                print(line, end="\r" if sys.stdout.isatty() else "\n", flush=True)
        print(f"\n{len(means)} whole steps arrived, and the writer has {stream.state}")

    figure = Figure(figsize=(11, 5), layout="constrained")
    grid = figure.add_gridspec(2, PANELS, height_ratios=(2, 1))
    for panel, (number, frame) in enumerate(frames.items()):
        axes = figure.add_subplot(grid[0, panel], title=f"step {number}", xticks=[], yticks=[])
        axes.imshow(frame, cmap="inferno", norm="log")
    figure.add_subplot(grid[1, :], xlabel="step", ylabel="mean temperature").plot(means)
    figure.savefig(picture)
    print(f"saved {picture}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
