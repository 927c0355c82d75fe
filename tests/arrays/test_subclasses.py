"""A subclass that gives its values a meaning of its own is refused, and any other is read."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.functions import ARGUMENTS
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, using

X = data.normal(8, 8)


def as_subclass(x, **methods):
    kind = type("Metres", (type(x),), methods)
    return x.as_subclass(kind) if hasattr(x, "as_subclass") else x.view(type=kind)


def _passes_on(cls, function, types, arguments=(), options=None):
    return super(cls, cls).__torch_function__(function, types, arguments, options)


@using(NUMPY_KIT, CUPY, TORCH_CPU)
@pytest.mark.parametrize("call", ARGUMENTS.values(), ids=ARGUMENTS)
def test_a_subclass_with_its_own_arithmetic(kit, call):
    hook = {"__torch_function__": classmethod(_passes_on)} if kit is TORCH_CPU else {"__array_ufunc__": None}
    with refused(TypeError, f"is a Metres, whose own {next(iter(hook))}"):
        call(kit.put(X), kit.put(X), lambda x: as_subclass(x, **hook))


@using(NUMPY_KIT, CUPY, TORCH_CPU)
def test_a_subclass_without(kit):
    assert_contract(kit.get(ape.matmul(kit.put(X), as_subclass(kit.put(X), label="harmless"))), X, X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_numpys_own_matrices_and_memory_maps(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert_contract(ape.matmul(np.matrix(X), np.load(tmp_path / "x.npy", mmap_mode="r")), X, X)


def test_a_wrapper_that_forwards_its_attributes_to_bare_values():
    class Quantity:
        __array_ufunc__ = None

        def __getattr__(self, name):
            return getattr(X, name)

    with refused(TypeError, "`b` must be .* not Quantity"):
        ape.matmul(X, Quantity())


@using(TORCH_CPU)
def test_in_ape_torch_the_subclass_has_its_say(kit):
    x = as_subclass(kit.put(X), __torch_function__=classmethod(_passes_on))
    result = pytest.importorskip("ape.torch").matmul(x, x)
    assert type(result) is type(x)
    assert_contract(result.numpy(), X, X)


@pytest.mark.parametrize("name", ["alpha", "beta"])
def test_a_scalar_with_units(name):
    with refused(TypeError, f"`{name}` is a Metres"):
        ape.gemm_fp32(X, X, X, **{name: as_subclass(np.array(2.0), __array_ufunc__=None)})


def test_a_right_operand_with_a_product_of_its_own():
    with refused(TypeError, "`b` is a Metres, whose own __rmatmul__"):
        ape.matmul(X, as_subclass(X, __rmatmul__=lambda self, other: NotImplemented))
