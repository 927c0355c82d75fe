"""Calls of cuBLAS through a build of the interposer, on the paper GPU."""

import ctypes
import itertools
import os
import re
from ctypes import c_char_p, c_int64, c_void_p
from functools import cache

import numpy as np

from ape.algos import Algo
from ape.native import build
from ape.routing import interposer
from tests.support import native

LEFT = 77  # the status of a call that reaches the stub
TYPES = {"f": 0, "d": 1, "e": 2, "F": 4, "D": 5}  # as cudaDataType
COMPUTES = {"f": 68, "d": 70, "e": 68, "F": 68, "D": 70}
LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}

# The number, the bytes and the default of cuBLASLt's attributes. test_abi.py compares them with the real library.
OF_A_PRODUCT = {
    "COMPUTE_TYPE": (0, 4, 68),
    "SCALE_TYPE": (1, 4, 0),
    "POINTER_MODE": (2, 4, 0),
    "TRANSA": (3, 4, 0),
    "TRANSB": (4, 4, 0),
    "TRANSC": (5, 4, 0),
    "FILL_MODE": (6, 4, 2),
    "EPILOGUE": (7, 4, 1),
    "BIAS_POINTER": (8, 8, 0),
    "BIAS_BATCH_STRIDE": (10, 8, 0),
    **{f"{x}_SCALE_POINTER": (17 + at, 8, 0) for at, x in enumerate("ABCD")},
    "AMAX_D_POINTER": (21, 8, 0),
    "BIAS_DATA_TYPE": (26, 4, -1),
    "ATOMIC_SYNC_IN_COUNTERS_POINTER": (29, 8, 0),
    "ATOMIC_SYNC_OUT_COUNTERS_POINTER": (30, 8, 0),
}
OF_A_LAYOUT = {
    "TYPE": (0, 4, 0),
    "ORDER": (1, 4, 0),
    "ROWS": (2, 8, 1),
    "COLS": (3, 8, 1),
    "LD": (4, 8, 1),
    "BATCH_COUNT": (5, 4, 1),
    "STRIDED_BATCH_OFFSET": (6, 8, 0),
    "PLANE_OFFSET": (7, 8, 0),
    "BATCH_MODE": (8, 4, 0),
}

_SIZES, _SCALARS = "transa transb m n k alpha", ("alpha", "beta")

# The parameters after the handle, as cuBLAS's manual has them.
_FORMS = {
    "gemm_v2": f"{_SIZES} a lda b ldb beta c ldc",
    "gemmStridedBatched": f"{_SIZES} a lda stride_a b ldb stride_b beta c ldc stride_c batch",
    "gemmBatched": f"{_SIZES} a lda b ldb beta c ldc batch",
    "gemmEx": f"{_SIZES} a a_type lda b b_type ldb beta c c_type ldc",
    "GemmEx": f"{_SIZES} a a_type lda b b_type ldb beta c c_type ldc compute algo",
    "GemmStridedBatchedEx": f"{_SIZES} a a_type lda stride_a b b_type ldb stride_b beta c c_type ldc stride_c batch "
    "compute algo",
}


class Handle(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("release", "math_mode", "pointer_mode", "stream", "status", "calls")),
        ("function", c_char_p),
        ("words", c_int64 * 24),
    )


def descriptor(table, given):
    attributes = np.zeros((40, 2), "q")
    assert given.keys() <= table.keys()
    for name, (number, size, default) in table.items():
        attributes[number] = size, given.get(name, default)
    return attributes


@cache
def _libraries():
    folder = native.on_paper()
    ctypes.CDLL(str(folder / "libpaperblas-all.so"))
    # An earlier `enable` may have made the real libape global.
    library, libc = ctypes.CDLL(str(folder / build.INTERPOSER.name), os.RTLD_DEEPBIND), ctypes.CDLL(None)
    library.ape_counts.restype = libc.dlvsym.restype = c_void_p
    return library, libc


