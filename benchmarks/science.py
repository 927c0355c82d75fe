"""CuPy and JAX programs and tensor networks, on a Hopper GPU: `python -m benchmarks.science [GROUP ...]`.

Each row ends with the relative errors: ours; the peer's. The exit status is 1 if a target is missed.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import opt_einsum
import torch

import ape
from ape.measure.accuracy import relative_error
from ape.measure.timing import sustained_seconds
from benchmarks.command import SHRINK, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure

# Capital letters are bonds of the state, u to w those of the operator, and the rest are spins.
_NETWORKS = {
    "An overlap of matrix product states": "AB,ApC,CqD,BpE,EqF->DF",
    "DMRG's two-site Hamiltonian": "AuB,BpqC,uprv,vqsw,DwC->ArsD",
}
_BOND, _OPERATOR_BOND, _SPIN = 1024, 5, 2
_WIDTH, _LAYERS = 4096, 4


def _line(title: str, target: float, seconds: tuple[float, float], ours: float, theirs: float) -> Line:
    speedup, is_right = seconds[1] / seconds[0], ours <= 2 * theirs
    text = f"{title}: {speedup:.2f}x, target {target}  {ours:.1e}; {theirs:.1e}"
    return Line(speedup >= target and is_right, text, compared(seconds, (ours, theirs), is_right, title=title))


def cupy_script(at: Setting) -> Iterator[Line]:
    def run(*launcher: str) -> list[float]:
        command = [sys.executable, *launcher, os.path.join(os.path.dirname(__file__), "workloads", "cupy_script.py")]
        return [*map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split())]

    if at.place.is_gpu:
        (routed, ours), (plain, theirs) = run("-m", "ape", "run"), run()
        yield _line("A CuPy script", 3.3, (routed, plain), ours, theirs)


def jax_training(at: Setting) -> Iterator[Line]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    def loss(layers: Any, x: Any, y: Any) -> Any:
        for weight, bias in layers:
            x = jax.nn.gelu(x @ weight + bias)
        return ((x - y) ** 2).mean()

    def train(layers: Any, x: Any, y: Any) -> Any:
        gradients = jax.grad(loss)(layers, x, y)
        return jax.tree.map(lambda value, gradient: value - 0.1 * gradient, layers, gradients), gradients[0][0]

    n = at.size(_WIDTH, _WIDTH // SHRINK)
    x, y, *weights = np.random.default_rng(0).standard_normal((2 + _LAYERS, n, n), np.float32)
    inputs = jax.device_put(([(weight * (2 / n) ** 0.5, np.zeros(n, np.float32)) for weight in weights], x, y))
    step, wait = jax.jit(train), lambda: jax.block_until_ready(inputs[1][0] + 0)

    def measured() -> tuple[float, Any]:
        seconds = sustained_seconds(lambda: step(*inputs), wait, 0 if at.is_small else 0.5, 2)
        return seconds, np.asarray(step(*inputs)[1])

    with jax.enable_x64():
        exact = np.asarray(step(*jax.tree.map(lambda z: z.astype(np.float64), inputs))[1])
    with jax.default_matmul_precision("highest"):
        plain, theirs = measured()
        with enabled(at.algo()):
            routed, ours = measured()
    yield _line("A JAX MLP", 2.5, (routed, plain), *(relative_error(z, exact) for z in (ours, theirs)))


def networks(at: Setting) -> Iterator[Line]:
    """Time `ape.einsum` against the fastest of opt_einsum and the frameworks' own, all with the same order."""
    bond, seconds = at.size(_BOND, _BOND // SHRINK), partial(at.seconds, budget=0.2)
    for name, subscripts in _NETWORKS.items():
        terms = subscripts.partition("->")[0].split(",")
        shapes = [[bond if x.isupper() else _OPERATOR_BOND if x >= "u" else _SPIN for x in term] for term in terms]
        tensors = [at.normal(*shape, dtype=torch.complex64) for shape in shapes]
        expression = opt_einsum.contract_expression(subscripts, *map(tuple, shapes))
        peers = [partial(expression, *tensors), partial(torch.einsum, subscripts, *tensors)]
        if at.place.is_gpu:
            import cupy

            peers.append(partial(expression, *map(cupy.asarray, tensors)))
        ours = partial(ape.einsum, subscripts, *tensors, algo=at.algo())
        exact = expression(*(x.cdouble() for x in tensors))
        errors = (relative_error(step(), exact) for step in (ours, peers[0]))
        yield _line(name, 2.5, (seconds(ours), min(map(seconds, peers))), *errors)


GROUPS: dict[str, Callable[[Setting], Iterator[Line]]] = {
    "cupy": cupy_script,
    "networks": networks,
    "jax": jax_training,
}


def main() -> int:
    options, rows = parse_with_words(parser_for("benchmarks.science", __doc__), [(name,) for name in GROUPS])
    place = place_to_measure(options.tiny)
    return report((line for (name,) in rows for line in GROUPS[name](Setting(place))), options, place.name)


if __name__ == "__main__":
    exit_with(main)
