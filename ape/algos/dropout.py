"""The hash by which dropout keeps attention's probabilities. `cuda/kernels/attention/heads.cuh` is its twin.

Each query and each key draws a 32-bit hash from the seed and its own place, by SplitMix64's mixing (Steele, Lea and
Flood, 2014). The product of two hashes decides for their pair, so any pass can go over the pairs in any order.
The functions take int64 arrays of any framework.
"""

from typing import Any

_WORD = 2**32 - 1


def _shifted(x: Any, bits: int) -> Any:
    """Shift to the right, as if x had no sign."""
    return x >> bits & (1 << 64 - bits) - 1


def hashes(seed: Any, heads: Any, rows: Any, are_keys: bool) -> Any:
    """Return the hashes of these rows of the heads with these numbers in the whole batch."""
    x = seed + (2 * heads + int(are_keys) << 32 | rows) * (0x9E3779B97F4A7C15 - 2**64)
    x = (x ^ _shifted(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ _shifted(x, 27)) * (0x94D049BB133111EB - 2**64)
    return _shifted(x, 32) | 1


def keeps(of_queries: Any, of_keys: Any, probability: float) -> Any:
    product = of_queries * of_keys
    return (product ^ product >> 32) & _WORD >= min(int(probability * 2**32), _WORD)


def boost(probability: float) -> float:
    """Return the factor by which dropout scales the probabilities that it keeps."""
    return 1 / (1 - probability) if probability < 1 else 0
