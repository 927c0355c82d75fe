"""What routing weighs a convolution against: the least time that cuDNN takes in FP32, and how far ours may stray.

The constants bound measurements of random layers on an H200, with cuDNN's autotuner and without.
"""

from ape.costs.cards import Rates
from ape.problem import Convolution

# By what a pass makes: TFLOP/s of a direct sum, of Winograd's method on 3 x 3 taps, and of an FFT on more.
_RATES = {"y": (40, 50, 80), "x": (40, 55, 140), "weight": (28, 150, 150)}


def cudnn(rates: Rates, forward: Convolution, makes: str) -> float:
    is_dense = all(x.stride == x.dilation == 1 for x in forward.slides)
    method = (min(forward.taps) >= 3) + (min(forward.taps) >= 5) if is_dense else 0
    summing = 2 * forward.out.size * forward.k / (1e12 * _RATES[makes][method] * rates.fp32)
    return 1e-5 + summing + (forward.a.nbytes + forward.b.nbytes + forward.out.nbytes) / (4e12 * rates.memory)


def convolution_margin(forward: Convolution, makes: str) -> float:
    """Our estimate assumes that neighbours along k, and in the result, are neighbours in memory."""
    is_strided = any(x.stride > 1 for x in forward.slides)
    if makes == "weight":
        return 3.5 if abs(forward.a.strides[4]) < abs(forward.a.strides[3]) else 2.2
    return (2.2 if makes == "x" else 1.7) if is_strided else 1.3
