"""Types, predicates and expectations that a subscriber asks for, and the errors of each."""

import operator

import numpy as np
import pytest
import volstream
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("transport")

OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
EDGES = [
    (np.array([-(2**63), 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1], "i8"), [2**53 + 1, 2**63 - 1, 2**63, 0.5]),
    (np.array([0, 2**64 - 2, 2**64 - 1], ">u8"), [2**64 - 1, -1, np.uint64(2**64 - 2), 2**64]),
    (np.array([np.nan, -np.inf, -0.0, 0.1, np.inf], "f4"), [0, 0.1, np.nan, np.inf, 1e300]),
    (np.array([np.nan, 2.0**53, 1], ">f8"), [2**53 + 1, 1]),
    (np.array([np.nan, 0.5, 3], "f2"), [0.5]),
    (np.array([-128, 0, 127], "i1"), [-129, 127, np.nan]),
    (np.array([True, False]), [True]),
]


@pytest.fixture
def out(store):
    """A writer whose first step has "/numbers" and "/text"."""
    with volstream.create("run.h5", store=store) as writer:
        with writer.step():
            writer.write("/numbers", np.zeros((2, 3), "f4"))
            writer.write("/text", "words")
        yield writer


def test_predicates_compare_as_exactly_as_python_does(deliver):
    cases = [(array, op, value) for array, values in EDGES for value in values for op in OPERATORS]

    def write(out):
        for n, (array, _, _) in enumerate(cases):
            out.write(f"/d{n}", array)

    def prepare(stream):
        for n, (_, op, value) in enumerate(cases):
            stream.subscribe_predicate(f"/d{n}", op, value)

    (step,) = deliver([write], "/d*", prepare=prepare)
    for n, (array, op, value) in enumerate(cases):
        matches = [bool(OPERATORS[op](element, value)) for element in array.astype(object)]
        got = (~np.ma.getmaskarray(step[f"/d{n}"])).tolist() if f"/d{n}" in step else None
        assert got == (matches if any(matches) else None), (array, op, value)


@pytest.mark.parametrize("runs", [False, True])
def test_a_selection_a_predicate_and_a_type_combine_however_scattered_the_matches(deliver, runs):
    image = np.random.default_rng(0).random((90, 70)) * 100

    def overwritten(out):
        out.write("/d", image)
        out.h5["d"][:] = 0

    def prepare(stream):
        stream.subscribe_type("/d", "i2")
        stream.subscribe_predicate("/d", ">", 50.5)

    script = [lambda out: out.write("/d", image), overwritten]
    got = deliver(script, {"/d": np.s_[::2, 5:]}, prepare=prepare, runs=runs)
    want = np.ma.array(image.astype("i2"), mask=image <= 50.5)[::2, 5:]
    if runs:
        flat = np.ma.masked_all(image.size, "i2")
        for run in got:
            flat[run.start : run.start + len(run.data)] = run.data
        assert {run.phys for run in got} == {0}
        assert flat.count() == want.count()
        assert flat.reshape(image.shape)[::2, 5:].tolist() == want.tolist()
    else:
        assert (got[0]["/d"].dtype, got[0].delivery) == ("i2", {"/d": 0})
        assert got[0]["/d"].tolist() == want.tolist()
        assert "/d" not in got[1]


def test_every_number_converts_to_every_other(deliver):
    dtypes = ["i1", "u2", ">i4", "u8", "f2", ">f4", "f8"]
    pairs = [(source, target) for source in dtypes for target in dtypes]
    values = np.arange(100)

    def write(out):
        for n, (source, _) in enumerate(pairs):
            out.write(f"/d{n}", values.astype(source))

    def prepare(stream):
        for n, (_, target) in enumerate(pairs):
            stream.subscribe_type(f"/d{n}", target)

    (step,) = deliver([write], "/d*", prepare=prepare)
    for n, (_, target) in enumerate(pairs):
        assert_array_equal(step[f"/d{n}"], values.astype(target), strict=True)


