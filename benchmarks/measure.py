"""Turns noisy runs into comparable figures: tunes, sizes, rehearses and interleaves them."""

import math
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from launch import LATENCY_WARM_UP_STEPS, Launcher, Outcome, Run, RunError
from tuning import sst_candidates
from workloads import GIB, Workload

# For each second of a run, and at least one. A kept step may be in the file, the journal and the history.
KEPT_PAYLOAD_BYTES = GIB
SPILLED_PAYLOAD_BYTES = 3 * GIB
# A workload whose steps take longer is run once, for a few steps, with no tuning or rehearsal.
SLOW_STEP_S = 0.07


@dataclass(frozen=True)
class Effort:
    seconds: float  # that one run should last
    repeats: int
    quick: bool  # only show that everything works: a few steps, with no tuning or rehearsal


@dataclass
class Bench:
    launcher: Launcher
    effort: Effort
    failures: list[str] = field(default_factory=list)

    def attempt(self, run: Run) -> Outcome | None:
        """Reports and records a failure, so that one broken transport does not hide the others."""
        try:
            return self.launcher.launch(run)
        except RunError as error:
            print(f"FAILED: {error}", file=sys.stderr)
            self.failures.append(str(error))
            return None

    def compare(self, runs: Mapping[str, Run], same_steps: bool = False) -> dict[str, list[Outcome]]:
        """Repeats the runs in turn, so that noise falls on all alike. One that fails is left out.

        A run with no step count gets one that fills the time; `same_steps` gives them all the smallest.
        """
        ready = {name: self._rehearse(self._tune(run)) for name, run in runs.items()}
        planned = {name: run for name, run in ready.items() if run}
        if same_steps and planned:
            steps = min(run.steps for run in planned.values())
            planned = {name: replace(run, steps=steps) for name, run in planned.items()}

        outcomes: dict[str, list[Outcome]] = {name: [] for name in planned}
        for _ in range(1 if any(map(_is_slow, planned.values())) else self.effort.repeats):
            for name in list(outcomes):
                if outcome := self.attempt(planned[name]):
                    outcomes[name].append(outcome)
                else:
                    del outcomes[name]
        return outcomes

    def briefly(self, share: float) -> "Bench":
        """For a section with many runs, which each last this share of the usual time."""
        return replace(self, effort=replace(self.effort, seconds=share * self.effort.seconds))

    def paced(self, run: Run) -> Run:
        """Gives `run` a period long enough that no transport has a step queued when the next begins."""
        period_s = max(1e-3, 3 * _slow_step_s(run.workload))
        samples = 2 if self.effort.quick else max(6, round(self.effort.seconds / 2 / period_s))
        return replace(run, steps=LATENCY_WARM_UP_STEPS + samples, period_us=round(period_s * 1e6))

    def _rehearse(self, run: Run) -> Run | None:
        """Returns `run` with its step count, or None if it fails."""
        if self.effort.quick:
            return replace(run, steps=run.steps or 8)
        if _is_slow(run):
            return replace(
                run, steps=run.steps or max(3, round(8 * SLOW_STEP_S / _slow_step_s(run.workload)))
            )
        outcome = self.attempt(self._trial(run))
        if outcome is None:
            return None
        if run.steps:
            return run
        # A replay is sized by its writer, which takes the longer.
        steps_per_s = 1e6 / outcome.writer_wall_us if run.reads_later else outcome.steps_per_s
        return replace(run, steps=self._within_disk(run, max(16, round(steps_per_s * self.effort.seconds))))

    def _trial(self, run: Run) -> Run:
        """A run just long enough to show its speed."""
        steps = max(8, round(self.effort.seconds / 2 / _slow_step_s(run.workload)))
        return replace(run, steps=run.steps or self._within_disk(run, steps))

    def _within_disk(self, run: Run, steps: int) -> int:
        if run.keeps_file:
            payload_bytes = round(KEPT_PAYLOAD_BYTES * max(1, self.effort.seconds))
        elif run.transport in ("stream", "relay") and "queue_limit" not in run.settings:
            payload_bytes = SPILLED_PAYLOAD_BYTES
        else:
            return steps
        return max(2, min(steps, payload_bytes // run.workload.stored_bytes))

    def _tune(self, run: Run) -> Run:
        """Tries each of SST's candidates, and the best two again. A candidate is allowed to fail."""
        if run.transport != "sst" or run.settings:
            return run
        candidates = [replace(run, settings=settings) for settings in sst_candidates(run.workload)]
        if self.effort.quick or _is_slow(run):
            return candidates[0]
        costs = [self._cost(candidate) for candidate in candidates]
        finalists = sorted(range(len(costs)), key=costs.__getitem__)[:2]
        return candidates[min(finalists, key=lambda i: min(costs[i], self._cost(candidates[i])))]

    def _cost(self, run: Run) -> float:
        try:
            outcome = self.launcher.launch(self._trial(run))
        except RunError as error:
            print(f"skipped a candidate: {error}", file=sys.stderr)
            return float("inf")
        return statistics.median(outcome.latencies_us) if run.period_us else 1 / outcome.steps_per_s


def medians(outcomes: Mapping[str, list[Outcome]], figure: Callable[[Outcome], float]) -> dict[str, float]:
    return {name: statistics.median(map(figure, each)) for name, each in outcomes.items()}


def percentile(samples: Sequence[float], percent: int) -> float:
    return sorted(samples)[math.ceil(percent * len(samples) / 100) - 1]


def _slow_step_s(workload: Workload) -> float:
    """Roughly what a step costs the slowest peer."""
    bytes_per_s = {"deflate": 1e8, "precompressed": 4e8, "columns": 5e7, "strings": 5e6}.get(
        workload.form, 2e9
    )
    return 20e-6 + workload.variables * 8e-6 + workload.step_bytes / bytes_per_s


def _is_slow(run: Run) -> bool:
    return _slow_step_s(run.workload) > SLOW_STEP_S
