"""Draws vol-stream's ratio to the best peer, for each workload, as SVG on standard output.

It takes files from `run.py --json`, with the sections throughput and relay, and for the shapes delivery and
delivery-stream. Where two have a figure, the later one holds.
"""

import argparse
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Series(NamedTuple):
    label: str
    colour: str
    mark: str  # a path around the origin
    rows: Sequence[tuple[str, str]]  # the sections and rows that have its ratios


# The colours show on white and on black, and the marks differ without them.
SERIES = (
    Series(
        "Stream only / SST",
        "#2f81f7",
        "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
        [("throughput", "Stream only / SST"), ("delivery-stream", "Stream only / SST")],
    ),
    Series(
        "Relay / SST",
        "#1f9e6e",
        "m0-5.5l5.5 9.5h-11z",
        [("relay", "tcp / SST"), ("delivery-stream", "Relay / SST")],
    ),
    Series(
        "File kept / better of SWMR, BP5",
        "#d9731a",
        "m-4-4h8v8h-8z",
        [("throughput", "File kept / better of SWMR, BP5"), ("delivery", "File kept / SWMR or BP5")],
    ),
)
GREY = "#7a838d"
WIDTH, LEFT, RIGHT, TOP, ROW = 640, 104, 620, 52, 18

Ratios = Mapping[str, Mapping[str, float]]  # by workload, then by the label of a series


def read_ratios(paths: Sequence[Path]) -> Ratios:
    results = [json.loads(path.read_text()) for path in paths]
    ratios: dict[str, dict[str, float]] = {}
    for series in SERIES:
        for (section, row), result in ((source, result) for source in series.rows for result in results):
            for workload, cell in result.get(section, {}).get("ratios", {}).get(row, {}).items():
                ratios.setdefault(workload, {})[series.label] = cell["value"]
    return ratios


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def _mark(series: Series, x: float, y: float) -> str:
    return f'<path d="M{x:.0f} {y:.0f}{series.mark}" fill="{series.colour}"/>'


def draw(ratios: Ratios) -> Iterator[str]:
    powers = [math.log2(ratio) for each in ratios.values() for ratio in each.values()]
    low, high = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    bottom = TOP + ROW * len(ratios)

    def place(power: float) -> float:
        return LEFT + (RIGHT - LEFT) * (power - low) / (high - low)

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 24}" '
        f'viewBox="0 0 {WIDTH} {bottom + 24}" font-family="sans-serif" font-size="12" fill="{GREY}">'
    )
    yield "<title>Steps per second to a live reader, as a multiple of the best peer's</title>"
    for series, x in zip(SERIES, (LEFT + 6, LEFT + 156, LEFT + 272), strict=True):
        yield _mark(series, x, 14) + _text(x + 11, 18, series.label, "start")
    yield f'<path d="M{LEFT} {TOP}H{place(0):.0f}V{bottom}H{LEFT}z" fill="#e5534b" opacity=".13"/>'
    yield _text(place(0) - 8, TOP - 8, "← slower", "end")
    yield _text(place(0) + 8, TOP - 8, "faster: steps per second, times the peer's →", "start")
    for power in range(low, high + 1):
        opacity = 0.25 if power else 1
        yield f'<path d="M{place(power):.0f} {TOP}V{bottom}" stroke="{GREY}" opacity="{opacity}"/>'
        yield _text(place(power), bottom + 16, f"{2**power}" if power >= 0 else f"1/{2**-power}", "middle")
    for index, (workload, each) in enumerate(ratios.items()):
        y = TOP + ROW * (index + 0.5)
        yield _text(LEFT - 10, y + 4, workload, "end")
        yield f'<path d="M{LEFT} {y:.0f}H{RIGHT}" stroke="{GREY}" opacity=".15"/>'
        for offset, series in zip((-2, 0, 2), SERIES, strict=True):  # so that none hides another
            if series.label in each:
                yield _mark(series, place(math.log2(each[series.label])), y + offset)
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    ratios = read_ratios(parser.parse_args().results)
    if not ratios:
        parser.error("those results have none of the sections")
    print("\n".join(draw(ratios)))


if __name__ == "__main__":
    main()
