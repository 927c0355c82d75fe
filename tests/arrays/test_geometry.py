import itertools

from hypothesis import given
from hypothesis import strategies as st

from ape.arrays import Geometry
from tests.support.problems import FLOAT32

lengths, strides = st.integers(0, 5), st.integers(-7, 7).map(lambda x: 4 * x)
geometries = st.builds(Geometry, st.tuples(lengths, lengths), st.tuples(strides, strides), st.just(FLOAT32), st.just(0))

ORIGIN = 1 << 20


def offsets(x):
    return [i * x.strides[0] + j * x.strides[1] for i, j in itertools.product(*map(range, x.shape))]


@given(geometries)
def test_the_extent_spans_every_element(x):
    assert x.extent() == ((min(offsets(x)), max(offsets(x)) + 4) if x.size else (0, 0))


@given(geometries)
def test_repeated_elements_are_found(x):
    assert x.repeats_elements() == (len(set(offsets(x))) < x.size)


@given(geometries, geometries, strides)
def test_overlap_is_exact(x, y, distance):
    shared = set(offsets(x)) & {distance + offset for offset in offsets(y)}
    assert x.overlaps(ORIGIN, y, ORIGIN + distance) == bool(shared)
