"""One validated operation, without its data, and the data that goes with it."""

from ape.problem.attention import Attention, AttentionOperands
from ape.problem.base import ADDENDS, ARRAYS, Override, Pieces, Problem, Shape
from ape.problem.convolution import Convolution, Slide, Sliding
from ape.problem.operands import Operands, Outcome
from ape.problem.product import Product
from ape.problem.transposed import Transposed

__all__ = [
    "ADDENDS",
    "ARRAYS",
    "Attention",
    "AttentionOperands",
    "Convolution",
    "Operands",
    "Outcome",
    "Override",
    "Pieces",
    "Problem",
    "Product",
    "Shape",
    "Slide",
    "Sliding",
    "Transposed",
]
