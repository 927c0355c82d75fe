"""What routing weighs for a convolution: cuDNN's time in FP32 on a good day, and ours on an ordinary one.

The constants come from 800 random 2-D layers on an H200, a tenth of them with cuDNN's autotuner too. Layers with one
or three axes are given the rates of a direct sum.
"""

from ape.costs.cards import Rates
from ape.problem import Sliding

# By what a pass makes, in TFLOP/s: for 1 x 1 taps; a direct sum; and with a stride of 1, 3 x 3 taps and 5 x 5 or more.
# For the last two cuDNN has Winograd's method and FFTs.
_RATES = {"y": (36, 36, 40, 45), "x": (40, 40, 40, 140), "weight": (20, 28, 150, 70)}
_MARGIN = 1.15


def cudnn(rates: Rates, forward: Sliding, makes: str) -> float:
    is_dense = len(forward.taps) == 2 and all(x.stride == x.dilation == 1 for x in forward.slides)
    method = (max(forward.taps) > 1) + is_dense * ((min(forward.taps) >= 3) + (min(forward.taps) >= 5))
    summing = 2 * forward.out.size * forward.k / (1e12 * _RATES[makes][method] * rates.fp32)
    return 15e-6 + summing + (forward.a.nbytes + forward.b.nbytes + forward.out.nbytes) / (2e12 * rates.memory)


def ours(rates: Rates, forward: Sliding, makes: str, estimate: float) -> float:
    """The engines' `estimate` is for operands that are read along their rows. A layer's are gathered."""
    x = forward.a
    skips = abs(x.strides[-1]) >= abs(x.strides[-2]) and any(slide.stride > 1 for slide in forward.slides)
    gathered = 1.3 * forward.b.nbytes + 0.6 * x.nbytes * (skips and makes == "x")
    return _MARGIN * (estimate * (1.3 if skips else 1.1) + 1e-12 * gathered / rates.memory)
