"""The shapes that programs write, beside the peers: written alone, and delivered live."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launch import Run
from measure import medians
from plan import Plan, ratio
from table import Cell, Table
from tuning import stream_settings
from workloads import Workload

Runs = Mapping[str, Run]


def _compare(
    plan: Plan, title: str, runs_of: Callable[[Workload], Runs], ratios: Mapping[str, Sequence[str]]
) -> Table:
    """`ratios` has, for some of the runs, the peers that they are set against."""
    table = Table(title, turned=True)
    bench = plan.bench.briefly(0.25)
    for shape in plan.shapes:
        runs = {name: run for name, run in runs_of(shape).items() if _chosen(plan, run)}
        rates = medians(bench.compare(runs), lambda outcome: outcome.steps_per_s)
        table.add_figures(shape.name, rates)
        table.notes.append(f"{shape.name}: {shape}")
        for ours, peers in ratios.items():
            if times := ratio(rates, ours, *(peer for peer in peers if peer in runs)):
                table.add_ratio(f"{ours} / {' or '.join(peers)}", shape.name, Cell(times))
    return table


def _chosen(plan: Plan, run: Run) -> bool:
    return ("native" if run.transport == "h5py" else run.transport) in plan.transports


def _sampled(plan: Plan) -> Plan:
    """Starting Python or SST takes too long for a quick run to try every shape."""
    return replace(plan, shapes=plan.shapes[-4::3]) if plan.bench.effort.quick else plan


def _swmr(shape: Workload) -> Run:
    """A stock reader can fail on a deflated chunk that is being written again, so that writer runs alone."""
    return Run("swmr", shape, readers=0 if shape.form == "deflate" and shape.chunk else 1)


def writing(plan: Plan) -> Table:
    def runs_of(shape: Workload) -> Runs:
        return {
            "File kept": Run("file", shape, settings={"latest": "1"}, readers=0),
            "HDF5": Run("native", shape, readers=0),
        }

    title = "Steps per second from C with no subscriber, beside HDF5 flushing every step"
    return _compare(plan, title, runs_of, {"File kept": ["HDF5"]})


def writing_python(plan: Plan) -> Table:
    def runs_of(shape: Workload) -> Runs:
        native = Run("h5py", shape, readers=0, python_writer=True)
        return {
            "Package": replace(native, transport="file"),
            "h5stream run": replace(native, under_connector=("writer",)),
            "h5py": native,
        }

    title = "Steps per second from Python with no subscriber, beside h5py flushing every step"
    return _compare(_sampled(plan), title, runs_of, {"Package": ["h5py"], "h5stream run": ["h5py"]})


def delivery(plan: Plan) -> Table:
    def runs_of(shape: Workload) -> Runs:
        runs = {"File kept": Run("file", shape, settings={"latest": "1"}), "SWMR": _swmr(shape)}
        if shape.form == "strings":  # which SWMR does not support
            del runs["SWMR"]
        # This ADIOS2 has no deflate, and would keep a different file.
        return runs if shape.form == "deflate" else runs | {"BP5": Run("bp5", shape)}

    title = "Steps per second from C to a live reader, with the file kept"
    return _compare(plan, title, runs_of, {"File kept": ["SWMR", "BP5"]})


def delivery_python(plan: Plan) -> Table:
    def runs_of(shape: Workload) -> Runs:
        stock = replace(_swmr(shape), python_reader=True)
        package = Run("file", shape, settings={"latest": "1"}, python_reader=True)
        unmodified = replace(stock, under_connector=("writer", "reader"))
        return {"Package": package} | (
            {} if shape.form == "strings" else {"h5stream run": unmodified, "h5py SWMR": stock}
        )

    title = "Steps per second from C to a live reader in Python, with the file kept"
    return _compare(_sampled(plan), title, runs_of, {"Package": ["h5py SWMR"], "h5stream run": ["h5py SWMR"]})


def delivery_stream(plan: Plan) -> Table:
    def runs_of(shape: Workload) -> Runs:
        settings = {**stream_settings(shape, plan.policy), "cpp": "1"}
        return {
            "Stream only": Run("stream", shape, settings=settings),
            "Relay": Run("relay", shape, settings=settings | {"na": "tcp"}),
            "SST": Run("sst", shape),
        }

    title = "Steps per second from C++ to a live reader, with no file"
    return _compare(_sampled(plan), title, runs_of, {"Stream only": ["SST"], "Relay": ["SST"]})
