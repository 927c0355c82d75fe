"""The cost model of the Hopper kernels: times in seconds, from constants measured on an H200."""

from ape.cuda.layout import ceil_div

_US = 1e-6
_BYTES_PER_SECOND = 3.8e12

# By the streamed kernel's width: a step along k, and starting and finishing a block that has its tile to itself.
_STREAMED_STEP = {16: 0.40 * _US, 32: 0.45 * _US, 48: 0.5 * _US, 64: 0.60 * _US, 128: 1.0 * _US}
_STREAMED_BLOCK = {16: 3.0 * _US, 32: 3.2 * _US, 48: 3.4 * _US, 64: 3.6 * _US, 128: 4.5 * _US}


def streamed(width: int, team: int, planes: int, clusters: int, at_once: int, steps: int, n_bytes: int) -> float:
    """For this many clusters, of which `at_once` run together, and whose blocks each take `steps` steps."""
    waves = ceil_div(clusters, at_once)
    fixed = _STREAMED_BLOCK[width] + 0.1 * _US * team
    busy = max(waves * (fixed + steps * _STREAMED_STEP[width]), fixed + n_bytes / _BYTES_PER_SECOND)
    return 1 * _US + busy + (planes > 1) * (2.5 + 0.03 * planes) * _US


def packed(pack_bytes: int, tile_lines: float, launches: int) -> float:
    """`tile_lines` is the busiest block's work, in products of one line for one entry."""
    return (3 + 1.8 * launches) * _US + pack_bytes / 3e12 + tile_lines * 9.5e-12
