"""Runnables that end in `scaled_sum`, whose operands are not a product's."""

from dataclasses import dataclass

from ape.cuda.lower.product.scaled_sum import SumOperands
from ape.cuda.runtime.executor import Executable
from ape.epilogue import larger_part
from ape.problem import Operands


@dataclass(frozen=True)
class WithComplexScalars:
    """A complex product takes only a real `alpha`. So it gets that one's size, and the sum applies the rest."""

    product: Executable
    scaled_sum: Executable
    temporary: int | None  # the workspace offset of the product, unless that goes to `out`
    workspace: int

    def __call__(self, operands: Operands) -> None:
        x = operands
        size = larger_part(x.alpha) if x.alpha.imag else x.alpha
        target = x.out if self.temporary is None else x.workspace + self.temporary
        self.product(x._replace(c=0, out=target, alpha=size, beta=0))
        turn = complex(x.alpha.real / size, x.alpha.imag / size) if x.alpha.imag else 1
        self.scaled_sum(SumOperands.of(target, x.c, x.out, turn, x.beta, x.stream))


@dataclass(frozen=True)
class Mirror:
    scaled_sum: Executable
    workspace: int = 0

    def __call__(self, operands: Operands) -> None:
        self.scaled_sum(SumOperands.of(operands.out, operands.c, operands.out, 1, operands.beta, operands.stream))
