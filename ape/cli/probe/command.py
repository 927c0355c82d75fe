"""Measure this card's ceilings and rounding, and what each of ape's kernels takes and makes of them."""

import argparse
import json

from ape.cli.arguments import architecture_named
from ape.cli.probe import cases, report, tables
from ape.cuda.runtime import Kernel, device
from ape.errors import ApeValueError

_DEFAULT_ARCHITECTURE = "sm_90a"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the tables")
    parser.add_argument(
        "--kernel", nargs="+", action="extend", metavar="NAME", help="only kernels of these names (default: all)"
    )
    parser.add_argument(
        "--architecture",
        type=architecture_named,
        help=f"measure nothing, and compile for this one (default: the GPU's, or else {_DEFAULT_ARCHITECTURE})",
    )
    parser.epilog = (
        "Ceilings are medians of short bursts on random operands, each after the cache has been emptied. Under "
        "sustained load a card may reach its power limit and run slower, which `bench` shows. Rounding is inferred "
        "from single instructions, and is `unrecognised` if no rule fits. The kernels are those of float32, of "
        "integers, and of what `auto` tries first for 16-bit floats. They are timed inside real plans, without "
        "overlapping each other. A kernel's `share` is the rate of the work that the product needs, over the ceiling "
        "that it comes nearest to, and can pass 100 percent if part of the input is still in the cache. Registers and "
        "spills are per thread, at launch, and spills count all local memory. The instruction mix counts the code, and "
        "not how often it runs. It needs nvdisasm: on the PATH, under CUDA_HOME, or from the nvidia-cuda-nvdisasm "
        "package. The JSON is in seconds, bytes and operations, and has every kernel's parameters and opcodes."
    )


def run(options: argparse.Namespace) -> None:
    if reason := "--architecture was given" if options.architecture else device.refusal(cases.ORDINAL):
        architecture = options.architecture or _DEFAULT_ARCHITECTURE
        found = report.without_gpu(architecture, _kernels(architecture, options.kernel), reason)
    else:
        gpu = device.gpu(cases.ORDINAL)
        found = report.on_gpu(gpu, _kernels(gpu.card.architecture, options.kernel))
    print(json.dumps(found, indent=2) if options.json else tables.text(found))


def _kernels(architecture: str, names: list[str] | None) -> list[Kernel]:
    kernels = cases.kernels(architecture)
    known = dict.fromkeys(kernel.name for kernel in kernels)
    for name in names or ():
        if name not in known:
            raise ApeValueError(f"No kernel for {architecture} is named {name!r}. Choose from {', '.join(known)}.")
    return [kernel for kernel in kernels if not names or kernel.name in names]
