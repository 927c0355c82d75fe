"""A wrong argument is named, in the error that NumPy would raise, before anything is written."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_same_bits
from tests.support.errors import refused
from tests.support.targets import CUBLAS, NUMPY, on, on_every_engine


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


# The product is 3 by 5, with k = 4.
MISTAKES = [
    ("a", zeros(3, 4, dtype=np.float64), TypeError),
    ("b", zeros(4, 5, dtype=np.float16), TypeError),
    ("c", zeros(3, 5, dtype=np.int32), TypeError),
    ("out", zeros(3, 5, dtype=np.float64), TypeError),
    ("a", [[1.0] * 4] * 3, TypeError),
    ("b", None, TypeError),
    ("c", 1.0, TypeError),
    ("a", zeros(4), ValueError),
    ("b", zeros(1, 4, 5), ValueError),
    ("b", zeros(5, 5), ValueError),
    ("c", zeros(1, 5), ValueError),
    ("out", zeros(5, 3), ValueError),
    ("alpha", "2", TypeError),
    ("alpha", 1j, TypeError),
    ("beta", None, TypeError),
    ("alpha", 1e39, OverflowError),
    ("beta", 10**400, OverflowError),
    ("alpha", 1e-50, ValueError),
    ("trans_a", "N", TypeError),
    ("trans_b", 2, TypeError),
    ("algo", "fp33", ValueError),
    ("algo", 3, TypeError),
    ("engine", "tpu", ValueError),
    ("engine", 0, TypeError),
]


@on_every_engine
@pytest.mark.parametrize(("name", "value", "error"), MISTAKES, ids=[f"{x[0]}-{x[2].__name__}" for x in MISTAKES])
def test_a_wrong_argument(target, name, value, error):
    before = {"a": data.normal(3, 4), "b": data.normal(4, 5), "c": data.normal(3, 5), "out": data.normal(3, 5)}
    arrays = {key: target.put(x) for key, x in before.items()}
    wrong = target.put(value) if isinstance(value, np.ndarray) else value
    for function in (ape.gemm_fp32, ape.explain):
        with refused(error, f"`{name}`"):
            function(**{**arrays, "engine": target.engine, name: wrong})
    for key, x in before.items():
        assert_same_bits(target.get(arrays[key]), x)


def test_unknown_names_come_with_the_choices():
    with refused(ValueError, "auto_strict.*fp32f.*native"):
        ape.matmul(zeros(1, 1), zeros(1, 1), algo="best")
    with refused(ValueError, "hopper, cublas, numpy"):
        ape.matmul(zeros(1, 1), zeros(1, 1), engine="best")


def test_a_read_only_out():
    out = zeros(2, 2)
    out.flags.writeable = False
    with refused(ValueError, "`out` is read-only"):
        ape.gemm_fp32(out + 1, out + 1, out=out)
    assert not out.any()


@on_every_engine
@pytest.mark.parametrize("strides", [(0, 4), (4, 0), (4, 4)], ids=str)
def test_an_out_whose_elements_share_memory(target, strides):
    a, memory = target.put(data.normal(3, 3)), target.put(zeros(9))
    with refused(ValueError, "`out`"):
        target.call(ape.matmul, a, a, out=target.xp.lib.stride_tricks.as_strided(memory, (3, 3), strides))
    assert not target.get(memory).any()


def test_a_masked_array():
    with refused(TypeError, "`b` is a masked array"):
        ape.matmul(zeros(2, 2), np.ma.masked_array(zeros(2, 2)))


@on(CUBLAS)
@pytest.mark.parametrize("name", ["a", "b", "c", "out"])
def test_mixed_devices(target, name):
    arrays = {key: target.put(zeros(2, 2)) for key in ("a", "b", "c", "out")}
    with refused(ValueError, f"`{name}` is on the host"):
        ape.gemm_fp32(**{**arrays, name: zeros(2, 2)})


@on(CUBLAS)
def test_a_gpu_array_is_never_computed_on_the_cpu(target):
    a = target.put(zeros(2, 2))
    with refused(ValueError, "`engine` 'numpy'"):
        NUMPY.call(ape.matmul, a, a)
