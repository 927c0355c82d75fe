"""The one table of operands: all that changes from one call of a plan to the next."""

import math
import struct
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, get_args

from ape.epilogue import larger_part

# Each entry is 64 bits. The annotation is its type in a kernel, and its code for `struct`.
_Read = Annotated[int, "const char *", "Q"]
_Written = Annotated[int, "char *", "Q"]
_Scalar = Annotated[float, "Scalar", "d"]
_Integer = Annotated[int, "Scalar", "q"]
_Double = Annotated[float, "double", "d"]


class Operands(NamedTuple):
    """The addresses and scalars of one call of any operation. An array that is absent or not read has the address 0."""

    a: _Read = 0
    b: _Read = 0
    c: _Read = 0
    out: _Written = 0
    workspace: _Written = 0
    prepared: Annotated[Any, "char *", "Q"] = 0  # the pieces of a prepared B. On the host they are a Python object.
    counter: Annotated[int, "u64 *", "Q"] = 0  # where kernels count the entries that they redo in FP64
    bias: _Read = 0
    grad_at: _Read = 0

    alpha: _Scalar = 1
    beta: _Scalar = 0
    integer_alpha: _Integer = 1  # these two stand in for `alpha` and `beta` in an exact product
    integer_beta: _Integer = 0
    alpha_imaginary: _Double = 0
    beta_imaginary: _Double = 0
    alpha_size: _Scalar = 1  # alpha is this real number times the turn, whose larger part is 1 or -1
    turn_real: _Double = 1
    turn_imaginary: _Double = 0

    q: _Read = 0
    k: _Read = 0
    v: _Read = 0
    mask: _Read = 0
    grad: _Read = 0
    dq: _Written = 0
    dk: _Written = 0
    dv: _Written = 0
    statistics: _Written = 0  # two floats for each query: see `Statistics` in heads.cuh
    seed: _Read = 0  # one int64, for dropout
    scale: _Double = 1
    dropout: _Double = 0

    @classmethod
    def of_scalars(cls, alpha: complex, beta: complex) -> "Operands":
        """Return the table with every form of these two scalars filled in."""
        size = (larger_part(alpha) or math.nan) if alpha.imag else alpha.real  # 0 hides an imaginary NaN
        return cls(
            alpha=alpha.real,
            beta=beta.real,
            integer_alpha=alpha if isinstance(alpha, int) else 0,
            integer_beta=beta if isinstance(beta, int) else 0,
            alpha_imaginary=alpha.imag,
            beta_imaginary=beta.imag,
            alpha_size=size,
            turn_real=alpha.real / size if alpha.imag else 1,
            turn_imaginary=alpha.imag / size if alpha.imag else 0,
        )

    def scalars(self, are_integers: bool) -> tuple[complex, complex]:
        """Return alpha and beta as Python's numbers. Each is complex only if it has an imaginary part."""
        if are_integers:
            return self.integer_alpha, self.integer_beta
        pairs = (self.alpha, self.alpha_imaginary), (self.beta, self.beta_imaginary)
        alpha, beta = (complex(real, imaginary) if imaginary else real for real, imaginary in pairs)
        return alpha, beta


Table = Sequence[Any]  # `Operands`, or a list of the same entries, which is quicker to fill
SLOTS = {name: slot for slot, name in enumerate(Operands._fields)}
CODES: dict[str, str] = {name: get_args(hint)[2] for name, hint in Operands.__annotations__.items()}
TABLE = struct.Struct("=" + "".join(CODES.values()))  # as libape takes it
