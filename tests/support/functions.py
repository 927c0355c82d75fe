"""Every array argument of every public function, for faults that any of them could have."""

import ape


def _c_function(a, b, c):
    ape.apeGemmFP32(ape.APEHandler(), "N", "N", 8, 8, 8, 1, a, 8, b, 8, 0, c, 8)


def _image(x):
    return x.reshape(8, 1, 8)


def _filters(x):
    return x.reshape(8, 8, 1, 1)


# Each takes a plain 8 by 8 float32 matrix, another, and a function that turns a view of that into the argument.
WRITERS = {
    "matmul": lambda x, y, odd: ape.matmul(x, x, out=odd(y)),
    "gemm_fp32": lambda x, y, odd: ape.gemm_fp32(x, x, x, out=odd(y)),
    "syrk": lambda x, y, odd: ape.syrk(x, out=odd(y)),
    "conv2d": lambda x, y, odd: ape.conv2d(_image(x), _filters(x), out=odd(_image(y))),
    "apeGemmFP32": lambda x, y, odd: _c_function(x.T, x.T, odd(y.T)),
}
READERS = {
    "a": lambda x, y, odd: ape.matmul(odd(y), x),
    "b": lambda x, y, odd: ape.matmul(x, odd(y)),
    "c": lambda x, y, odd: ape.gemm_fp32(x, x, odd(y)),
    "bias": lambda x, y, odd: ape.matmul(x, x, bias=odd(y[0])),
    "residual": lambda x, y, odd: ape.matmul(x, x, residual=odd(y)),
    "grad_at": lambda x, y, odd: ape.matmul(x, x, activation="gelu", grad_at=odd(y)),
    "prepare": lambda x, y, odd: ape.matmul(x, ape.prepare(odd(y))),
    "syrk-a": lambda x, y, odd: ape.syrk(odd(y)),
    "syrk-c": lambda x, y, odd: ape.syrk(x, odd(y)),
    "conv2d-x": lambda x, y, odd: ape.conv2d(odd(_image(y)), _filters(x)),
    "conv2d-weight": lambda x, y, odd: ape.conv2d(_image(x), odd(_filters(y))),
    "conv2d-bias": lambda x, y, odd: ape.conv2d(_image(x), _filters(x), odd(y[0])),
}
ARGUMENTS = {
    **READERS,
    **{f"{name}-out": write for name, write in WRITERS.items()},
    "explain": lambda x, y, odd: ape.explain(x, odd(y)),
    "apeGemmFP32-A": lambda x, y, odd: _c_function(odd(y.T), x.T, (x + 0).T),
}
