"""Routing takes every square product from some size on, and the user's workspace limit holds for it."""

import struct

import pytest

import ape
from ape.costs import Card
from ape.cuda.runtime import cublas
from ape.dispatch import blas_keys, questions, settings

H200 = Card("NVIDIA H200", (9, 0), 132, memory=140 << 30)
H100 = Card("NVIDIA H100", (9, 0), 132, bandwidth=3.35e12)
RTX_4090 = Card("NVIDIA GeForce RTX 4090", (8, 9), 128, 2.5e9, 1e12, memory=24 << 30)
TYPES = {dtype.name: code for code, dtype in blas_keys.DTYPES.items()}


def offered(dtype, n, card):
    """Return whether the interposer takes the product, and its workspace."""
    sizes = dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc"), n)
    given = {"type": TYPES[dtype], "batch": 1, "algo": 1, "alpha": 1.0, "is_offered": 1, **sizes}
    key = blas_keys.Key(**dict.fromkeys(blas_keys.Key._fields, 0) | given)
    reason, *_, workspace = struct.unpack_from("6q", questions._on_an_offer(key, card))
    return reason == 0, workspace


@pytest.fixture(autouse=True)
def _cublas(monkeypatch):
    monkeypatch.setattr(cublas, "refusal", lambda: None)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("card", [H200, H100, RTX_4090], ids=lambda x: x.name)
def test_no_larger_product_is_left_than_one_that_is_taken(card, dtype):
    taken = [offered(dtype, n, card)[0] for n in (*range(200, 5000, 37), *range(5000, 20001, 750))]
    assert taken == sorted(taken)
    assert set(taken) == {False, True}


def test_the_routed_limit_follows_the_cards_memory_in_double_precision():
    assert 4 << 30 < offered("float64", 16384, H200)[1] <= H200.memory // 16
    assert 0 < offered("float64", 16384, RTX_4090)[1] <= RTX_4090.memory // 16


def test_a_limit_of_the_users_raises_or_lowers_it():
    assert 0 < offered("float32", 16384, H200)[1] <= settings.routed_limit() == 960 << 20
    previous = ape.set_workspace_limit(4 << 30)
    assert 0 < offered("float64", 16384, H200)[1] <= settings.routed_limit() == 4 << 30
    ape.set_workspace_limit(3 << 30)
    assert 2 << 30 < offered("float32", 16384, H200)[1] <= 3 << 30
    assert 0 < offered("float64", 16384, H200)[1] <= 3 << 30
    ape.set_workspace_limit(previous)
    assert settings.routed_limit() == 960 << 20
