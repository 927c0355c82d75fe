"""Calls of level 3 with every flag, and their results by SciPy's BLAS in double precision."""

import ctypes
import itertools
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg.blas

from ape.costs import level3
from ape.dispatch.cache import CACHE

SYMMETRIC, UPDATES, TRIANGULAR = ("symm", "hemm"), ("syrk", "herk", "syr2k", "her2k"), ("trmm", "trsm")
LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
EMULATING = {"f": "fp32f", "F": "fp32f", "d": "fp64r", "D": "fp64r"}


def every_routine(*others):
    names = *SYMMETRIC, *UPDATES, *TRIANGULAR, *others
    pairs = [(name, dtype) for name in names for dtype in LETTERS if dtype in "FD" or not name.startswith("he")]
    return pytest.mark.parametrize(("name", "dtype"), pairs)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(level3, "block_side", lambda problem: 32)
    CACHE.forget()
    yield
    CACHE.forget()


def normal(dtype, *shape, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imaginary if dtype in "FD" else real).astype(dtype)


def flags_of(name, dtype):
    """Yield every combination of SciPy's flags."""
    choices = {"side": (0, 1), "lower": (0, 1)}
    if name in TRIANGULAR:
        choices |= {"trans_a": (0, 1, 2), "diag": (0, 1)}
    elif name not in SYMMETRIC:
        choices = {"lower": (0, 1), "trans": (0, 1, 2) if dtype in "fd" else (0, 1 + name.startswith("he"))}
    return (dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values()))


def scalars_of(name, dtype):
    """Cycle through pairs of alpha and beta. Their number has no factor in common with any count of flags."""
    turn = 0.5 - 0.75j if dtype in "FD" else 0.75
    pairs = (1, 0), (-1, 1), (turn, turn), (3 * turn, 0), (-2, -turn), (1, 1), (0, turn)
    is_real = name == "herk", name.startswith("her")
    return itertools.cycle(
        [tuple(x.real if real else x for x, real in zip(pair, is_real, strict=True)) for pair in pairs]
    )


