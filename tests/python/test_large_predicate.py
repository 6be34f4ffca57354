import numpy as np
import volstream


def test_a_predicate_on_an_array_too_large_for_the_cache_is_exact():
    values = np.random.default_rng(0).integers(0, 1000, (4 << 20) + 1777, np.int16)
    with volstream.create("run.h5", store="none") as out, volstream.follow("run.h5", "/d") as stream:
        stream.subscribe_predicate("/d", ">=", 500)
        with out.step():
            out.write("/d", values)
        assert np.array_equal(stream.next_step()["/d"].mask, values < 500)
