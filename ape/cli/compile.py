"""Fill the kernel cache ahead of time, as for an image. With --architecture it needs no GPU."""

import argparse
from functools import partial

from ape.algos import Algo
from ape.cli.arguments import architecture_named
from ape.cli.progress import counted
from ape.costs import Card
from ape.cuda.runtime import compiler, device
from ape.errors import ApeValueError, UnavailableError
from ape.planner import catalogue
from ape.planner.attention import FUSED_ALGOS
from ape.planner.choice import CUBLAS, HOPPER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    algos = [algo.value for algo in Algo]
    several = partial(parser.add_argument, nargs="+", action="extend")
    several("--algo", type=str.lower, choices=algos, metavar="ALGO", help="the algos to compile for (default: auto)")
    several("--architecture", type=architecture_named, help="from sm_80 on, such as sm_90a (default: the GPUs')")


def run(options: argparse.Namespace) -> None:
    algos, folder = [*map(Algo, options.algo or ["auto"])], compiler.cache_folder()
    for architecture in dict.fromkeys(_known(options.architecture) if options.architecture else _of_the_gpus()):
        engine = HOPPER if architecture == "sm_90a" else CUBLAS
        wanted = [kernel for algo in algos for kernel in catalogue.of_products(engine, algo)]
        if engine is HOPPER and not set(algos).isdisjoint(FUSED_ALGOS):
            wanted += catalogue.of_attention()
        kernels = list(dict.fromkeys(wanted))
        missing = [kernel for kernel in kernels if compiler.cached(kernel, architecture) is None]
        done = zip(missing, compiler.side_by_side(missing, architecture), strict=True)
        for kernel, _ in counted(done, len(missing), "kernel", None):
            if compiler.cached(kernel, architecture) is None:
                raise ApeValueError(
                    f"The kernel cache {folder} cannot be written. Set APE_CACHE_DIR to another folder."
                )
        print(f"{architecture}: {len(kernels)} kernels are in {folder}, {len(missing)} of them new.")


def _known(architectures: list[str]) -> list[str]:
    known = [Card("", capability, 0).architecture for capability in sorted(compiler.known_capabilities())]
    if unknown := next((x for x in architectures if x not in known), None):
        raise ApeValueError(f"This NVRTC cannot compile for {unknown}. Choose from {', '.join(known)}.")
    return architectures


def _of_the_gpus() -> list[str]:
    if reason := device.refusal(0):
        raise UnavailableError(f"There is no GPU to compile for ({reason}). Name one, as in --architecture sm_90a.")
    return [compiler.target(device.card(ordinal)) for ordinal in range(device.gpu_count())]
