"""The whole data model works at every step, and steps can be found by the writer's own ids."""

import h5py
import numpy as np
import pytest
import volstream
from history_support import FILE, at_step, contents, forked, h5stream, stock

RAGGED = h5py.vlen_dtype("i4")
RECORD = np.dtype([("name", h5py.string_dtype()), ("hits", RAGGED), ("tags", h5py.string_dtype(), (2,))])


def append(f, name, dtype, value, **options):
    if name not in f:
        f.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(4,), **options)
    f[name].resize(len(f[name]) + 1, axis=0)
    f[name][-1] = value


def variable_length(f, n):
    append(f, "strings", h5py.string_dtype(), "ß" * 900 * n)
    append(f, "ragged", RAGGED, np.arange(2 + 700 * n), compression="gzip")
    f["strings"][0] = f"rewritten at {n}"
    f.attrs["names"] = [f"name {k}" for k in range(n + 1)]


def nested_variable_length(f, n):
    record = np.array((f"event {n}", np.arange(n + 2, dtype="i4"), ["a" * n, "b"]), RECORD)
    append(f, "records", RECORD, record)
    f["records"][0] = record
    lists = np.empty(1, h5py.vlen_dtype(RAGGED))
    lists[0] = np.array([np.arange(k + 1, dtype="i4") for k in range(n + 2)], RAGGED)
    f.create_dataset(f"lists/{n}", data=lists)


def references(f, n):
    target = f.create_dataset(f"targets/{n}", data=np.arange(10) + n)
    append(f, "objects", h5py.ref_dtype, target.ref)
    append(f, "regions", h5py.regionref_dtype, target.regionref[n : n + 2])
    f.attrs["newest"] = target.ref
    f["targets/0"][0] = -n


def links_and_deletes(f, n):
    f[f"scans/{n}/data"] = np.full(2000, n)
    for name, link in [("hard", f[f"scans/{n}"]), ("soft", h5py.SoftLink(f"/scans/{n}"))]:
        if n > 0:
            del f[name]
        f[name] = link
    f[f"external{n}"] = h5py.ExternalLink("other.h5", f"/{n}")
    if n % 2:
        f.move(f"scans/{n - 1}", f"moved{n}")
    elif n > 0:
        del f[f"moved{n - 1}"]


def filters(f, n):
    kinds = {
        "gzip": {"compression": "gzip", "shuffle": True},
        "lzf": {"compression": "lzf"},
        "checked": {"fletcher32": True},
        "lossy": {"scaleoffset": 2},
    }
    for name, options in kinds.items():
        append(f, name, "f8", n / 7, **options)
        f[name][0] = n / 3
        f[name].id.flush()


@pytest.mark.parametrize("crashed", [False, True], ids=["closed", "crashed"])
@pytest.mark.parametrize(
    "change", [variable_length, nested_variable_length, references, links_and_deletes, filters]
)
def test_every_step_equals_what_native_hdf5_wrote(change, crashed):
    states = []
    for n in range(7):
        with h5py.File("model.h5", "a") as model:
            change(model, n)
        states.append(stock("model.h5"))

    def write(say):
        writer = volstream.create(FILE)
        for n, state in enumerate(states):
            with writer.step():
                change(writer.h5, n)
                assert n == 0 or at_step() == states[n - 1]
            assert at_step() == state
        if not crashed:
            writer.close()
        say("done")

    with forked(write) as (_, lines):
        assert next(lines) == "done"
    assert [at_step(n) for n in range(7)] == states
    h5stream("export", FILE, "out.h5", "--step", 3)
    assert stock("out.h5") == states[3]
    h5stream("recover", FILE)
    assert stock() == states[-1]


def test_a_snapshot_stays_as_it_was_while_the_writer_goes_on_closes_and_reopens():
    with volstream.create(FILE) as writer, writer.step():
        variable_length(writer.h5, 1)
    expected = stock()
    with volstream.create(FILE, "a") as writer:
        with writer.step():
            writer.write("/other", 1)
        held = volstream.snapshot(FILE, 0)
    for n in range(2, 5):
        with volstream.create(FILE, "a") as writer, writer.step():
            variable_length(writer.h5, n)
    with held:
        assert contents(held) == expected


def test_a_restart_that_repeats_logical_ids_supersedes_the_earlier_steps():
    for run, ids in enumerate([range(450, 751, 50), [500, 550]]):
        with volstream.create(FILE, "a") as writer:
            for logical in ids:
                with writer.step(logical=logical):
                    writer.write("/origin", [run, logical])
    assert volstream.logical_steps(FILE) == list(range(450, 751, 50))
    for logical, run in [(450, 0), (500, 1), (550, 1), (600, 0)]:
        with volstream.snapshot(FILE, logical=logical) as f:
            assert f["origin"][:].tolist() == [run, logical]
    with volstream.snapshot(FILE, step=1) as f:
        assert f["origin"][:].tolist() == [0, 500]
    with pytest.raises(KeyError, match="logical id 525"):
        volstream.snapshot(FILE, logical=525)
    h5stream("prune", FILE, "--keep", 3)
    assert volstream.logical_steps(FILE) == [500, 550, 750]
