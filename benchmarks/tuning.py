"""The settings that each transport may run with. Where there are several, measure.py keeps the best."""

from launch import Settings
from workloads import Workload

QUEUE_LIMIT = 2  # steps that a writer of large steps may be ahead, for SST and vol-stream alike

_PULL = {"SpeculativePreloadMode": "OFF"}  # the reader asks for each array
_PUSH = {"SpeculativePreloadMode": "ON"}  # the writer sends every step unasked
_LEARN = _PULL | {"lock": "1"}  # the writer sends what the reader asked for in the first step
_ENET_CONTROL = {"ControlTransport": "enet"}
_ENET = _ENET_CONTROL | {"WANDataTransport": "enet"}


def sst_candidates(workload: Workload) -> list[Settings]:
    """The likeliest comes first. A QueueLimit of 0 is no limit."""
    if workload.variable_bytes == 4:
        # Single values travel with the metadata, so only the control plane matters. _LEARN crashes on them.
        candidates = [(_PULL | _ENET_CONTROL, 32), (_PULL | _ENET, 0), (_PUSH | _ENET, 0), (_PULL, 32)]
    elif workload.large:
        candidates = [
            (_PUSH, QUEUE_LIMIT),
            (_LEARN, QUEUE_LIMIT),
            (_PUSH | {"MarshalMethod": "BP"}, QUEUE_LIMIT),
        ]
        if workload.variables <= 16:  # each costs a round trip
            candidates.append((_PULL, QUEUE_LIMIT))
    else:
        candidates = [(_PUSH, 32), (_PUSH, 0), (_PUSH | {"MarshalMethod": "FFS"}, 32), (_LEARN, 32)]
    return [settings | {"QueueLimit": str(limit)} for settings, limit in candidates]


def stream_settings(workload: Workload, policy: str) -> Settings:
    """`policy` is "block", "default", or "matched", which blocks on the workloads where SST must."""
    blocks = policy == "block" or (policy == "matched" and workload.large)
    return {"queue_limit": str(QUEUE_LIMIT)} if blocks else {}
