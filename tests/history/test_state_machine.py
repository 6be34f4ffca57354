"""Random HDF5 operations, commits, aborts and reopenings, with native HDF5 as the model."""

import itertools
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
RECORD = np.dtype([("id", "i2"), ("name", h5py.string_dtype())])
WITH_POINTERS = {
    "text": h5py.string_dtype(),
    "ragged": h5py.vlen_dtype("i4"),
    "record": RECORD,
    "reference": h5py.ref_dtype,
}
TARGETS = ["targets/0", "targets/1"]  # of references; never deleted
EVERYTHING = ["*", "*@*"]
picked = []  # keeps handles open


def objects(f, kind):
    found = []
    f.visititems(lambda _, node: found.append(node) if isinstance(node, kind) else None)
    return found


def pick(choices, index):
    picked.append(choices[index % len(choices)] if choices else None)
    return picked[-1]


def values(f, shape, dtype, seed):
    numbers = np.random.default_rng(seed).integers(0, 100 if seed % 5 else 1, shape)
    if not dtype.hasobject:
        return numbers.astype(dtype)
    array = np.empty(shape, dtype)
    for at, number in np.ndenumerate(numbers):
        if dtype == RECORD:
            array[at] = number, "é" * number
        elif h5py.check_ref_dtype(dtype):
            array[at] = f[TARGETS[number % 2]].ref if number % 7 else h5py.Reference()
        else:
            array[at] = "é" * number if h5py.check_string_dtype(dtype) else np.arange(number, dtype="i4")
    return array


def fill(dataset, where, seed):
    """h5py's own assignment would take sequences of one length for another dimension."""
    shape = np.empty(dataset.shape)[where].shape
    dataset.write_direct(values(dataset.file, shape, dataset.dtype, seed), dest_sel=where)


def create(f, name, layout, dtype, shape, seed):
    delete(f, name)
    if dtype in WITH_POINTERS:
        layout = {key: value for key, value in layout.items() if key in ("chunks", "maxshape")}
        dtype, shape = WITH_POINTERS[dtype], (shape[0], shape[1] % 9)
    dataset = f.create_dataset(name, shape, dtype, **layout)
    if seed % 3:
        fill(dataset, np.s_[:], seed)


def write(f, index, start, stride, seed):
    if (dataset := pick(objects(f, h5py.Dataset), index)) and dataset.size:
        fill(dataset, np.s_[start % dataset.shape[0] :, start % dataset.shape[1] :: stride], seed)


def resize(f, index, rows, seed):
    if (dataset := pick(objects(f, h5py.Dataset), index)) and dataset.chunks:
        before = len(dataset)
        dataset.resize(max(before + rows, 0), axis=0)
        if rows > 0 and seed % 4:
            fill(dataset, np.s_[before:], seed)


def delete(f, name):
    if f.get(name, getlink=True) is not None:
        del f[name]


def link(f, index, name, kind):
    dataset = pick(objects(f, h5py.Dataset), index)
    if dataset and f.get(name, getlink=True) is None:
        if kind == "move":
            f.move(dataset.name, name)
        elif kind == "copy":
            if not h5py.check_ref_dtype(dataset.dtype):  # native HDF5 fails on some of those
                f.copy(dataset, name)
        else:
            f[name] = dataset if kind == "hard" else h5py.SoftLink(dataset.name)


def set_attribute(f, index, name, value):
    node = pick([f, *objects(f, h5py.Dataset | h5py.Group)], index)
    if value is None:
        node.attrs.pop(name, None)
    else:
        node.attrs[name] = value


WRITES = st.one_of(
    st.tuples(st.just(write), PICKS, PICKS, st.integers(1, 3), PICKS),
    st.tuples(st.just(resize), PICKS, st.integers(-2, 4), PICKS),
)
OPERATIONS = st.one_of(
    st.tuples(
        st.just(create),
        NAMES,
        st.sampled_from(LAYOUTS),
        st.sampled_from(["f8", "u1", ">i4", *WITH_POINTERS]),
        st.tuples(st.integers(1, 6), st.sampled_from([1, 5, 130, 700])),
        PICKS,
    ),
    WRITES,
    st.tuples(st.just(delete), NAMES | st.sampled_from(["g", "g/h"])),
    st.tuples(st.just(link), PICKS, NAMES, st.sampled_from(["hard", "soft", "move", "copy"])),
    st.tuples(
        st.just(set_attribute), PICKS, st.sampled_from("pq"), st.sampled_from([None, 1, "é", np.arange(99.0)])
    ),
)
BATCHES = st.lists(OPERATIONS, min_size=1, max_size=6)


class AbortError(Exception):
    pass


def comparable(element):
    """One form for an element from h5py and from a subscriber. To h5py, an unset string is empty."""
    if isinstance(element, tuple | list):
        return [comparable(part) for part in element]
    if isinstance(element, np.ndarray):
        return comparable(element.tolist())
    return b"" if element is None else element.encode() if isinstance(element, str) else element


def arrived(array):
    """The flat places of the elements that are not masked."""
    mask = np.ma.getmaskarray(array)
    return np.flatnonzero(~(mask[mask.dtype.names[0]] if mask.dtype.names else mask))


def delivered(step):
    """Unlike `comparable`, this tells None from an empty string."""
    return step.phys, {
        path: (a.shape, a.dtype, arrived(a).tolist(), repr(np.ma.getdata(a).ravel()[arrived(a)].tolist()))
        for path, a in step.items()
    }


class Stream(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.path, self.model_path = self.folder / "run.h5", self.folder / "model.h5"
        self.model = h5py.File(self.model_path, "w")
        self.states, self.live = [], []
        self.open("w")
        for f, name in itertools.product((self.model, self.writer.h5), TARGETS):
            f.create_group(name)

    def open(self, mode):
        self.writer = volstream.create(self.path, mode, sync="off")
        self.reader = volstream.follow(self.path, EVERYTHING, from_step=len(self.states))

    def apply(self, batch, *files, keep_handles=False):
        for operation, *arguments in batch:
            for f in files:
                operation(f, *arguments)
                if not keep_handles:
                    picked.clear()

    def expected(self, path, places):
        """The model's elements, with references as the addresses that they have in the stream's file."""
        owner, _, attribute = path.partition("@")
        node = self.model[owner or "/"]
        elements = np.ravel(node.attrs[attribute] if attribute else node[()])[places].tolist()
        if attribute or not h5py.check_ref_dtype(node.dtype):
            return elements
        targets = [self.writer.h5[self.model[ref].name].id if ref else None for ref in elements]
        return [(h5py.h5o.get_info(id).addr if id else 0).to_bytes(8, "little") for id in targets]

    @rule(batch=st.lists(WRITES, min_size=1, max_size=3))
    def commit_only_writes(self, batch):
        self.commit(batch, keep_handles=True)

    @rule(batch=BATCHES, keep_handles=st.booleans())
    def commit(self, batch, keep_handles):
        with self.writer.step():
            self.apply(batch, self.model, self.writer.h5, keep_handles=keep_handles)
        picked.clear()
        self.states.append(contents(self.model))
        assert at_step(None, self.path) == self.states[-1]
        step = self.reader.next_step()
        for path, array in step.items():
            places = arrived(array)
            got = np.ma.getdata(array).ravel()[places]
            assert comparable(got) == comparable(self.expected(path, places)), path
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
            with volstream.follow(self.path, EVERYTHING, from_step=0) as replay:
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
