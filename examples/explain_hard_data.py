"""What happens when values lie too far apart for FP16 pieces: the time changes, and the accuracy does not."""

import numpy as np

import ape
from ape.measure.accuracy import Reference

rng = np.random.default_rng(0)
a = rng.standard_normal((128, 256), dtype=np.float32)
b = rng.standard_normal((256, 128), dtype=np.float32)

# Every term of the product keeps its size, but each row of A now spans 2^60.
scales = np.exp2(rng.integers(-30, 31, 256)).astype(np.float32)

# One huge value meets only zeros, so its row of the result rests on the values that it dwarfs.
spiked, blanked = a.copy(), b.copy()
spiked[0, 0], blanked[0] = 1e20, 0

cases = {
    "Ordinary data": (a, b),
    "One huge value": (spiked, blanked),
    "Opposite scales along k": (a * scales, b / scales[:, None]),
}
for name, (x, y) in cases.items():
    # Naming an engine makes `auto` emulate. Otherwise, on a CPU, it takes the native product.
    product = ape.gemm_fp32(x, y, engine="numpy")
    worst = Reference(x, y).error(product).worst
    print(f"{name}: the worst entry is off by {worst:.1f} times 2^-24 |A||B|.")
    print(ape.explain(x, y, engine="numpy"), end="\n\n")
