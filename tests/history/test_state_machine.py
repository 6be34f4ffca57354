"""Random HDF5 operations, commits, aborts and reopenings, with native HDF5 as the model."""

import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import volstream
from history_support import at_step, contents, h5stream, stock
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

NAMES = st.sampled_from(["a", "b", "g/a", "g/b", "g/h/c"])
PICKS = st.integers(0, 1000)
LAYOUTS = [
    {"fillvalue": 0},  # with none, what is unwritten is undefined
    {"chunks": (1, 7), "maxshape": (None, None)},
    {"chunks": (4, 64), "maxshape": (None, None), "fillvalue": 3},
    {"chunks": (3, 50), "maxshape": (None, None), "compression": "gzip", "shuffle": True},
    {"chunks": (2, 200), "maxshape": (None, None), "fletcher32": True},
]


def objects(f, kind):
    found = []
    f.visititems(lambda _, node: found.append(node) if isinstance(node, kind) else None)
    return found


def pick(choices, index):
    return choices[index % len(choices)] if choices else None


def values(shape, dtype, seed):
    numbers = np.random.default_rng(seed).integers(0, 100 if seed % 5 else 1, shape)
    return numbers.astype(str).astype(object) if dtype.hasobject else numbers.astype(dtype)


def create(f, name, layout, dtype, shape, seed):
    delete(f, name)
    if dtype == "text":
        layout = {key: value for key, value in layout.items() if key in ("chunks", "maxshape")}
        dtype, shape = h5py.string_dtype(), (shape[0], shape[1] % 9)
    dataset = f.create_dataset(name, shape, dtype, **layout)
    if seed % 3:
        dataset[...] = values(shape, dataset.dtype, seed)


def write(f, index, start, stride, seed):
    if (dataset := pick(objects(f, h5py.Dataset), index)) and dataset.size:
        where = np.s_[start % dataset.shape[0] :, start % dataset.shape[1] :: stride]
        dataset[where] = values(np.empty(dataset.shape)[where].shape, dataset.dtype, seed)


def resize(f, index, rows, seed):
    if (dataset := pick(objects(f, h5py.Dataset), index)) and dataset.chunks:
        before = len(dataset)
        dataset.resize(max(before + rows, 0), axis=0)
        if rows > 0 and seed % 4:
            dataset[before:] = values((rows, dataset.shape[1]), dataset.dtype, seed)


def delete(f, name):
    if f.get(name, getlink=True) is not None:
        del f[name]


def link(f, index, name, kind):
    dataset = pick(objects(f, h5py.Dataset), index)
    if dataset and f.get(name, getlink=True) is None:
        if kind == "move":
            f.move(dataset.name, name)
        elif kind == "copy":
            f.copy(dataset, name)
        else:
            f[name] = dataset if kind == "hard" else h5py.SoftLink(dataset.name)


def set_attribute(f, index, name, value):
    node = pick([f, *objects(f, h5py.Dataset | h5py.Group)], index)
    if value is None:
        node.attrs.pop(name, None)
    else:
        node.attrs[name] = value


OPERATIONS = st.one_of(
    st.tuples(
        st.just(create),
        NAMES,
        st.sampled_from(LAYOUTS),
        st.sampled_from(["f8", "u1", ">i4", "text"]),
        st.tuples(st.integers(1, 6), st.sampled_from([1, 5, 130, 700])),
        PICKS,
    ),
    st.tuples(st.just(write), PICKS, PICKS, st.integers(1, 3), PICKS),
    st.tuples(st.just(resize), PICKS, st.integers(-2, 4), PICKS),
    st.tuples(st.just(delete), NAMES | st.sampled_from(["g", "g/h"])),
    st.tuples(st.just(link), PICKS, NAMES, st.sampled_from(["hard", "soft", "move", "copy"])),
    st.tuples(
        st.just(set_attribute), PICKS, st.sampled_from("pq"), st.sampled_from([None, 1, "é", np.arange(99.0)])
    ),
)
BATCHES = st.lists(OPERATIONS, min_size=1, max_size=6)


class AbortError(Exception):
    pass


def delivered(step):
    """Masked elements become None."""
    return step.phys, {path: (array.shape, np.ma.asarray(array).tolist()) for path, array in step.items()}


class Stream(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.path, self.model_path = self.folder / "run.h5", self.folder / "model.h5"
        self.model = h5py.File(self.model_path, "w")
        self.states, self.live = [], []
        self.open("w")

    def open(self, mode):
        self.writer = volstream.create(self.path, mode, sync="off")
        self.reader = volstream.follow(self.path, from_step=len(self.states))

    def apply(self, batch, *files):
        for operation, *arguments in batch:
            for f in files:
                operation(f, *arguments)

    @rule(batch=BATCHES)
    def commit(self, batch):
        with self.writer.step():
            self.apply(batch, self.model, self.writer.h5)
        self.states.append(contents(self.model))
        assert at_step(None, self.path) == self.states[-1]
        step = self.reader.next_step()
        for path, array in step.items():
            known = ~np.ma.getmaskarray(array)
            assert np.array_equal(np.ma.getdata(array)[known], self.model[path][()][known]), path
        self.live.append(delivered(step))

    @rule(batch=BATCHES)
    def abort(self, batch):
        try:
            with self.writer.step():
                self.apply(batch, self.writer.h5)
                raise AbortError
        except AbortError:
            assert contents(self.writer.h5) == contents(self.model)

    @rule(batch=BATCHES)
    def work_outside_steps(self, batch):
        self.apply(batch, self.model, self.writer.h5)

    @rule()
    def reopen(self):
        self.reader.close()
        self.writer.close()
        assert stock(self.path) == contents(self.model)
        self.open("a")
        assert self.writer.steps == len(self.states)

    @rule(index=PICKS)
    def look_back(self, index):
        if self.states:
            step = index % len(self.states)
            assert at_step(step, self.path) == self.states[step]

    def teardown(self):
        self.reader.close()
        self.writer.close()
        with self.model:
            assert stock(self.path) == contents(self.model)
        assert [at_step(step, self.path) for step in range(len(self.states))] == self.states
        if self.states:
            with volstream.follow(self.path, from_step=0) as replay:
                assert [delivered(step) for step in replay][: len(self.live)] == self.live
            h5stream("verify", self.path)
        shutil.rmtree(self.folder)


TestEverySnapshotEqualsNativeAndLiveEqualsReplay = Stream.TestCase
TestEverySnapshotEqualsNativeAndLiveEqualsReplay.settings = settings(
    max_examples=80,
    stateful_step_count=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
