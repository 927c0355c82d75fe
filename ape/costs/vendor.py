"""cuDNN's time for a convolution in FP32, as fast as it is in the best tenth of cases; and rough times for the report.

cuDNN's constants come from random layers of every form on an H200, with cuDNN's autotuner on.
"""

from ape.costs.cards import Rates
from ape.problem import Sliding

# cuDNN's methods. The last two need two axes and a stride of 1, and at least 3 x 3 taps and 5 x 5 taps.
_POINTWISE, _DIRECT, _WINOGRAD, _FFT = range(4)

# By a pass's result and then its method: TFLOP/s, and picoseconds for each byte of the tensors.
_METHODS = {
    "y": ((45, 0.25), (43, 0.15), (40, 0.5), (45, 0.5)),
    "x": ((43, 0.55), (38, 0.45), (40, 0.5), (140, 0.5)),
    "weight": ((35, 0.55), (35, 0.35), (200, 1.9), (160, 1.9)),
}
_FFT_RATE, _FFT_LEAST = 130, 32  # the forward pass reaches this rate with at least these many images and channels


def is_slow_for_a_depthwise_weight(forward: Sliding) -> bool:
    """Whether cuDNN lacks a fast kernel for that gradient, from channels-last images. It has them for two sizes."""
    side = max(forward.taps)
    return side >= 3 and (side not in (3, 5) or forward.matrices % 4 > 0)


def cudnn_slowly(rates: Rates, forward: Sliding) -> float:
    return 20e-6 + 2 * forward.out.size * forward.k / (2e12 * rates.fp32)


def cudnn(rates: Rates, forward: Sliding, role: str) -> float:
    is_dense = len(forward.taps) == 2 and all(x.stride == x.dilation == 1 for x in forward.slides)
    method = _DIRECT if max(forward.taps) > 1 else _POINTWISE
    if is_dense and min(forward.taps) >= 3:
        method = _FFT if min(forward.taps) >= 5 else _WINOGRAD
    (rate, per_byte), (_, images, *_, channels) = _METHODS[role][method], forward.a.shape
    if role == "y" and method == _FFT and min(images, channels, forward.n) >= _FFT_LEAST:
        rate = _FFT_RATE
    summing = 2 * forward.out.size * forward.k / (1e12 * rate * rates.fp32)
    moving = 1e-12 * per_byte * (forward.a.nbytes + forward.b.nbytes + forward.out.nbytes) / rates.memory
    return (10e-6 if method == _POINTWISE else 20e-6) + summing + moving


def roughly(rates: Rates, arithmetic: str, calls: int, flops: float) -> float:
    """Return the time of calls whose shapes are unknown. `arithmetic` says how they were computed, or what they are."""
    rate = {
        "fp32": 45e12 * rates.fp32,
        "fp64": 55e12 * rates.fp64,
        "tf32": 300e12 * rates.tensor,
        "narrow": 600e12 * rates.tensor,
        "emulated": 170e12 * rates.tensor,
        "eigh": 3.5e12 * rates.memory,
        "eig": 1e12 * rates.memory,
        "svd": 1e12 * rates.memory,
    }[arithmetic]
    return 4e-6 * calls + flops / rate
