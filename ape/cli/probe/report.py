"""Running the experiments, and gathering what they find as plain data."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

import ape
from ape.cli.probe import cases, ceilings, disassembly, instruction, resources, rounding, shares
from ape.cli.probe.rig import Rig
from ape.cuda.runtime import Gpu, Kernel, compiler, device
from ape.errors import UnavailableError

Report = dict[str, Any]


def without_gpu(architecture: str, kernels: list[Kernel], reason: str) -> Report:
    report = _blank(architecture)
    report["notes"].append(f"No GPU is measured: {reason}.")
    try:
        images = list(compiler.side_by_side(kernels, architecture))
    except UnavailableError as error:
        report["notes"].append(f"No kernel is compiled: {error}.")
        return report
    report["kernels"] = [_row(x, resources.from_cubin(image)) for x, image in zip(kernels, images, strict=True)]
    _add_mixes(report, kernels)
    return report


def on_gpu(gpu: Gpu, kernels: list[Kernel]) -> Report:
    architecture = gpu.card.architecture
    report, tensor = _blank(architecture), ceilings.tensor_instruction(architecture)
    report["gpu"] = asdict(device.described(gpu.ordinal))
    gpu.load([*kernels, *ceilings.kernels(architecture), *(instruction.kernel(x, tensor) for x in instruction.FORMATS)])
    with Rig.on(gpu) as rig:
        report["rounding"] = {
            x.name: asdict(rounding.infer(instruction.on_card(rig, x, tensor), x)) for x in instruction.FORMATS
        }
        report["launch_seconds"] = ceilings.launch_cost(rig)
        report["bytes_per_second"] = bandwidth = ceilings.bandwidth(rig)
        rates = {unit: ceilings.rate(rig, unit) for unit in ceilings.units(architecture)}
        report["rates"] = {x.name: {"instruction": x.instruction, "per_second": rate} for x, rate in rates.items()}
        limits = {cases.MEMORY: max(bandwidth.values()), **{unit.name: rate for unit, rate in rates.items()}}
        timed = shares.measure(rig, kernels, limits)
        report["kernels"] = [_row(x, resources.from_driver(gpu, x), timed.get(x)) for x in kernels]
    if untimed := sorted({kernel.name for kernel in kernels if kernel not in timed}):
        report["notes"].append(f"No product that can run here times every form of: {', '.join(untimed)}.")
    _add_mixes(report, kernels)
    return report


def _blank(architecture: str) -> Report:
    measured = dict.fromkeys(("gpu", "rates", "bytes_per_second", "launch_seconds", "rounding"))
    return {"ape": ape.__version__, "architecture": architecture, **measured, "kernels": [], "notes": []}


def _row(kernel: Kernel, taken: resources.Resources, share: shares.Share | None = None) -> dict[str, object]:
    return {
        "name": kernel.name,
        "parameters": {name: value if isinstance(value, int | float) else str(value) for name, value in kernel.defines},
        **taken._asdict(),
        "timing": asdict(share) if share else None,
        "mix": None,
        "opcodes": None,
    }


def _add_mixes(report: Report, kernels: list[Kernel]) -> None:
    try:
        if not (tool := disassembly.find()):
            raise UnavailableError("nvdisasm was not found. Install nvidia-cuda-nvdisasm, or put it on the PATH")
        images = compiler.side_by_side(kernels, report["architecture"])
        with ThreadPoolExecutor() as pool:
            counts = list(pool.map(partial(disassembly.opcodes, tool), images))
    except UnavailableError as error:
        report["notes"].append(f"No instruction mix: {error}.")
        return
    for row, opcodes in zip(report["kernels"], counts, strict=True):
        row.update(mix=disassembly.mix(opcodes), opcodes=opcodes)