class Front:
    """The interposer. After a call, `counts` are what it added to the report, and `queued` what it gave the GPU."""

    def __init__(self, gpu):
        self.gpu, self.stubs, self.handle = gpu, gpu.stubs, Handle(13, status=LEFT)
        self.library, self._libc = _libraries()
        self.stubs.library.ape_renew_allowance()
        self.route("auto")
        self._seen = self.totals()

    def route(self, algo):
        self.library.ape_route(algo and Algo(algo).value.encode())

    def totals(self):
        address = self.library.ape_counts(ctypes.byref(size := ctypes.c_size_t()))
        return ctypes.string_at(address, size.value) if address else b""

    def forget(self):
        """Leave the calls so far out of the next one's counts."""
        self._seen = self.totals()

    def hook(self, name):
        version = {"cublasLt": "libcublasLt.so.13", "cusolver": "libcusolver.so.12"}.get(name[:8], "libcublas.so.13")
        address = self._libc.dlvsym(c_void_p(self.library._handle), name.encode(), version.encode())
        return ctypes.CFUNCTYPE(ctypes.c_int, *[c_int64] * 24)(address)

    def call(self, name, *arguments):
        """Return the reason for which the call was left, once it is clear that cuBLAS got all of it or nothing."""
        given = [ctypes.addressof(self.handle), *(x.ctypes.data if np.ndim(x) else int(x) for x in arguments)]
        self.handle.calls, self.gpu.queued = 0, []
        self.status = self.hook(name)(*given, *[0] * (24 - len(given)))
        self.queued, self.gpu.queued = self.gpu.queued, []
        for at, (x, y) in enumerate(itertools.pairwise(self.queued)):
            if (x.name, y.name) == ("set", "wait"):  # the first call clears the counters
                self.counters, self.queued = x.call[0], self.queued[:at] + self.queued[at + 2 :]
        before, self._seen = self._seen, self.totals()
        self.counts = list(interposer.counts_in(self._seen, before))
        assert self.handle.calls == (self.status == LEFT)
        if self.handle.calls:
            assert (self.handle.function.decode(), self.handle.words[: len(given)]) == (name, given)
        if not self.counts:
            return "uncounted"
        (counted,) = self.counts
        assert (counted.calls, self.status == 0) == (1, counted.reason is None)
        return counted.reason

    def gemm(self, name, dtype, values):
        """Call any form of gemm. The upper half of each word that holds an int is rubbish, as it may be in C."""
        form = re.fullmatch(r"cublas[SDCZ]?(\w+?)(_64)?", name)
        narrow = r"trans.|._type|compute|algo" + r"|[mnk]|ld.|batch" * (not form[2])
        values = {"compute": COMPUTES[dtype], "algo": -1, **{f"{x}_type": TYPES[dtype] for x in "abc"}, **values}
        values |= {x: 0 if values[x] is None else np.array([values[x]], dtype) for x in _SCALARS}
        parameters = _FORMS["gemm_v2" if form[1] == "gemm3m" else form[1].replace("3m", "")].split()
        return self.call(
            name, *(values[x] % 2**32 + (0x5A5A << 40) if re.fullmatch(narrow, x) else values[x] for x in parameters)
        )

    def matmul(self, dtype, values, row_major="", **changes):
        """Call cublasLtMatmul, which adds `addend`. `changes` are its attributes, or with a prefix a layout's."""
        x = {"addend": values["c"], "ldaddend": values["ldc"], "stride_addend": values["stride_c"], **values}

        def layout(name, rows, columns, operation=0):
            is_row_major = name in row_major.split()
            sides = (columns, rows) if bool(operation) != is_row_major else (rows, columns)
            given = dict(
                zip(OF_A_LAYOUT, (TYPES[dtype], is_row_major, *sides, x[f"ld{name}"], x["batch"]), strict=False)
            )
            own = {key.partition("_")[2]: value for key, value in changes.items() if key.startswith(f"{name}_")}
            return descriptor(OF_A_LAYOUT, given | {"STRIDED_BATCH_OFFSET": x[f"stride_{name}"]} | own)

        how = {"COMPUTE_TYPE": COMPUTES[dtype], "SCALE_TYPE": TYPES[dtype]}
        how |= {f"TRANS{name.upper()}": x[f"trans{name}"] ^ (name in row_major.split()) for name in "ab"}
        return self.call(
            "cublasLtMatmul",
            descriptor(OF_A_PRODUCT, how | {key: value for key, value in changes.items() if key.isupper()}),
            0 if x["alpha"] is None else np.array([x["alpha"]], dtype),
            *(x["a"], layout("a", x["m"], x["k"], x["transa"]), x["b"], layout("b", x["k"], x["n"], x["transb"])),
            0 if x["beta"] is None else np.array([x["beta"]], dtype),
            *(x["addend"], layout("addend", x["m"], x["n"]), x["c"], layout("c", x["m"], x["n"])),
            *(0, 0, 0, self.handle.stream),
        )
