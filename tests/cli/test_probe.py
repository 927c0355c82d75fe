"""`python -m ape probe`: its inference against models of tensor cores, its kernels, and what it reports."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from fractions import Fraction

import numpy as np
import pytest

from ape.algos import Algo
from ape.cli.main import main
from ape.cli.probe import cases, ceilings, disassembly, instruction, resources, rounding, tables
from ape.cli.probe.rig import Rig, random_values
from ape.cli.probe.rounding import Rounding
from ape.cli.probe.shares import Share
from ape.cuda.runtime import compiler, device
from ape.errors import UnavailableError
from ape.formats import BF16, FP16, TF32
from tests.support import tensor_core

each_format = pytest.mark.parametrize("piece_format", instruction.FORMATS, ids=lambda x: x.name)

RULES = {
    "toward zero": math.trunc,
    "to nearest even": round,
    "to nearest away": lambda x: math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1),
    "down": math.floor,
    "up": math.ceil,
    "exact": lambda x: x,
}


@pytest.fixture
def nvrtc():
    try:
        compiler.version()
    except UnavailableError as error:
        pytest.skip(str(error))


def probe(capsys, *arguments):
    assert main(["probe", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


def hopper_model(piece_format):
    return lambda a, b, c: tensor_core.instruction(a[None], b[None], np.full((1, 1), c, np.float32), piece_format)[0, 0]


def hopper_rounding(piece_format):
    return Rounding(
        block=rounding.depth(piece_format),
        aligned_bits=25,
        alignment="toward zero",
        normalises_products=False,
        result="toward zero",
        subnormal_inputs=True,
        subnormal_accumulator=True,
        subnormal_products=None if piece_format is FP16 else True,
        low_bits="toward zero" if piece_format is TF32 else None,
    )


def exponent(x, least):
    return max(math.frexp(x)[1] - 1, least)


def to_multiple(x, power, direction):
    return RULES[direction](Fraction(x) / Fraction(2) ** power) * Fraction(2) ** power


@dataclass
class Model:
    """A tensor core that behaves as a `Rounding` says, in exact arithmetic."""

    traits: Rounding
    piece_format: object

    def __call__(self, a, b, c):
        pairs = [(self.read(float(x)), self.read(float(y))) for x, y in zip(a, b, strict=True)]
        for start in range(0, len(pairs), self.traits.block):
            c = self.add(c, pairs[start : start + self.traits.block])
        return c

    def read(self, x):
        if abs(x) < 2.0**self.piece_format.min_exponent and not self.traits.subnormal_inputs:
            return 0
        return to_multiple(x, exponent(x, -126) - 10, self.traits.low_bits or "exact")

    def add(self, c, pairs):
        traits, least = self.traits, self.piece_format.min_exponent
        terms = [(c, exponent(c, -126))] if c and (traits.subnormal_accumulator or abs(c) >= 2.0**-126) else []
        for x, y in pairs:
            power = exponent(x * y, -999) if traits.normalises_products else exponent(x, least) + exponent(y, least)
            if x * y and (traits.subnormal_products is not False or abs(x * y) >= 2.0**-126):
                terms.append((x * y, power))
        last = max((power for _, power in terms), default=0) - (traits.aligned_bits or 0)
        total = sum(to_multiple(term, last, traits.alignment or "exact") for term, _ in terms)
        return float(to_multiple(total, exponent(total, -126) - 23, traits.result))


@each_format
def test_the_inference_finds_the_parameters_of_the_bit_level_model(piece_format):
    assert rounding.infer(hopper_model(piece_format), piece_format) == hopper_rounding(piece_format)


UNALIGNED = {"aligned_bits": None, "alignment": None, "normalises_products": None}


@each_format
@pytest.mark.parametrize(
    "changes",
    [
        {"block": 4, "aligned_bits": 24},
        {"block": 2, "aligned_bits": 23},
        {"block": 8, "aligned_bits": 40},
        {"normalises_products": True},
        {"normalises_products": True, "aligned_bits": 23, "result": "to nearest even"},
        *({"alignment": direction} for direction in ("down", "up", "to nearest even", "to nearest away")),
        *({"result": direction} for direction in ("down", "up", "to nearest even", "to nearest away")),
        {"subnormal_inputs": False},
        {"subnormal_accumulator": False},
        {**UNALIGNED, "block": 1, "result": "to nearest even"},
        {**UNALIGNED, "block": 4, "result": "to nearest even"},
        {**UNALIGNED},
    ],
    ids=str,
)
def test_the_inference_tells_other_tensor_cores_apart(piece_format, changes):
    traits = replace(hopper_rounding(piece_format), **changes)
    if not traits.subnormal_accumulator and traits.subnormal_products:
        traits = replace(traits, subnormal_products=False)
    assert rounding.infer(Model(traits, piece_format), piece_format) == traits


@pytest.mark.parametrize("direction", RULES)
def test_the_inference_finds_what_becomes_of_the_low_bits_of_tf32(direction):
    traits = replace(hopper_rounding(TF32), low_bits=direction)
    assert rounding.infer(Model(traits, TF32), TF32) == traits


def test_an_unknown_rule_is_not_given_a_name():
    def biased(a, b, c):
        return hopper_model(BF16)(a, b, c) + 2.0**-20 * (abs(c) > 1 and abs(c) < 2)

    assert rounding.infer(biased, BF16).result == "unrecognised"


@pytest.mark.parametrize("piece_format", [FP16, BF16], ids=lambda x: x.name)
def test_the_experiments_use_only_values_that_the_types_hold(piece_format):
    def checked(a, b, c):
        assert np.array_equal(piece_format.round(a), a) and np.array_equal(piece_format.round(b), b)
        assert float(np.float32(c)) == c
        return hopper_model(piece_format)(a, b, c)

    rounding.infer(checked, piece_format)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a", "sm_120"])
def test_the_probes_compile_without_spills_and_their_cubins_say_so(nvrtc, architecture):
    tensor = ceilings.tensor_instruction(architecture)
    kernels = [*ceilings.kernels(architecture), *(instruction.kernel(x, tensor) for x in instruction.FORMATS)]
    with ThreadPoolExecutor(4) as pool:
        for image, report in pool.map(lambda kernel: compiler.compile_kernel(kernel, architecture), kernels):
            assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
            assert not re.search(r"C75\d\d", report), report
            assert resources.from_cubin(image) == (int(re.search(r"Used (\d+) registers", report)[1]), 0)


def test_a_cubin_shows_spills(nvrtc):
    cramped = dict(ceilings.units("sm_80")[-1].kernel.defines, THREADS=1024)  # 64 sums in 64 registers
    image, report = compiler.compile_kernel(compiler.Kernel.of("probe_rate", **cramped), "sm_80")
    assert resources.from_cubin(image).spill_bytes == int(re.search(r"(\d+) bytes stack frame", report)[1]) > 0


def test_a_listing_is_counted_by_opcode_and_by_class():
    listing = """
        .text.example:
        /*0000*/                   LDC R1, c[0x0][0x28] ;
        /*0010*/              @!P0 LDG.E.128 R4, desc[UR4][R2.64] ;
        /*0020*/                   HGMMA.64x128x16.F32 R24, R88, gdesc[UR4], R24 ;
        /*0030*/              @UP1 FFMA R0, R1, R2, R0 ;
        /*0040*/                   FFMA.FTZ R0, R1, R2, R0 ;
        /*0050*/                   I2F.F64 R2, R0 ;
        /*0060*/                   IMAD.WIDE R2, R0, 0x4, R2 ;
        /*10070*/                  EXIT ;
        /*10080*/                  NOP;
    """
    counts = disassembly.count(listing)
    assert counts == {"FFMA": 2, "LDC": 1, "LDG": 1, "HGMMA": 1, "I2F": 1, "IMAD": 1, "EXIT": 1}
    mix = {name: number for name, number in disassembly.mix(counts).items() if number}
    assert mix == {"tensor": 1, "convert": 1, "float": 2, "memory": 1, "branch": 1, "integer": 1, "other": 1}


def test_the_rate_kernels_hold_the_instructions_that_their_rates_count(nvrtc):
    if not (tool := disassembly.find()):
        pytest.skip("nvdisasm is not installed")
    units = {unit.name: unit for unit in ceilings.units("sm_90a")}
    per_thread = {"fp16": ("HGMMA", 1024), "int8": ("IGMMA", 2048), "fp64": ("DMMA", 16), "fp32": ("FFMA", 1)}
    for name, (opcode, multiply_adds) in per_thread.items():
        counts = disassembly.opcodes(tool, compiler.cubin(units[name].kernel, "sm_90a"))
        assert counts[opcode] * multiply_adds == units[name].per_round


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_every_kernel_has_a_product_and_a_ceiling(architecture):
    limits = {cases.MEMORY, *(unit.name for unit in ceilings.units(architecture))}
    all_cases = list(cases.cases(architecture, 132))
    assert {kernel.name for kernel in cases.kernels(architecture)} <= {name for x in all_cases for name in x.busy}
    assert all(set(x.work(name, 0)) <= limits for x in all_cases for name in x.busy)


def test_the_work_of_a_scheme_counts_its_terms_and_pieces():
    case = next(x for x in cases.cases("sm_90a", 132) if x.problem.algo is Algo.FP32B)
    side = case.problem.m
    assert case.work("packed", 0)["bf16"] == 6 * 2 * side**3
    assert case.work("pack", 0) == {cases.MEMORY: 2 * side**2 * (4 + 3 * 2)}


def test_a_share_is_of_the_nearest_ceiling():
    limits = {"fp16": 1000, "memory": 10}
    assert Share.of("x", 2, {"fp16": 1000, "memory": 4}, limits) == Share("x", 2, "fp16", 500, 0.5)
    assert Share.of("x", 2, {"fp16": 1000, "memory": 16}, limits) == Share("x", 2, "memory", 8, 0.8)


def test_the_tables_show_what_was_measured():
    def row(rows, timing):
        parameters = {"FORMAT": "Fp16", "ROWS": rows}
        return dict(name="packed", parameters=parameters, registers=168, spill_bytes=0, timing=timing, mix=None)

    report = {
        "architecture": "sm_90a",
        "gpu": asdict(device.Card("A card", (9, 0), 132)),
        "rates": {"int8": {"instruction": "wgmma", "per_second": 2e15}},
        "bytes_per_second": {"copy": 4e12},
        "launch_seconds": {"host": 3e-6, "gpu": 1e-6, "round_trip": 8e-6},
        "rounding": {"fp16": asdict(hopper_rounding(FP16))},
        "kernels": [row(256, asdict(Share("4x4x4", 5e-4, "fp16", 6e14, 0.75))), row(128, None)],
        "notes": [],
    }
    assert {" ".join(line.split()) for line in tables.text(report).splitlines()} >= {
        "int8 wgmma 2000.0 TOP/s",
        "copy 4000 GB/s",
        "to queue, on the host 3.00",
        "bits kept in alignment 25",
        "products are normalised no",
        "packed rows=256 168 0 500 600.0 TFLOP/s 75% fp16 4x4x4",
        "packed rows=128 168 0 - - - - -",
    }


def test_without_a_gpu_it_says_so_and_gives_the_static_part(nvrtc, no_gpu, capsys):
    report = probe(capsys, "--kernel", "scaled_copy")
    assert report["notes"][0] == "No GPU is measured: the GPU is hidden."
    assert report["rates"] is report["rounding"] is None
    assert {x["parameters"]["ELEMENT"] for x in report["kernels"]} >= {"float", "double"}
    assert all(x["registers"] > 0 and x["timing"] is None for x in report["kernels"])
    assert all(bool(x["mix"]) == bool(disassembly.find()) for x in report["kernels"])


@pytest.mark.parametrize(("script", "message"), [(None, "was not found"), ("echo too old >&2; exit 1", "(too old)")])
def test_a_missing_or_failing_disassembler_costs_only_the_mix(nvrtc, monkeypatch, tmp_path, capsys, script, message):
    tool = tmp_path / "nvdisasm"
    tool.write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setattr(disassembly, "find", lambda: script and str(tool))
    assert main(["probe", "--architecture", "sm_80", "--kernel", "scaled_copy"]) == 0
    output = capsys.readouterr().out
    assert "Kernels for sm_80" in output and message in output


def test_without_nvrtc_it_says_so(no_gpu, monkeypatch, capsys):
    def missing():
        raise UnavailableError("NVRTC is hidden")

    monkeypatch.setattr(compiler, "version", missing)
    report = probe(capsys)
    assert report["kernels"] == [] and report["notes"][-1] == "No kernel is compiled: NVRTC is hidden."


def test_mistakes_get_a_message(no_gpu, capsys):
    assert main(["probe", "--kernel", "nonesuch"]) == 1
    assert re.search("'nonesuch'. Choose from .*repair", capsys.readouterr().err)
    with pytest.raises(SystemExit):
        main(["probe", "--architecture", "sm_75"])
    assert "from sm_80 on" in capsys.readouterr().err


@pytest.mark.gpu
@each_format
def test_one_instruction_on_the_card_is_a_dot_product(piece_format):
    gpu, length = device.gpu(0), rounding.depth(piece_format)
    a, b = random_values(np.dtype(np.int8), 2 * length).astype(np.float32).reshape(2, length)
    with Rig.on(gpu) as rig:
        for name in {"mma.sync", ceilings.tensor_instruction(gpu.card.architecture)}:
            assert instruction.on_card(rig, piece_format, name)(a, b, 7) == a @ b + 7, name


@pytest.mark.gpu
def test_the_whole_probe_on_the_card(monkeypatch, capsys):
    monkeypatch.setattr(disassembly, "find", lambda: None)
    report = probe(capsys)
    assert list(report["rates"]) == ["fp16", "bf16", "tf32", "int8", "fp64", "fp32"]
    assert [x for x in report["kernels"] if not x["timing"]] == []
    assert "unrecognised" not in tables.text(report)
    if report["architecture"].startswith("sm_"):  # PTX has no registers yet
        for kernel, row in zip(cases.kernels(report["architecture"]), report["kernels"], strict=True):
            assert resources.from_cubin(compiler.cubin(kernel, report["architecture"])).registers == row["registers"]
    if report["architecture"] == "sm_90a":
        assert report["rounding"] == {x.name: asdict(rounding.infer(hopper_model(x), x)) for x in instruction.FORMATS}
