"""What the user asked to have measured, and the steps that most sections share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from launch import Outcome, Run
from measure import Bench, medians
from table import Table
from tuning import stream_settings
from workloads import Workload

TRANSPORTS = {
    "stream": "vol-stream, stream only",
    "relay": "vol-stream through a relay, TCP",
    "relay-tls": "vol-stream through a relay, TLS",
    "relay-ofi": "vol-stream through a relay, ofi+tcp",
    "sst": "ADIOS2 SST over sockets",
    "file": "vol-stream, file kept",
    "bp5": "ADIOS2 BP5",
    "swmr": "HDF5 SWMR",
    "native": "HDF5, flushing every step",
    "tcp": "Limit: raw TCP",
    "shm": "Limit: shared memory and futex",
}


@dataclass(frozen=True)
class Plan:
    bench: Bench
    workloads: Sequence[Workload]
    shapes: Sequence[Workload]  # for the sections of shapes.py
    transports: Sequence[str]
    policy: str  # see stream_settings

    def runs(self, workload: Workload, *transports: str, **options: Any) -> dict[str, Run]:
        """A run for each of `transports` that the user chose. `options` are fields of Run."""
        return {
            name: Run(
                name,
                workload,
                settings=stream_settings(workload, self.policy) if name == "stream" else {},
                **options,
            )
            for name in transports
            if name in self.transports
        }


def measure_rates(plan: Plan, table: Table, runs: Mapping[str, Run]) -> dict[str, float]:
    """Measures runs of one workload, and adds their steps per second to `table`."""
    outcomes = plan.bench.compare(runs)
    rates = medians(outcomes, lambda outcome: outcome.steps_per_s)
    for key, rate in rates.items():
        table.add_figures(runs[key].workload.name, {TRANSPORTS[key]: rate})
    note_settings(table, outcomes)
    return rates


def ratio(figures: Mapping[str, float], ours: str, *peers: str) -> float | None:
    """Ours over the largest of the peers', or None unless all of them were measured."""
    if not peers or any(key not in figures for key in (ours, *peers)):
        return None
    return figures[ours] / max(figures[peer] for peer in peers)


def note_settings(table: Table, outcomes: Mapping[str, list[Outcome]]) -> None:
    for key, each in outcomes.items():
        run = each[0].run
        if settings := " ".join(f"{name}={value}" for name, value in run.settings.items()):
            table.notes.append(f"{run.workload.name}, {TRANSPORTS[key]}: {settings}")
