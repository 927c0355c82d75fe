"""One validated operation, without its data, and the data that goes with it.

base, product, attention, level3         what all kinds of operation share, and those kinds
convolution, transposed, gradients       the two kinds of convolution, and the gradients as such convolutions
operands, outcome                        the addresses and scalars of one call, and what it turned out to do
"""

from ape.problem.attention import Attention
from ape.problem.base import ADDENDS, Operation, Override, Pieces, Problem, Shape
from ape.problem.convolution import Convolution, Slide, Sliding
from ape.problem.level3 import RankUpdate, Routine, Spreading, SymmetricProduct, Triangular
from ape.problem.operands import CODES, SLOTS, TABLE, Operands, Table
from ape.problem.outcome import Outcome
from ape.problem.product import Product
from ape.problem.transposed import Transposed

__all__ = [
    "ADDENDS",
    "CODES",
    "SLOTS",
    "TABLE",
    "Attention",
    "Convolution",
    "Operands",
    "Operation",
    "Outcome",
    "Override",
    "Pieces",
    "Problem",
    "Product",
    "RankUpdate",
    "Routine",
    "Shape",
    "Slide",
    "Sliding",
    "Spreading",
    "SymmetricProduct",
    "Table",
    "Transposed",
    "Triangular",
]
