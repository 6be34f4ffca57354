"""The comparisons and their targets. Each function measures one table."""

import itertools
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import drop_in
import history_costs
import leaving
import narrowing
import shapes
import stalls
from launch import Outcome, Run
from measure import medians, percentile
from plan import TRANSPORTS, Plan, measure_rates, note_settings, ratio
from table import Cell, Table, at_least, at_most
from tuning import sst_candidates, stream_settings
from workloads import MIB, NAMED, Workload

import tools

# Times the peer's steps per second. Other shapes have no target.
STREAM_TARGETS = {"tick": 5, "tail": 5, "frame": 5, "field": 3, "wide": 3}
FILE_TARGETS = {"tick": 2, "tail": 1.5, "frame": 1, "field": 1, "wide": 2}
RELAY_TARGETS = {"tick": 2, "tail": 2, "frame": 1.2, "field": 1.2, "wide": 2}
RELAY_SCHEMES = {"relay": "tcp", "relay-tls": "tls", "relay-ofi": "ofi+tcp"}
PYTHON_TARGETS = {"tick": 3, "tail": 3, "frame": 3}

PYTHON_FILE_TARGETS = {"tick": 3, "tail": 3}

MANY_SUBSCRIBERS = 8
ARENA_BYTES = 512 * MIB  # the default
MEMORY_ALLOWANCE_BYTES = 64 * MIB


def throughput(plan: Plan) -> Table:
    table = Table("Steps per second, from the first write to the last step consumed")
    for workload in plan.workloads:
        name = workload.name
        rates = measure_rates(
            plan, table, plan.runs(workload, "stream", "sst", "file", "bp5", "swmr", "tcp", "shm")
        )
        if times := ratio(rates, "stream", "sst"):
            table.add_ratio("Stream only / SST", name, at_least(times, STREAM_TARGETS.get(name)))
        if times := ratio(rates, "file", "swmr", "bp5"):
            table.add_ratio("File kept / better of SWMR, BP5", name, at_least(times, FILE_TARGETS.get(name)))
        if times := ratio(rates, "stream", "shm"):
            table.add_ratio("Stream only / shared memory limit", name, Cell(times))
    return table


def _relay_runs(plan: Plan, workload: Workload, *peers: str, share: int = 1) -> dict[str, Run]:
    settings = dict(stream_settings(workload, plan.policy))
    return plan.runs(workload, *peers, share=share) | {
        name: Run("relay", workload, settings=settings | {"na": scheme}, share=share)
        for name, scheme in RELAY_SCHEMES.items()
        if name in plan.transports
    }


def relay(plan: Plan) -> Table:
    table = Table("Steps per second, stream only, through a relay on loopback")
    for workload in plan.workloads:
        rates = measure_rates(plan, table, _relay_runs(plan, workload, "sst", "tcp"))
        for name, scheme in RELAY_SCHEMES.items():
            if times := ratio(rates, name, "sst"):
                target = RELAY_TARGETS.get(workload.name) if scheme == "tcp" else None
                table.add_ratio(f"{scheme} / SST", workload.name, at_least(times, target))
    return table