def test_conversion_clips_and_none_or_subscribing_again_restores(out):
    stream = volstream.follow("run.h5", "/numbers")

    def sent():
        with out.step():
            out.write("/numbers", np.array([[-5, 1.5, 300]] * 2, "f4"))
        return stream.next_step()["/numbers"][0].tolist()

    stream.subscribe_type("/numbers", "u1")
    assert sent() == [0, 1, 255]
    stream.subscribe_type("/numbers", None)
    stream.subscribe_predicate("/numbers", ">", 0)
    assert sent() == [None, 1.5, 300]
    stream.subscribe_type("/numbers", "u1")
    stream.subscribe("/numbers")
    assert sent() == [-5, 1.5, 300]


def test_a_predicate_that_cannot_be_evaluated_is_flagged(store):
    with volstream.create("run.h5", store=store) as out, volstream.follow("run.h5", "/text") as stream:
        stream.subscribe_predicate("/text", ">", 0)
        with out.step():
            out.write("/text", "words")
        step = stream.next_step()
    assert (step["/text"], step.delivery["/text"]) == ("words", volstream.DELIVERY_PREDICATE_UNEVALUATED)


def test_deflate_changes_no_value(deliver):
    (step,) = deliver([lambda out: out.write("/d", np.arange(1000))], deflate=6)
    assert_array_equal(step["/d"], np.arange(1000))


def test_expect_names_a_dataset_that_does_not_exist_yet(deliver):
    script = [lambda out: out.write("/early", 1), lambda out: out.append("/late", [1.0, 2.0])]
    steps = deliver(script, "/late", expect={"/late": ((None, 2), "f8")})
    assert [{path: array.tolist() for path, array in step.items()} for step in steps] == [
        {},
        {"/late": [[1, 2]]},
    ]


@pytest.mark.parametrize("runs", [False, True])
@pytest.mark.parametrize(
    ("expected", "message"), [(((3,), "i4"), "/d.*int32.*float64"), (((4,), "f8"), r"/d.*\(4,\).*\(3,\)")]
)
def test_a_wrong_expectation_names_the_path_and_both_values(deliver, expected, message, runs):
    with pytest.raises(ValueError, match=message):
        deliver([lambda out: out.write("/d", np.zeros(3))], "/d", expect={"/d": expected}, runs=runs)


def test_an_unknown_path_raises_when_the_first_step_arrives(deliver):
    with pytest.raises(KeyError, match=r"/typo.*/d"):
        deliver([lambda out: out.write("/d", 1)], "/typo")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: s.subscribe("/typo"), KeyError, "/typo"),
        (lambda s: s.subscribe("/numbers", deflate=10), ValueError, "deflate.*9.*10"),
        (lambda s: s.subscribe("/numbers", from_step=-1), ValueError, "from_step.*-1"),
        (lambda s: s.subscribe(expect={"/x": 3}), ValueError, "/x.*3"),
        (lambda s: s.subscribe_type("/typo", "f4"), KeyError, "/typo"),
        (lambda s: s.subscribe_type("/numbers", "S3"), ValueError, "/numbers.*float32.*string"),
        (lambda s: s.subscribe_type("/numbers", "nonsense"), ValueError, "/numbers.*nonsense"),
        (lambda s: s.subscribe_type("/numbers", "M8[s]"), ValueError, "/numbers.*datetime64"),
        (lambda s: s.subscribe_type("/text", "f4"), ValueError, "/text.*string.*float32"),
        (lambda s: s.subscribe_predicate("/numbers", "=>", 1), ValueError, "/numbers.*>=.*=>"),
        (lambda s: s.subscribe_predicate("/numbers", ">", "1"), ValueError, "/numbers.*'1'"),
        (lambda s: s.subscribe_predicate("/text", ">", 7), ValueError, "/text.*string.*7"),
        (lambda s: s.next_step(-1), ValueError, "timeout_ms.*-1"),
        (lambda s: s.steps(idle_timeout="soon"), ValueError, "idle_timeout.*soon"),
        (lambda s: volstream.follow("run.h5", shard=(2, 2)), ValueError, "shard 2 of 2"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_the_stream_usable(out, call, error, message):
    with volstream.follow("run.h5", ["/numbers", "/text"]) as stream:
        with pytest.raises(error, match=message):
            call(stream)
        with out.step():
            out.write("/numbers", np.ones((2, 3), "f4"))
        assert_array_equal(stream.next_step()["/numbers"], np.ones((2, 3), "f4"), strict=True)
