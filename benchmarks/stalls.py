"""How long a step can keep a paced writer, over several checkpoints."""

from launch import LATENCY_WARM_UP_STEPS
from measure import percentile
from plan import TRANSPORTS, Plan
from table import Table

PERIODS_US = {"tick": 1000, "tail": 1000, "frame": 20_000}
OTHER_PERIOD_US = 200_000
RUN_LENGTH = 8  # times that of other runs. A checkpoint comes about every second.


def stalls(plan: Plan) -> Table:
    table = Table("Microseconds that a step keeps a paced writer that has no reader", turned=True)
    effort = plan.bench.effort
    workloads = [each for each in plan.workloads if each.name in PERIODS_US] or plan.workloads
    for workload in workloads[:1] if effort.quick else workloads:
        period_us = PERIODS_US.get(workload.name, OTHER_PERIOD_US)
        samples = 8 if effort.quick else round(RUN_LENGTH * effort.seconds * 1e6 / period_us)
        pace = {"steps": LATENCY_WARM_UP_STEPS + samples, "period_us": period_us}
        table.notes.append(f"{workload.name}: {samples:,} steps, one every {period_us / 1000:g} ms")
        for traffic in False, True:
            runs = plan.runs(workload, "file", "swmr", readers=0, disk_traffic=traffic, **pace)
            for name, run in runs.items():
                if outcome := plan.bench.attempt(run):
                    took_us = outcome.writer_steps_us
                    figures = {f"p{percent}": percentile(took_us, percent) for percent in (50, 99)}
                    case = f"{workload.name}{', other disk traffic' * traffic}: {TRANSPORTS[name]}"
                    table.add_figures(case, figures | {"Worst": max(took_us)})
    return table