def relay_selection(plan: Plan) -> Table:
    table = Table("Steps per second through a relay, to a reader that wants one sixteenth of each")
    for workload in [each for each in plan.workloads if each.variable_bytes >= MIB]:
        part = replace(workload, variable_bytes=workload.variable_bytes // 16)
        rates = measure_rates(
            plan, table, _relay_runs(plan, workload, "sst", share=16) | plan.runs(part, "tcp")
        )
        for name, scheme in RELAY_SCHEMES.items():
            if times := ratio(rates, name, "sst"):
                target = 5 if (scheme, workload.name) == ("tcp", "frame") else None
                table.add_ratio(f"{scheme} / SST", workload.name, at_least(times, target))
    return table


def latency(plan: Plan) -> Table:
    table = Table("Microseconds from a paced step's first write until the reader holds it")
    for workload in plan.workloads:
        name = workload.name
        runs = plan.runs(workload, "stream", "sst", "file", "swmr")
        outcomes = plan.bench.compare({key: plan.bench.paced(run) for key, run in runs.items()})
        p50 = {}
        for key, each in outcomes.items():
            samples = sorted(sample for outcome in each for sample in outcome.latencies_us)
            p50[key] = statistics.median(samples)
            p99 = percentile(samples, 99)
            table.add_figures(name, {f"{TRANSPORTS[key]}, p50": p50[key], f"{TRANSPORTS[key]}, p99": p99})
            table.add_ratio("Samples (under 100, p99 is the worst)", name, Cell(len(samples)))
        if times := ratio(p50, "stream", "sst"):
            table.add_ratio("Stream only / SST, p50, at most", name, at_most(times, 1 / 3))
        if times := ratio(p50, "file", "swmr"):
            table.add_ratio("File kept / SWMR, p50, at most", name, at_most(times, 1))
        note_settings(table, outcomes)
    return table


def subscribers(plan: Plan) -> Table:
    table = Table("The stream-only writer's microseconds per step, by its number of subscribers")
    judged = "wall" if len(os.sched_getaffinity(0)) > MANY_SUBSCRIBERS else "CPU"
    if judged == "CPU":
        table.notes.append("There are more processes than cores, so the target is judged on CPU time.")
    clocks: dict[str, Callable[[Outcome], float]] = {
        "wall": lambda outcome: outcome.writer_wall_us,
        "CPU": lambda outcome: outcome.writer_cpu_us,
    }
    many = str(MANY_SUBSCRIBERS)
    for workload in plan.workloads if "stream" in plan.transports else []:
        # The default policy: a writer that blocks would be timing its subscribers.
        runs = {str(n): Run("stream", workload, readers=n) for n in (1, MANY_SUBSCRIBERS)}
        outcomes = plan.bench.compare(runs, same_steps=True)
        for clock, figure in clocks.items():
            times_us = medians(outcomes, figure)
            table.add_figures(workload.name, {f"{n}, {clock} time": us for n, us in times_us.items()})
            if clock == judged and (times := ratio(times_us, many, "1")):
                table.add_ratio(f"{many} / 1, {clock} time, at most", workload.name, at_most(times, 1.2))
    return table


def fan_out(plan: Plan) -> Table:
    table = Table(
        "Steps per second that reach every reader, and the writer's microseconds of CPU for each", turned=True
    )
    counts = (3,) if plan.bench.effort.quick else (1, 8, 32)
    for workload, readers in itertools.product(_python_workloads(plan), counts):
        sst = ["sst"] if readers < 32 else []  # whose readers crash at that number, with every setting
        runs = plan.runs(workload, "stream", *sst, "file", "swmr", readers=readers)
        if "sst" in runs:
            runs["sst"] = replace(runs["sst"], settings=sst_candidates(workload)[0])
        outcomes = plan.bench.briefly(0.25).compare(runs)
        rates = medians(outcomes, lambda outcome: outcome.steps_per_s)
        costs = medians(outcomes, lambda outcome: outcome.writer_cpu_us)
        case = f"{workload.name}, {readers}"
        table.add_figures(case, rates | {f"{name}, µs": cost for name, cost in costs.items()})
        for ours, peer in ("stream", "sst"), ("file", "swmr"):
            if times := ratio(rates, ours, peer):
                table.add_ratio(f"{ours} / {peer}", case, Cell(times))
    return table


def alone(plan: Plan) -> Table:
    table = Table("Steps per second of a writer with no subscriber")
    for workload in plan.workloads:
        rates = measure_rates(plan, table, plan.runs(workload, "file", "native", readers=0))
        if times := ratio(rates, "file", "native"):
            table.add_ratio("File kept / HDF5", workload.name, at_least(times, 1))
    return table


def swmr(plan: Plan) -> Table:
    table = Table("Steps per second of an unmodified SWMR writer that appends, and flushes the file")
    cases = {
        "Native, no reader": (0, ()),
        "Under the connector, no reader": (0, ("writer",)),
        "Native, stock reader": (1, ()),
        "Under the connector, stock reader": (1, ("writer",)),
        "Under the connector, reader too": (1, ("writer", "reader")),
    }
    for workload in plan.workloads if "swmr" in plan.transports else []:
        runs = {
            case: Run("swmr", workload, readers=readers, under_connector=roles)
            for case, (readers, roles) in cases.items()
        }
        rates = medians(plan.bench.compare(runs), lambda outcome: outcome.steps_per_s)
        table.add_figures(workload.name, rates)
        for readers in "no reader", "stock reader":
            if times := ratio(rates, f"Under the connector, {readers}", f"Native, {readers}"):
                table.add_ratio(f"Connector / native, {readers}", workload.name, Cell(times))
    return table


def _reading_later(
    plan: Plan, title: str, workloads: Sequence[Workload], *transports: str, **options: bool
) -> Table:
    table = Table(title)
    for workload in workloads:
        # A queue with a limit would keep the writer from getting ahead.
        runs = {
            name: replace(run, settings={})
            for name, run in plan.runs(workload, *transports, **options).items()
        }
        outcomes = plan.bench.briefly(0.4).compare(runs)
        rates = medians(outcomes, lambda outcome: outcome.steps_per_s)
        written = medians(outcomes, lambda outcome: 1e6 / outcome.writer_wall_us)
        table.add_figures(workload.name, {TRANSPORTS[name]: rate for name, rate in rates.items()})
        for name in sorted(rates.keys() & {"file", "stream"}):
            table.add_ratio(
                f"{TRANSPORTS[name]} / its writing", workload.name, at_least(rates[name] / written[name], 1)
            )
        if times := ratio(rates, "file", *(name for name in ("swmr", "bp5") if name in transports)):
            table.add_ratio("File kept / the best peer", workload.name, at_least(times, 1))
    return table


def replay(plan: Plan) -> Table:
    title = "Steps per second reading a finished file from its first step, in the page cache"
    return _reading_later(plan, title, plan.workloads, "file", "swmr", "bp5", replay=True)


def replay_python(plan: Plan) -> Table:
    title = "Steps per second reading a finished file in Python, beside h5py"
    return _reading_later(
        plan,
        title,
        plan.workloads[: 1 if plan.bench.effort.quick else None],
        "file",
        "swmr",
        replay=True,
        python_reader=True,
    )


def catch_up(plan: Plan) -> Table:
    title = "Steps per second of a reader that is a whole run behind a live writer"
    return _reading_later(plan, title, plan.workloads, "stream", "file", "swmr", "bp5", behind=True)


def memory(plan: Plan) -> Table:
    steps = 1000 if plan.bench.effort.quick else 1_000_000
    table = Table(f"The writer's peak resident MiB over {steps:,} steps, with a live subscriber")
    bound_mib = (ARENA_BYTES + MEMORY_ALLOWANCE_BYTES) / MIB
    for transport, name in (("stream", "tick"), ("stream", "tail"), ("file", "tick")):
        workload = NAMED[name]
        if transport not in plan.transports or workload not in plan.workloads:
            continue
        settings = {"arena_bytes": str(ARENA_BYTES)}
        if name == "tail":
            # These come to 30 GiB, so the writer blocks before a slow subscriber could make it spill.
            settings["queue_limit"] = str(ARENA_BYTES // 2 // workload.step_bytes)
        if outcome := plan.bench.attempt(Run(transport, workload, steps, settings)):
            peak_mib = outcome.writer["peak_rss_bytes"] / MIB
            table.add_ratio(f"{TRANSPORTS[transport]}, at most", name, at_most(peak_mib, bound_mib))
    return table


def python_reader(plan: Plan) -> Table:
    table = Table("Steps per second from a C++ writer to a Python reader")
    for workload in _python_workloads(plan):
        rates = measure_rates(plan, table, plan.runs(workload, "stream", "sst", python_reader=True))
        if times := ratio(rates, "stream", "sst"):
            table.add_ratio("Stream only / SST", workload.name, Cell(times))
    return table


def python(plan: Plan) -> Table:
    table = Table("Steps per second with Python on both sides")
    for workload in _python_workloads(plan):
        name = workload.name
        runs = plan.runs(workload, "stream", "sst", "file", "swmr", python_writer=True, python_reader=True)
        rates = measure_rates(plan, table, runs)
        if times := ratio(rates, "stream", "sst"):
            table.add_ratio("Stream only / SST", name, at_least(times, PYTHON_TARGETS.get(name)))
        if times := ratio(rates, "file", "swmr"):
            table.add_ratio("File kept / h5py SWMR", name, at_least(times, PYTHON_FILE_TARGETS.get(name)))
    return table


def _in_folder(measure: Callable[[Path, Plan], Table]) -> Callable[[Plan], Table]:
    """A section that runs in this process."""

    def section(plan: Plan) -> Table:
        with TemporaryDirectory(dir=plan.bench.launcher.scratch) as folder:
            return measure(Path(folder), plan)

    return section


def mpi(plan: Plan) -> Table:
    table = Table("Steps per second from two ranks")
    for whole in plan.workloads:
        workload = _for_ranks(whole, 2, max(4, whole.variable_bytes // 2))
        runs = plan.runs(workload, "stream", "sst", ranks=2)
        rates = measure_rates(plan, table, runs | plan.runs(workload, "file", "native", ranks=2, readers=0))
        if times := ratio(rates, "stream", "sst"):
            table.add_ratio("Stream only / SST", whole.name, at_least(times, 2))
        if times := ratio(rates, "file", "native"):
            table.add_ratio("File kept / HDF5, with no reader", whole.name, at_least(times, 0.8))
    return table


def mpi_control(plan: Plan) -> Table:
    table = Table("MPI calls and their bytes at rank 0, for a step in which each rank appends 32 KiB")
    for ranks in (2,) if plan.bench.effort.quick else (2, 4, 8, 16, 32):
        workload = _for_ranks(NAMED["tail"], ranks, NAMED["tail"].variable_bytes)
        for name, run in plan.runs(
            workload, "stream", "file", "native", ranks=ranks, readers=0, steps=10
        ).items():
            if outcome := plan.bench.attempt(run):
                counts = {
                    f"{TRANSPORTS[name]}: {kind}": outcome.writer[kind] / 10 for kind in ("calls", "bytes")
                }
                table.add_figures(f"{ranks} ranks", counts)
    return table


def _for_ranks(workload: Workload, ranks: int, block_bytes: int) -> Workload:
    """Each rank's block of a dataset counts as a variable."""
    return replace(workload, variables=ranks * workload.variables, variable_bytes=block_bytes)


# These need a build with MPI, which can run no others.
MPI_SECTIONS: dict[str, Callable[[Plan], Table]] = {"mpi": mpi, "mpi-control": mpi_control}

SECTIONS: dict[str, Callable[[Plan], Table]] = {
    "throughput": throughput,
    "relay": relay,
    "relay-selection": relay_selection,
    "latency": latency,
    "stalls": stalls.stalls,
    "writing": shapes.writing,
    "writing-python": shapes.writing_python,
    "delivery": shapes.delivery,
    "delivery-stream": shapes.delivery_stream,
    "delivery-python": shapes.delivery_python,
    "subscribers": subscribers,
    "fan-out": fan_out,
    "alone": alone,
    "swmr": swmr,
    "replay": replay,
    "replay-python": replay_python,
    "catch-up": catch_up,
    "tools": _in_folder(lambda folder, plan: tools.commands(plan.bench, folder)),
    "start-up": _in_folder(lambda folder, plan: tools.start_up(plan.bench, folder)),
    "memory": memory,
    "python-reader": python_reader,
    "python": python,
    "narrowing": _in_folder(lambda folder, plan: narrowing.beside_numpy(folder, plan.bench.effort.quick)),
    "extent": _in_folder(lambda folder, _: narrowing.by_extent(folder)),
    "history": _in_folder(
        lambda folder, plan: history_costs.sizes(
            folder, plan.bench.launcher.binary.with_name("h5stream"), plan.bench.effort.quick
        )
    ),
    "interruption": _in_folder(lambda folder, plan: leaving.interruption(folder, plan.bench.effort.quick)),
    "early-break": _in_folder(lambda folder, plan: leaving.early_break(folder, plan.bench.effort.quick)),
    "never-stepping": lambda plan: drop_in.never_stepping(plan.bench),
    "commits": lambda plan: drop_in.commits(plan.bench),
    "reopening": lambda plan: drop_in.reopening(plan.bench),
    "opening": _in_folder(lambda folder, plan: history_costs.opening(folder, plan.bench.effort.quick)),
}


def _python_workloads(plan: Plan) -> list[Workload]:
    return [each for each in plan.workloads if each.name in PYTHON_TARGETS or each.name not in NAMED]
