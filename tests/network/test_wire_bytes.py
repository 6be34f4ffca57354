"""Only what was asked for crosses the wire. The judge is a count of the bytes on the socket."""

import zlib

import h5py
import numpy as np
import pytest
import volstream
from numpy.testing import assert_array_equal

SIDE = 2048
SLACK = 1024
RANDOM = np.random.default_rng(0)
FRAME = RANDOM.integers(0, 1000, (SIDE, SIDE), "u2")
SMOOTH = (np.arange(512 * 512, dtype="u2") // 64).reshape(512, 512)


@pytest.fixture(params=["none-live", "file-live", "file-replay"])
def cost(request, wire):
    """Writes one step. Returns it as it is delivered, and the bytes that that took in both directions."""
    store, pace = request.param.split("-")

    def measure(write, selections, prepare=lambda stream: None, scheme="tcp", **options):
        def follow():
            stream = volstream.follow(wire.address("run.h5", scheme), selections, **options)
            prepare(stream)
            return stream

        with volstream.create("run.h5", store=store) as out:
            stream = follow() if pace == "live" else None
            with out.step():
                write(out)
        with stream or follow() as stream:
            before = len(wire.up) + len(wire.down)
            step = stream.next_step()
            return step, len(wire.up) + len(wire.down) - before

    return measure


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_column_costs_its_values(cost, scheme):
    def write(out):
        out.write("/frame", FRAME)
        out.write("/other", FRAME)

    step, size = cost(write, {"/frame": np.s_[:, 77]}, scheme=scheme)
    assert_array_equal(step["/frame"], FRAME[:, 77])
    assert 2 * SIDE <= size <= 2 * SIDE + SLACK


def test_scattered_hits_cost_their_values_and_indices(cost):
    frame = FRAME.copy()
    frame.flat[np.random.default_rng(1).choice(frame.size, 160, replace=False)] = 5000 + np.arange(160)
    step, size = cost(
        lambda out: out.write("/frame", frame), "/frame", lambda s: s.subscribe_predicate("/frame", ">", 4000)
    )
    assert_array_equal(step["/frame"].mask, frame <= 4000)
    assert_array_equal(step["/frame"].compressed(), frame[frame > 4000])
    assert size <= 160 * (2 + 4) + SLACK


def test_a_step_with_no_match_sends_no_payload(cost):
    step, size = cost(
        lambda out: out.write("/frame", FRAME), "/frame", lambda s: s.subscribe_predicate("/frame", ">", 4000)
    )
    assert (step.phys, len(step)) == (0, 0)
    assert size < 200


def test_a_type_is_converted_before_the_wire(cost):
    values = np.linspace(0, 200, 100_000)
    step, size = cost(lambda out: out.write("/x", values), "/x", lambda s: s.subscribe_type("/x", "u1"))
    assert_array_equal(step["/x"], values.astype("u1"))
    assert size <= values.size + SLACK


@pytest.mark.parametrize(
    "options",
    [{"deflate": 4}, {"compression": {"compression": h5py.h5z.FILTER_SZIP, "compression_opts": (32, 16)}}],
)
def test_each_subscriber_may_have_its_data_compressed(cost, options):
    step, size = cost(lambda out: out.write("/x", SMOOTH), "/x", **options)
    assert_array_equal(step["/x"], SMOOTH)
    assert size < SMOOTH.nbytes / 5


def test_matches_are_compressed_too(cost):
    def prepare(stream):
        stream.subscribe_predicate("/x", ">=", 256)

    step, size = cost(lambda out: out.write("/x", SMOOTH), "/x", prepare, deflate=1)
    assert_array_equal(step["/x"].compressed(), SMOOTH[SMOOTH >= 256])
    assert size < SMOOTH.nbytes / 10


def test_what_does_not_compress_costs_no_more_for_trying(cost):
    noise = np.random.default_rng(2).integers(0, 256, 100_000, "u1")
    step, size = cost(lambda out: out.write("/x", noise), "/x", deflate=9)
    assert_array_equal(step["/x"], noise)
    assert size <= noise.size + 200


def write_chunk(packed):
    def write(out):
        dataset = out.h5.create_dataset("x", (1, 512, 512), "u2", chunks=(1, 512, 512), compression="gzip")
        dataset.id.write_direct_chunk((0, 0, 0), packed)

    return write


@pytest.mark.parametrize("deflate", [None, 9])
def test_a_compressed_chunk_passes_as_it_is(cost, wire, deflate):
    packed = zlib.compress(SMOOTH.tobytes(), 1)
    step, size = cost(write_chunk(packed), "/x", deflate=deflate)
    assert_array_equal(step["/x"][0], SMOOTH)
    assert packed in wire.down
    assert size <= len(packed) + SLACK


def test_of_a_compressed_chunk_only_the_selected_part_is_sent(cost):
    noise = FRAME[:512, :512]
    step, size = cost(write_chunk(zlib.compress(noise.tobytes())), {"/x": np.s_[:, :, 3]})
    assert_array_equal(step["/x"][0], noise[:, 3])
    assert size <= 2 * 512 + SLACK


def test_a_chunk_that_is_damaged_on_the_way_never_reaches_its_filter(cost, wire):
    packed = zlib.compress(SMOOTH.tobytes(), 1)
    wire.spoil = lambda data: data.replace(packed[100:132], bytes(32))
    with pytest.raises(volstream.Error, match="damaged on the network"):
        cost(write_chunk(packed), "/x")


def test_a_step_that_was_damaged_on_the_way_is_fetched_again(wire, store):
    packed = zlib.compress(SMOOTH.tobytes(), 1)
    with volstream.create("run.h5", store=store) as out:
        stream = volstream.follow(wire.address("run.h5"))
        with out.step():
            write_chunk(packed)(out)
    wire.spoil = lambda data: data.replace(packed[100:132], bytes(32))
    with pytest.raises(volstream.Error, match="damaged on the network"):
        stream.next_step()
    wire.spoil = None
    (step,) = stream
    assert_array_equal(step["/x"][0], SMOOTH)


def test_a_filter_that_either_end_lacks_is_refused_by_name(relay):
    with volstream.create("run.h5"), volstream.open(relay / "run.h5") as stream:
        with pytest.raises(volstream.Error, match="filter 31999 is not installed"):
            stream.subscribe(compression={"compression": 31999})
        # Importing h5py gives this process LZF, but not the relay's.
        with pytest.raises(volstream.Error, match=r"tcp://.*filter 32000 is not installed"):
            stream.subscribe(compression={"compression": h5py.h5z.FILTER_LZF})
        stream.subscribe(deflate=1)
