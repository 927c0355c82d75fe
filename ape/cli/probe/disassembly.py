"""The instruction mix of a cubin, where NVIDIA's disassembler is installed."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ape.errors import UnavailableError

_OPCODE = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?([A-Z][A-Z0-9_]*)", re.MULTILINE)

# An opcode belongs to the first class whose pattern matches it.
CLASSES = {
    "tensor": r".*MMA",
    "sync": r"BAR|SYNCS|WARP.*|.*FENCE.*|MEMBAR|ERRBAR|CGAERRBAR|U?CGABAR.*|DEPBAR|LDGDEPBAR|ARRIVES|ACQBULK|CCTL",
    "convert": r"U?(F2F|F2I|I2F|I2I|FRND).*",
    "fp64": r"D(ADD|MUL|FMA|SETP|MNMX)",
    "float": r"F(ADD|MUL|FMA|SET|SEL|MNMX|CHK).*|H(ADD|MUL|FMA|SET|MNMX).*|MUFU",
    "memory": r"(LD|ST)(G|S|L|SM|GSTS|AS)?|ATOM.*|RED(G|AS)?|UBLK.*|UTMA.*",
    "branch": r"BRA|BRX|JMP|CALL|RET|EXIT|BSSY|BSYNC|BREAK",
    "integer": r"U?(I[A-Z]+[0-9]?|VI[A-Z]+[0-9]?|P?LOP3?|SHF|SHL|SHR|LEA|PRMT|SEL|POPC|FLO|BREV|BMSK|SGXT)",
    "other": r".*",
}


def find() -> str | None:
    """Look for nvdisasm on the PATH, in a CUDA toolkit, or from its wheel."""
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    wheels = (folder for entry in sys.path if entry for folder in Path(entry).glob("nvidia/*/bin"))
    folders = [*os.get_exec_path(), *(Path(toolkit, "bin") for toolkit in toolkits), *wheels]
    return shutil.which("nvdisasm", path=os.pathsep.join(map(str, folders)))


def opcodes(tool: str, image: bytes) -> dict[str, int]:
    """How often each opcode occurs in the code, commonest first."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(image)
            done = subprocess.run([tool, "--print-code", "--no-dataflow", path], capture_output=True, text=True)
    except OSError as error:
        raise UnavailableError(f"{tool} cannot be run ({error})") from error
    if done.returncode:
        raise UnavailableError(f"{tool} failed ({' '.join(done.stderr.split())})")
    return count(done.stdout)


def count(listing: str) -> dict[str, int]:
    return dict(Counter(opcode for opcode in _OPCODE.findall(listing) if opcode != "NOP").most_common())


def mix(counts: Mapping[str, int]) -> dict[str, int]:
    classes = dict.fromkeys(CLASSES, 0)
    for opcode, number in counts.items():
        classes[next(name for name, pattern in CLASSES.items() if re.fullmatch(pattern, opcode))] += number
    return classes
