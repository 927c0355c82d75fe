"""One instruction of the card's tensor cores, as a function."""

import numpy as np

from ape.cli.probe.rig import STORAGE, STREAM, Rig
from ape.cli.probe.rounding import Instruction
from ape.cuda.runtime import Kernel
from ape.formats import BF16, FP16, TF32, Floats, Format

FORMATS = (FP16, BF16, TF32)

_THREADS = 128
_C_OFFSET = 64  # after 32 bytes of each operand


def kernel(piece_format: Format, name: str) -> Kernel:
    return Kernel.of("probe_rounding", TYPE=piece_format.name.capitalize(), WGMMA=int(name == "wgmma"))


def on_card(rig: Rig, piece_format: Format, name: str) -> Instruction:
    """Return a function that runs the instruction `name`. A tf32 input keeps all the bits of its float32."""
    address = rig.allocate(_C_OFFSET + 4)
    launch = rig.launcher(kernel(piece_format, name), 1, _THREADS, address)

    def instruction(a: Floats, b: Floats, c: float) -> float:
        factors = np.concatenate([a, b]).astype(STORAGE[piece_format.name]).view(np.uint32)
        result = np.array([c], np.float32)
        words = np.concatenate([factors, result.view(np.uint32)])
        rig.gpu.upload(address, words, STREAM)
        launch()
        rig.gpu.download(result, address + _C_OFFSET, STREAM)
        return float(result[0])

    return instruction
