"""Figures by row and workload, printed as Markdown."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    value: float
    target: float | None = None
    met: bool | None = None

    def __str__(self) -> str:
        whole = self.value >= 100 or isinstance(self.value, int)
        text = f"{self.value:,.0f}" if whole else f"{self.value:#.3g}"
        return (
            text if self.target is None else f"{text} ({self.target:.3g}: {'met' if self.met else 'MISSED'})"
        )


def at_least(value: float, target: float | None) -> Cell:
    return Cell(value) if target is None else Cell(value, target, value >= target)


def at_most(value: float, target: float) -> Cell:
    return Cell(value, target, value <= target)


@dataclass
class Table:
    title: str
    figures: dict[str, dict[str, Cell]] = field(default_factory=dict)  # by row, then column
    ratios: dict[str, dict[str, Cell]] = field(default_factory=dict)  # printed below the figures
    notes: list[str] = field(default_factory=list)
    turned: bool = False  # printed with rows and columns exchanged

    def add_figures(self, column: str, values: Mapping[str, float]) -> None:
        for row, value in values.items():
            self.figures.setdefault(row, {})[column] = Cell(value)

    def add_ratio(self, row: str, column: str, cell: Cell) -> None:
        self.ratios.setdefault(row, {})[column] = cell

    def __str__(self) -> str:
        rows = self.figures | self.ratios
        columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
        grid = [["", *columns]]
        grid += [[row, *(str(cells.get(column, "")) for column in columns)] for row, cells in rows.items()]
        if self.turned:
            grid = [list(texts) for texts in zip(*grid, strict=True)]
        widths = [max(3, *map(len, texts)) for texts in zip(*grid, strict=True)]
        grid.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
        lines = [
            "| " + " | ".join([label.ljust(widths[0]), *map(str.rjust, texts, widths[1:])]) + " |"
            for label, *texts in grid
        ]
        notes = "".join(f"\n- {note}" for note in self.notes)
        return f"## {self.title}\n\n" + "\n".join(lines) + "\n" + (notes and notes + "\n")