class Case(NamedTuple):
    """The arrays are those of a call, and hold NaNs wherever BLAS does not look."""

    name: str
    flags: dict
    alpha: complex
    beta: complex
    a: np.ndarray
    b: np.ndarray | None
    c: np.ndarray | None

    @classmethod
    def of(cls, name, dtype, flags, alpha, beta, n=70, other=45, draw=normal):
        """`n` is the side of the square matrix."""
        is_used, diagonal = (
            np.tri(n, dtype=bool)[:: 1 if flags["lower"] else -1, :: 1 if flags["lower"] else -1],
            np.diag_indices(n),
        )
        square = np.where(is_used, draw(dtype, n, n), np.nan).astype(dtype)
        shape = (other, n) if flags.get("side") or flags.get("trans") else (n, other)
        first, second = (draw(dtype, *shape, seed=seed) for seed in (1, 2))
        if name == "trsm":
            square /= 2 * n**0.5
            square[diagonal] += 1
        if flags.get("diag"):
            square[diagonal] = np.nan
        if name.startswith("he"):
            square.imag[diagonal] = 7
        if name in (*SYMMETRIC, *TRIANGULAR):
            a, b, c = square, first, second if name in SYMMETRIC else None
        else:
            a, b, c = first, None if name.endswith("rk") else second, square
        if name.endswith("x"):  # whose caller promises a symmetric or Hermitian result
            weights = np.resize([1, -2, 0.5], other).reshape((-1, 1) if flags["trans"] else -1)
            turn = 1 if name == "syrkx" else np.conj(alpha) if flags["trans"] else alpha
            b = (a * weights * turn).astype(dtype)
        if c is not None and not beta:
            c = np.full_like(c, np.nan)
        return cls(name, flags, alpha, beta, a, b, c)

    @property
    def arrays(self):
        return {name: x for name in "abc" if (x := getattr(self, name)) is not None}

    @property
    def result_name(self):
        return "b" if self.name in TRIANGULAR else "c"

    def call(self, function, arrays, **options):
        beta = {} if self.name in TRIANGULAR else {"beta": self.beta}
        return function(self.alpha, **arrays, **beta, **self.flags, **options)

    def _by_scipy(self, name, change):
        arrays = {
            key: change(np.nan_to_num(x).astype(np.promote_types(x.dtype, "d"))) for key, x in self.arrays.items()
        }
        share, name = (0.5, name.replace("kx", "2k")) if name.endswith("x") else (1, name)
        (function,) = scipy.linalg.blas.get_blas_funcs([name], [arrays["a"]])
        return self._replace(alpha=change(share * self.alpha), beta=change(self.beta)).call(function, arrays)

    def check(self, result, is_native=False):
        """Each entry keeps the product's bound, and a solution has a small error. Nothing else has changed."""
        before = getattr(self, self.result_name)
        expected, unit = self._by_scipy(self.name, lambda x: x), np.finfo(before.dtype).eps / 2
        assert (result.shape, result.dtype) == (before.shape, before.dtype)
        is_written = np.ones(before.shape, bool)
        if self.name not in (*SYMMETRIC, *TRIANGULAR):
            is_written = np.tril(is_written) if self.flags["lower"] else np.triu(is_written)
            np.testing.assert_array_equal(result[~is_written], before[~is_written])
        if self.name.startswith("her"):
            np.testing.assert_array_equal(result.diagonal().imag, 0)
        errors = abs(result - expected)[is_written]
        if self.name == "trsm":
            assert np.linalg.norm(errors) <= 20 * unit * np.linalg.norm(expected), (self.flags, self.alpha)
            return
        sizes = self._by_scipy(self.name.replace("he", "sy"), abs)[is_written]
        fits = sizes < np.finfo(before.dtype).max
        errors, sizes = errors[fits], sizes[fits]
        k = self.a.size // len(before) * (1 + ("2" in self.name)) if "k" in self.name else len(self.a)
        # A part of a complex entry has twice the terms. In double precision the reference rounds too.
        slack = (3 if before.dtype.kind == "c" else 1) * (2 if unit < 1e-10 else 1)
        assert (errors <= slack * (k + 22) * (unit * sizes + np.finfo(before.dtype).smallest_subnormal)).all(), (
            self.flags,
            self.alpha,
        )
        assert np.linalg.norm(errors) <= (40 if is_native else 12) * unit * np.linalg.norm(sizes), (
            self.flags,
            self.alpha,
        )

    def words(self, places, integer=ctypes.c_int64):
        """Return cuBLAS's arguments after the handle. `places` has each matrix's address and leading dimension."""
        dtype, flags, name = self.a.dtype, self.flags, self.name
        real = np.finfo(dtype).dtype
        kinds = real if name == "herk" else dtype, real if name.startswith("her") else dtype
        alpha, beta = (
            np.array([x, 0], kind).ctypes.data_as(ctypes.c_void_p)
            for x, kind in zip((self.alpha, self.beta), kinds, strict=True)
        )
        a, b, c = ([ctypes.c_void_p(places[x][0]), integer(places[x][1])] if x in places else [] for x in "abc")
        uplo = 1 - flags["lower"]
        if name in SYMMETRIC:
            return flags["side"], uplo, *map(integer, self.b.shape), alpha, *a, *b, beta, *c
        if name in TRIANGULAR:
            first = flags["side"], uplo, flags["trans_a"], flags["diag"], *map(integer, self.b.shape)
            return *first, alpha, *a, *b, *(c or b) * (name == "trmm")
        return (
            uplo,
            flags["trans"],
            *map(integer, self.a.shape[:: -1 if flags["trans"] else 1]),
            alpha,
            *a,
            *b,
            beta,
            *c,
        )


def cases(name, dtype, **sizes):
    for flags, scalars in zip(2 * [*flags_of(name, dtype)], scalars_of(name, dtype), strict=False):
        yield Case.of(name, dtype, flags, *scalars, **sizes)
