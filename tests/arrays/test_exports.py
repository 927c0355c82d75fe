"""What DLPack says about an array, and what it leaves unsaid."""

import ctypes

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.functions import WRITERS
from tests.support.kits import CUPY, NUMPY_KIT, Foreign, using

X = data.normal(8, 8)
READ_ONLY, IS_COPIED = 1, 2

for_each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


class Copying(Foreign):
    """Exports a copy, and does not say so."""

    def __dlpack__(self, **options):
        return self._array.copy(order="K").__dlpack__(**options)


class Flagged(Foreign):
    def __init__(self, array, flags):
        super().__init__(array)
        self._flags = flags

    def __dlpack__(self, **options):
        capsule = self._array.__dlpack__(**options)
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        contents = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(contents + 24).value = self._flags
        return capsule


@using(NUMPY_KIT, CUPY)
@for_each_writer
@pytest.mark.parametrize(
    ("export", "cause"),
    [(Copying, "a copy"), (lambda x: Flagged(x, IS_COPIED), "a copy"), (lambda x: Flagged(x, READ_ONLY), "read-only")],
    ids=["copies_silently", "copies", "read_only"],
)
def test_an_out_that_cannot_be_written(kit, write, export, cause):
    memory = kit.put(np.zeros_like(X))
    with refused(ValueError, f"`(out|C)` .*{cause}"):
        write(kit.put(X), memory, export)
    assert not kit.get(memory).any()


@using(NUMPY_KIT, CUPY)
@for_each_writer
def test_an_out_that_can(kit, write):
    plain, exported = (kit.put(np.zeros_like(X)) for _ in range(2))
    write(kit.put(X), plain, lambda x: x)
    write(kit.put(X), exported, Foreign)
    assert kit.get(plain).all()
    assert_same_bits(kit.get(exported), kit.get(plain))


@using(NUMPY_KIT, CUPY)
def test_copies_and_read_only_exports_are_read(kit):
    assert_contract(kit.get(ape.matmul(Copying(kit.put(X)), Flagged(kit.put(X), READ_ONLY))), X, X)


def test_a_numpy_scalar_is_no_out():
    with refused(ValueError, "`out` is a NumPy scalar"):
        ape.matmul(X[0], X[0], out=np.float32(0))
